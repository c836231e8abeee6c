//! Asking a sink not to start the calls that were sent ahead to it, which then go back to their pool.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::time::Instant;

use crate::schedule::call::Call;
use crate::schedule::intake::{Intake, RECALL_PATIENCE};
use crate::schedule::name::Name;
use crate::schedule::queue::CallQueue;
use crate::schedule::workers::UNLIMITED;

/// Recalls from `queue`, unless that is under way. It has a thread of its own, so that a silent link holds
/// up no other.
pub(super) fn in_background(queue: Arc<CallQueue>) {
    let Some(intake) = queue.intake() else { return };
    if !intake.is_being_recalled.swap(true, AcqRel) {
        let recalled = queue.clone();
        let work = move || {
            recall(&recalled);
            recalled.intake().inspect(|intake| intake.is_being_recalled.store(false, Release));
        };
        UNLIMITED.run(work).unwrap_or_else(|_| intake.is_being_recalled.store(false, Release));
    }
}

/// Recalls from all of `queues` side by side, and waits for the sinks that answer in time.
pub(super) fn from_all(queues: Vec<Arc<CallQueue>>) {
    let start = |queue: Arc<CallQueue>| {
        let done = Call::manual(Name::POOL_RECALL);
        let finished = done.clone();
        let work = move || {
            recall(&queue);
            finished.finish(Ok(None), None);
        };
        match UNLIMITED.reserve() {
            Ok(thread) => thread.run(work),
            Err(_) => work(),
        }
        done
    };
    let started: Vec<_> = queues.into_iter().map(start).collect();
    let deadline = Instant::now() + RECALL_PATIENCE;
    started.iter().for_each(|done| {
        done.sleep_until_ended(deadline.saturating_duration_since(Instant::now()))
    });
}

fn recall(queue: &Arc<CallQueue>) {
    if let Some(followers) = queue.intake().map(Intake::followers).filter(|it| !it.is_empty()) {
        let _ = queue.withdraw_all(followers);
        queue.notify();
    }
}
