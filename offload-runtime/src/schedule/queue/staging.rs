//! Giving a sink what a call needs, where that takes transfers.

use std::sync::Arc;
use std::time::Duration;

use super::{CallQueue, fail};
use crate::schedule::call::{Blocker, Call, Job, Permit};
use crate::schedule::outgoing::Blocking;
use crate::schedule::retry::Readmission;
use crate::schedule::sink::Verdict;
use crate::schedule::watchdog::Watchdog;
use crate::{Error, ErrorKind};

impl CallQueue {
    /// The call stays first in the backlog, and holds up the others, until its transfers are done.
    pub(super) fn stage_in_background(
        self: &Arc<Self>,
        permit: Permit,
        mut job: Box<dyn Job>,
        default_limit: Option<Duration>,
    ) {
        self.change_backlog(|backlog| backlog.push_front(permit.call().clone()));
        let thread = match self.sink.transfers.reserve() {
            Ok(thread) => thread,
            Err(error) => return fail(permit.call(), &error, job),
        };
        let (queue, limit) = (self.clone(), job.outgoing().kill_after.or(default_limit));
        thread.run(move || {
            let _watchdog = limit
                .and_then(|limit| queue.watch_staging(permit.call(), limit, job.size_of_objects()));
            let wanted = !permit.call().has_ended();
            match if wanted { job.stage(&queue.sink, Blocking::Allowed) } else { Ok(false) } {
                // The sink's death decides the fate of one that may go elsewhere.
                Err(error) if !(queue.sink.is_dead() && permit.call().label.may_move()) => {
                    fail(permit.call(), &error, job)
                }
                staged => {
                    let is_unmade = wanted && matches!(staged, Ok(false));
                    let blocker = is_unmade.then(|| queue.set_aside(permit.call()));
                    blocker.iter().for_each(|blocker| job.hold_up(blocker));
                    permit.put_back(job).unwrap_or_else(|(ended, job)| ended.abandon(job));
                    blocker.into_iter().for_each(Blocker::remove);
                }
            }
            queue.notify();
        });
    }

    /// Blocks a call whose value is being made again. That may need this very lane, so the call leaves it,
    /// unless it has an order to keep here.
    fn set_aside(self: &Arc<Self>, call: &Call) -> Blocker {
        let (label, pool) = (&call.label, self.intake().map(|intake| intake.pool.clone()));
        let venue = pool.filter(|_| label.member().is_some()).or_else(|| label.retry_venue());
        match venue {
            Some(venue) if label.member().is_some() || label.is_remake => {
                self.change_backlog(|backlog| backlog.remove(call));
                label.clear_place();
                Blocker::late(call, Arc::new(Readmission(venue)))
            }
            venue => Blocker::late(call, venue.unwrap_or_else(|| self.clone())),
        }
    }

    /// A confined sink must not get round a call's time limit by never taking its objects.
    fn watch_staging(&self, call: &Call, limit: Duration, bytes: usize) -> Option<Arc<Watchdog>> {
        let call = self.sink.link.is_confined().then(|| call.clone())?;
        let watchdog = Watchdog::new(&self.sink, move |limit| {
            let text =
                format!("its sink had not taken its arguments after {limit:?}, and was killed");
            call.drop_out(Error::new(ErrorKind::TimedOut, text).in_call(call.name()));
            Verdict::RanTooLong(call.name())
        });
        watchdog.set(Some(limit.saturating_add(self.sink.grace(bytes))));
        Some(watchdog)
    }
}
