//! A call that has been queued, as its caller holds it.

use std::cell::{Cell, OnceCell};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use offload_sink::pipeline::Notice;
use offload_sink::process::{Role, role};

use super::call::{Call, Outcome};
use super::context::{check_may_call, may_call};
use super::enclosing;
use super::event::{self, Event};
use super::name::Name;
use super::place::Route;
use super::queue::CallQueue;
use super::sink::Verdict;
use super::slot::Phase;
use super::watcher::Watcher;
use crate::link::Wait;
use crate::sink_side::control::WITHDRAW;
use crate::{Error, Result, builtin};

const WAITING: &str = "waiting for a call";

/// After so many calls that were ready at their first poll, a task lets its executor run others.
const POLLS_BETWEEN_YIELDS: u8 = 128;

thread_local! {
    static READY_POLLS: Cell<u8> = const { Cell::new(0) };
}

/// Dropping it leaves the call to run, and its reply to the driver, unless it has `kill_on_drop`.
pub(crate) struct Pending {
    /// Taken by [`wait`](Self::wait).
    call: Option<Call>,
    /// None for a call that was refused.
    route: Option<Route>,
}

/// A call that went out at once, and its queue.
pub(crate) struct Sent(pub(super) Call, pub(super) Arc<CallQueue>);

impl From<Sent> for Pending {
    #[inline(always)]
    fn from(Sent(call, queue): Sent) -> Self {
        Self::new(call, Route::Queue(queue))
    }
}

impl Pending {
    #[inline]
    pub(super) fn new(call: Call, route: Route) -> Self {
        Self { call: Some(call), route: Some(route) }
    }

    #[cold]
    pub(super) fn refused(name: Name, error: Error) -> Self {
        let call = Call::manual(name);
        call.finish(Err(error), None);
        Self { call: Some(call), route: None }
    }

    #[inline]
    fn call(&self) -> &Call {
        self.call.as_ref().expect("only `wait` takes the call")
    }

    #[inline]
    pub(crate) fn name(&self) -> Name {
        self.call().label.name
    }

    pub(crate) fn event(&self) -> Event {
        // A pool attends to all its calls.
        let queue = self.queue().map_or_else(Weak::new, Arc::downgrade);
        Event::new(self.call().clone(), queue)
    }

    pub(super) fn route(&self) -> Option<&Route> {
        self.route.as_ref()
    }

    /// Keeps its failure from being reported on stderr.
    pub(crate) fn mark_seen(&self) {
        self.call().mark_seen();
    }

    /// The queue that the call went to. One that has moved since is a pool's, which attends to it.
    fn queue(&self) -> Option<&Arc<CallQueue>> {
        match &self.route {
            Some(Route::Queue(queue)) => Some(queue),
            _ => None,
        }
    }

    /// Waits for the call, reading the reply on this thread if it can. If the call succeeds, this is
    /// left with nothing to drop.
    #[inline]
    pub(crate) fn wait(&mut self, outcome: &mut Outcome) -> Result<()> {
        let call = self.call.take().expect("only this takes the call");
        let collected = match &self.route {
            Some(Route::Queue(queue)) if may_call() & !call.label.may_follow() => {
                queue.collect(call, outcome, Wait::Sleep(None))
            }
            _ => Err(call),
        };
        collected.unwrap_or_else(|call| self.wait_longer(call, outcome))?;
        match self.route.take() {
            Some(Route::Queue(queue)) => drop(queue),
            other => drop(other),
        }
        Ok(())
    }

    #[inline(never)]
    fn wait_longer(&mut self, mut call: Call, outcome: &mut Outcome) -> Result<()> {
        if let Err(refusal) = self.check_may_wait() {
            self.call.insert(call).mark_seen();
            return Err(refusal);
        }
        if let Some(queue) = self.pool_queue(&call) {
            // Nothing could be taken back from a lane on which this thread slept.
            let wait = if call.label.may_move() { Wait::Spin } else { Wait::Sleep(None) };
            match queue.collect(call, outcome, wait) {
                Ok(result) => return result,
                Err(not_yet) => call = not_yet,
            }
        }
        if !call.has_ended() {
            self.queue().into_iter().for_each(CallQueue::attend);
            if let Err(refusal) = event::sleep_until_ended(&call, self.queue()) {
                self.call = Some(call);
                return Err(self.refuse(&refusal));
            }
        }
        call.take_outcome().map(|taken| *outcome = taken)
    }

    /// A call that was refused has an error of its own, which says more.
    fn check_may_wait(&self) -> Result<()> {
        self.route.as_ref().map_or(Ok(()), |_| check_may_call(WAITING))
    }

    /// Ends the call, if it is still in the source.
    fn refuse(&self, refusal: &Error) -> Error {
        let (call, refusal) = (self.call(), refusal.in_call(self.call().name()));
        call.mark_seen();
        if let (true, Some(route)) = (call.drop_out(refusal.clone()), &self.route) {
            route.venue().note_dropout();
        }
        refusal
    }

    /// For a caller that waits by other means: ends the call if an iterator of this thread's holds it up.
    pub(super) fn check_loops(&self) {
        let checked = enclosing::check_loops(|it| event::holds_up(it, self.call(), self.queue()));
        checked.unwrap_or_else(|refusal| _ = self.refuse(&refusal));
    }

    /// The queue that has the call now, unless that is always the same.
    fn pool_queue(&self, call: &Call) -> Option<Arc<CallQueue>> {
        match &self.route {
            Some(Route::Queue(_)) if !call.label.may_follow() => None,
            route => route.as_ref()?.queue_of(call),
        }
    }

