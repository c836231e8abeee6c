//! Having a call wait again, when the sink that it went to will not answer it.

use std::sync::Arc;

use super::call::{Call, Job, Venue};
use crate::Error;

/// Where a call that has no place in any queue waits, until another venue takes it back.
pub(super) struct Readmission(pub(super) Arc<dyn Venue>);

impl Venue for Readmission {
    fn take_ready(self: Arc<Self>, call: Call) {
        self.0.clone().take_back(vec![call]);
    }

    fn note_dropout(self: Arc<Self>) {}
}

/// Has a call in flight wait with its job, and returns it for its venue. One that is pinned ends, with
/// the error that `otherwise` gives.
pub(super) fn take_back(
    call: Call,
    job: Option<Box<dyn Job>>,
    otherwise: impl FnOnce(&Call) -> Error,
) -> Option<Call> {
    let (call, job) = match job {
        Some(job) => match call.take_back() {
            Ok(permit) => {
                let call = permit.call().clone();
                call.label.clear_place();
                let put_back = permit.put_back(job);
                return put_back.map_err(|(ended, job)| ended.abandon(job)).ok().map(|()| call);
            }
            Err(call) => (call, Some(job)),
        },
        None => (call, None),
    };
    fail(&call, job, otherwise(&call));
    None
}

/// For a call in flight whose sink has died: tries it again if it may be, and otherwise ends it.
pub(super) fn retry_or_fail(call: Call, job: Option<Box<dyn Job>>, error: Error) {
    let is_death = error.kind() == crate::ErrorKind::ProcessDied;
    match is_death.then(|| call.label.take_retry()).flatten() {
        Some(venue) => venue.take_back(Vec::from_iter(take_back(call, job, |_| error))),
        None => fail(&call, job, error),
    }
}

fn fail(call: &Call, job: Option<Box<dyn Job>>, error: Error) {
    call.finish(Err(if call.is_killed() { call.cancelled() } else { error }), job);
}
