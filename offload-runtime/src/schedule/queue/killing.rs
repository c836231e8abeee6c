//! Killing a sink for one call of a `map`, and for no other.
//!
//! A kill takes time to arrive. If the call ended meanwhile, its followers would start, and be lost. So the
//! sink is first asked to start no more, and is killed only if it turns out to be still at that call.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::{CallQueue, State};
use crate::schedule::flight::Flight;
use crate::schedule::intake::RECALL_PATIENCE;
use crate::schedule::workers::UNLIMITED;

/// A lane that takes no more followers until those that it has are gone.
pub(super) struct Fence {
    /// The number after theirs.
    end: u64,
    /// That of the first which the sink will not start.
    first_withdrawn: Arc<OnceLock<u64>>,
    /// When a sink that has not said so is killed all the same.
    deadline: Instant,
}

impl CallQueue {
    /// For a call that may have followers, and has been marked as killed.
    pub(in crate::schedule) fn kill_marked(self: &Arc<Self>) {
        self.intake().inspect(|intake| intake.want_kill());
        self.notify();
    }

    /// Kills the sink if it is running a call that is overdue or marked, as soon as that costs no other.
    #[cold]
    pub(super) fn kill_if_due(
        self: &Arc<Self>,
        State { flight, fence, .. }: &mut State,
        is_wanted: bool,
    ) {
        fence.take_if(|fence| flight.received() >= fence.end);
        if fence.is_none() && !flight.is_empty() && (is_wanted || flight.verdict().is_some()) {
            *fence = Some(self.put_up_fence(flight));
        }
        let is_at_oldest = |fence: &Fence| match fence.first_withdrawn.get() {
            Some(&first) if first <= flight.received() + 1 => true,
            _ => Instant::now() >= fence.deadline,
        };
        if let Some(verdict) = flight.verdict().filter(|_| fence.as_ref().is_some_and(is_at_oldest))
        {
            self.sink.condemn(verdict);
        }
    }

    fn put_up_fence(self: &Arc<Self>, flight: &Flight) -> Fence {
        let followers = flight.received() + 1..flight.sent();
        let (end, deadline) = (followers.end, Instant::now() + RECALL_PATIENCE);
        let fence = Fence { end, first_withdrawn: Arc::default(), deadline };
        let intake = self.intake().filter(|_| !followers.is_empty());
        match intake.and_then(|intake| Some((intake, UNLIMITED.reserve().ok()?))) {
            Some((intake, thread)) => {
                intake.admit_none_before(end);
                self.sink.driver.set_alarm(deadline, Arc::downgrade(self) as _);
                let (queue, first_withdrawn) = (self.clone(), fence.first_withdrawn.clone());
                thread.run(move || {
                    let first = queue.withdraw_all(followers);
                    first_withdrawn.get_or_init(|| first.unwrap_or(0));
                    queue.notify();
                });
            }
            None => _ = fence.first_withdrawn.set(0),
        }
        fence
    }
}