    /// Like [`wait`](Self::wait), if that needs no more than a nap. After a result, this is only to be dropped.
    #[inline]
    pub(crate) fn try_wait(&mut self, outcome: &mut Outcome) -> Option<Result<()>> {
        if may_call() {
            let (mut call, found) = (self.call.take()?, OnceCell::new());
            let has_stayed = |queue: &&Arc<CallQueue>| {
                queue.intake().map(|intake| intake.member) == call.label.member()
            };
            let find = || found.get_or_init(|| self.route.as_ref()?.queue_of(&call)).as_ref();
            if let Some(queue) = self.queue().filter(has_stayed).or_else(find) {
                match queue.collect_soon(call, outcome) {
                    Ok(result) => return Some(result),
                    Err(not_yet) => call = not_yet,
                }
            }
            self.call.insert(call).has_ended().then_some(())?;
        }
        Some(self.take_outcome(outcome))
    }

    /// What a call that has ended gave, for a caller that has waited by other means.
    pub(crate) fn take_outcome(&self, outcome: &mut Outcome) -> Result<()> {
        self.check_may_wait().inspect_err(|_| self.call().mark_seen())?;
        self.call().take_outcome().map(|taken| *outcome = taken)
    }

    /// For a future, which keeps `watcher` from one poll to the next. The first poll spins for a moment,
    /// which spares a quick call two hops between threads.
    pub(crate) fn poll(
        &self,
        watcher: &mut Option<Arc<Watcher>>,
        context: &Context<'_>,
        outcome: &mut Outcome,
    ) -> Poll<Result<()>> {
        let call = self.call();
        if may_call() {
            if watcher.is_none() {
                ready!(yield_now_and_then(call, context));
                let pool_queue = self.pool_queue(call);
                let queue = pool_queue.as_ref().or(self.queue());
                if let Some(result) = queue.and_then(|queue| queue.poll(call, outcome)) {
                    READY_POLLS.set(READY_POLLS.get().saturating_add(1));
                    return Poll::Ready(result);
                }
            }
            ready!(self.event().poll(watcher, context));
        }
        Poll::Ready(self.take_outcome(outcome))
    }

    /// Returns true if the call had not started, and now never will. One that runs is told.
    pub(crate) fn cancel(&self) -> bool {
        let (call, Some(route), Role::Source) = (self.call(), &self.route, role()) else {
            return false;
        };
        if call.label.may_move() {
            call.pin();
        }
        let ended = if call.phase() < Phase::Sent && call.drop_out(call.cancelled()) {
            route.venue().note_dropout();
            true
        } else {
            route.queue_of(call).is_some_and(|queue| withdraw(&queue, call))
        };
        if ended {
            call.mark_seen();
        }
        ended
    }

    /// Exempts the call from its pool's `kill_on_drop`.
    #[inline]
    pub(crate) fn detach(&self) {
        self.call().label.detach();
    }

    /// Cancels the call, or kills its sink if it runs.
    pub(crate) fn kill(&self) {
        let (call, Some(route), Role::Source) = (self.call(), &self.route, role()) else { return };
        // A follower is withdrawn together with those behind it.
        let too_late = if call.label.may_follow() { Phase::Sent } else { Phase::Started };
        while call.phase() < Phase::Ending && !(call.phase() < too_late && self.cancel()) {
            // Its reply may have come already.
            route.queue_of(call).iter().for_each(CallQueue::notify);
            if call.mark_killed() {
                call.mark_seen();
                match route.queue_of(call).filter(|_| !call.has_ended()) {
                    Some(queue) if call.label.may_follow() => queue.kill_marked(),
                    Some(queue) => {
                        queue.sink.condemn(Verdict::Killed(call.name()));
                        queue.attend();
                    }
                    None => {}
                }
                return;
            }
        }
    }

    /// Cancels the call if it is in the source. Otherwise it ends if it is ever taken back, which this
    /// returns whether it may be.
    pub(crate) fn give_up(&self) -> bool {
        let call = self.call();
        call.mark_seen();
        call.pin();
        let is_cancelled =
            (call.phase() < Phase::Sent || !call.label.may_follow()) && self.cancel();
        !is_cancelled && call.label.may_follow() && !call.has_ended()
    }

    #[inline(never)]
    fn abandon(&self) {
        if role() == Role::Source && !self.call().has_ended() {
            let by_pool = || self.route.as_ref().is_some_and(|route| route.defaults().kill_on_drop);
            let label = &self.call().label;
            if label.kill_on_drop || (!label.is_detached() && by_pool()) {
                self.kill();
            }
            self.queue().into_iter().for_each(CallQueue::attend);
        }
    }
}

fn yield_now_and_then(call: &Call, context: &Context<'_>) -> Poll<()> {
    if READY_POLLS.get() < POLLS_BETWEEN_YIELDS || call.has_ended() {
        return Poll::Ready(());
    }
    READY_POLLS.set(0);
    context.waker().wake_by_ref();
    Poll::Pending
}

/// Asks the sink not to start a call that it has been sent.
fn withdraw(queue: &Arc<CallQueue>, call: &Call) -> bool {
    let (Some(number), Phase::Sent) = (call.number(), call.phase()) else {
        queue.tell(call, Notice::Cancelled);
        return false;
    };
    let reply = queue.sink.control().call(&WITHDRAW, &builtin::message(&(queue.lane, number)));
    let withdrawn = reply.and_then(|reply| builtin::take(&mut &*reply.misc)).unwrap_or(false);
    if withdrawn {
        call.finish(Err(call.cancelled()), None);
        // The sink still answers it.
        queue.attend();
    }
    withdrawn
}

impl Drop for Pending {
    #[inline]
    fn drop(&mut self) {
        if self.call.is_some() {
            self.abandon();
        }
    }
}
