//! The end of a call, for whoever is not its caller.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use super::call::{Blocker, Call};
use super::enclosing::{self, Loop};
use super::name::Name;
use super::queue::CallQueue;
use super::slot::Phase;
use super::watcher::Watcher;
use crate::Result;

/// A wait this long can afford to spin first.
const WORTH_SPINNING: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(crate) struct Event {
    call: Call,
    /// Its pipeline, which reads a reply only when it knows that someone needs it.
    queue: Weak<CallQueue>,
}

impl Event {
    pub(super) fn new(call: Call, queue: Weak<CallQueue>) -> Self {
        Self { call, queue }
    }

    /// One that has ended.
    pub(crate) fn ended(name: Name, result: Result<()>) -> Self {
        let event = Self::never(name);
        event.call.finish(result.map(|()| None), None);
        event
    }

    /// One that nothing will end.
    pub(crate) fn never(name: Name) -> Self {
        Self::new(Call::manual(name), Weak::new())
    }

    pub(super) fn call(&self) -> &Call {
        &self.call
    }

    pub(crate) fn name(&self) -> &'static str {
        self.call.name()
    }

    /// Keeps a failure from being reported on stderr, where something else shows it.
    pub(super) fn mark_seen(&self) {
        self.call.mark_seen();
    }

    /// How it ended, if it has.
    pub(crate) fn result(&self) -> Option<Result<()>> {
        self.call.seen_result()
    }

    /// Whether it has fired, or does within a moment. A call that is held up costs far more than that.
    pub(super) fn fires_in_a_moment(&self) -> bool {
        if let (false, Some(queue)) = (self.call.has_ended(), self.queue.upgrade()) {
            queue.hurry(&self.call);
        }
        matches!(self.call.result(), Some(Ok(())))
    }

    /// Waits for the end, for at most `limit`.
    pub(crate) fn wait(&self, limit: Duration) -> Option<Result<()>> {
        if let (false, Some(queue)) = (self.call.has_ended(), self.queue.upgrade()) {
            if limit >= WORTH_SPINNING {
                queue.spin_for(&self.call, limit != Duration::MAX);
            }
            self.attend();
        }
        if limit != Duration::MAX {
            self.call.sleep_until_ended(limit);
        } else if let Err(refusal) = sleep_until_ended(&self.call, self.queue.upgrade().as_ref()) {
            return Some(Err(refusal));
        }
        self.result()
    }

    /// Reads its reply, if that comes without a sleep.
    pub(super) fn spin(&self) {
        self.queue.upgrade().inspect(|queue| queue.spin_for(&self.call, false));
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.call.is(&other.call)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.call.has_ended()
    }

    /// Whether its call is still held up in the source.
    pub(super) fn is_unsent(&self) -> bool {
        self.call.phase() < Phase::Sent
    }

    /// Whether it can fire only after the call that this thread is answering has ended.
    pub(super) fn is_behind_enclosing(&self) -> bool {
        let is_occupied = |queue: Arc<CallQueue>| enclosing::occupies(&queue.sink, queue.lane);
        !self.call.has_ended() && self.queue.upgrade().is_some_and(is_occupied)
    }

    /// Has `watcher` told `index` at the end.
    pub(crate) fn watch(&self, watcher: &Arc<Watcher>, index: usize) {
        if self.call.add_watcher(watcher, index) {
            self.attend();
        }
    }

    /// For a future, which keeps `watcher` from one poll to the next.
    pub(crate) fn poll(
        &self,
        watcher: &mut Option<Arc<Watcher>>,
        context: &Context<'_>,
    ) -> Poll<()> {
        if self.call.has_ended() {
            return Poll::Ready(());
        }
        let start_watching = || {
            let watcher = Arc::default();
            self.watch(&watcher, 0);
            watcher
        };
        watcher.get_or_insert_with(start_watching).poll(context)
    }

    /// Holds up the call of `blocker` until this has fired.
    pub(super) fn hold_up(&self, blocker: &Blocker) {
        if self.call.add_dependent(blocker.another()) {
            self.attend();
        }
    }

    /// Notes that a call which this [held up](Self::hold_up) has ended.
    pub(super) fn lose_dependent(&self) {
        self.call.lose_dependent();
    }

    fn attend(&self) {
        if !self.call.has_ended() {
            self.queue.upgrade().iter().for_each(CallQueue::attend);
        }
    }
}

/// Sleeps until `call` has ended, unless it waits for something that only this thread can end.
pub(super) fn sleep_until_ended(call: &Call, queue: Option<&Arc<CallQueue>>) -> Result<()> {
    if !call.has_ended() && queue.is_some_and(|queue| enclosing::occupies(&queue.sink, queue.lane))
    {
        return Err(enclosing::refusal("it is behind the call"));
    }
    let sleep = |limit| {
        call.sleep_until_ended(limit);
        call.has_ended()
    };
    enclosing::wait_outside_loops(sleep, |iterator| holds_up(iterator, call, queue))
}

pub(super) fn holds_up(iterator: &dyn Loop, call: &Call, queue: Option<&Arc<CallQueue>>) -> bool {
    let first = queue.filter(|_| call.phase() < Phase::Sent).and_then(|it| it.first_waiting());
    iterator.holds_up(call) || first.is_some_and(|first| iterator.holds_up(&first))
}
