//! Passing the `tracing` events of one sink on to the subscribers of its callers.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use offload_sink::wire::message::Message;

use super::context;
use super::workers::Workers;
use crate::sync::{Lock, wait_while};
use crate::trace::event::{Event, Origin};
use crate::trace::span::Caller;
use crate::{Result, builtin};

/// How long a sink waits for a subscriber. That may need a lock of the caller's, such as that of stdout.
const PATIENCE: Duration = Duration::from_secs(1);

/// That counts against a call's time limit, so it takes no more than this share of one.
const SHARE_OF_LIMIT: u32 = 4;

/// While a subscriber is held up, events beyond so many bytes are dropped.
const MOST_HELD: usize = 16 << 20;

/// What a waiting event costs beside its own bytes.
const OVERHEAD: usize = 1 << 10;

pub(super) struct Events {
    /// Of the calls in flight.
    callers: Mutex<BTreeMap<Origin, Arc<Caller>>>,
    /// One thread, so that events keep their order.
    emitter: Arc<Workers>,
    progress: Arc<(Mutex<Progress>, Condvar)>,
}

#[derive(Default)]
struct Progress {
    received: u64,
    emitted: u64,
    bytes: usize,
    /// Set from when the sink's patience ran out until the subscriber has caught up.
    is_held_up: bool,
    /// Among the sink's calls so far.
    shortest_limit: Option<Duration>,
}

impl Default for Events {
    fn default() -> Self {
        Self { callers: Mutex::default(), emitter: Workers::new(Some(1)), progress: Arc::default() }
    }
}

impl Events {
    pub(super) fn expect(&self, call: Origin, caller: Arc<Caller>, limit: Option<Duration>) {
        self.callers.locked().insert(call, caller);
        if let Some(limit) = limit {
            let shortest = &mut self.progress.0.locked().shortest_limit;
            *shortest = Some(shortest.map_or(limit, |it| it.min(limit)));
        }
    }

    pub(super) fn forget(&self, call: Origin) {
        // Its span closes outside the lock.
        let caller = self.callers.locked().remove(&call);
        drop(caller);
    }

    /// Emits an event, and replies whether more from its callsite are wanted.
    pub(super) fn receive(&self, mut misc: &[u8], reply: &mut Message<'_>) -> Result<()> {
        let caller = self.caller_of(Event::take_origin(&mut misc)?);
        let event = Event::decode(misc, caller.as_deref())?;
        builtin::put(reply, &event.is_some());
        event.map_or(Ok(()), |event| self.emit(event, caller, misc.len() + OVERHEAD))
    }

    fn caller_of(&self, origin: Option<Origin>) -> Option<Arc<Caller>> {
        let callers = self.callers.locked();
        let own = origin.and_then(|call| callers.get(&call).cloned());
        own.or_else(|| callers.values().next().map(|any| any.outside_span()))
    }

    fn emit(&self, event: Event, caller: Option<Arc<Caller>>, bytes: usize) -> Result<()> {
        let shared = self.progress.clone();
        let (progress, changed) = &*self.progress;
        let mut progress = progress.locked();
        if progress.is_held_up && progress.bytes + bytes > MOST_HELD {
            return Ok(());
        }
        self.emitter.reserve()?.run(move || {
            context::in_reverse_call(move || event.emit(caller.as_deref()));
            let mut progress = shared.0.locked();
            (progress.emitted, progress.bytes) = (progress.emitted + 1, progress.bytes - bytes);
            progress.is_held_up &= progress.emitted < progress.received;
            shared.1.notify_all();
        });
        (progress.received, progress.bytes) = (progress.received + 1, progress.bytes + bytes);
        let ours = progress.received;
        let patience =
            progress.shortest_limit.map_or(PATIENCE, |it| PATIENCE.min(it / SHARE_OF_LIMIT));
        progress =
            wait_while(changed, progress, patience, |it| it.emitted < ours && !it.is_held_up);
        progress.is_held_up |= progress.emitted < ours;
        Ok(())
    }
}
