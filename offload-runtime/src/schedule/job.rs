//! What a task that had to wait carries with it: its work, where that goes, and what it holds.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::Message;

use super::buffer::{Claim, Use};
use super::handles::{Handles, Outcome};
use super::route::Target;
use super::task::{Name, Task};
use super::timer::Timer;
use super::workers::Workers;
use crate::sync::Lock;
use crate::trace::Record;
use crate::{Error, ErrorKind, Result};

/// Makes taking a place in line and the claims on buffers one step, so that no two tasks hold them
/// in opposite orders.
static CLAIMING: Mutex<()> = Mutex::new(());

/// A call's arguments, owned.
pub(super) struct Queued {
    pub(super) function: FunctionId,
    pub(super) message: Message<'static>,
    pub(super) returning: Vec<Vec<u8>>,
    pub(super) record: Option<Box<Record>>,
}

pub(super) enum Work {
    Call(Queued),
    /// Something that the source does itself, and that may block.
    Local(Box<dyn FnOnce() -> Result<()> + Send>),
}

/// Where a task goes once nothing blocks it.
#[derive(Clone)]
pub(super) enum Venue {
    Place(Target),
    Workers(Arc<Workers>),
    /// It has a line that no place keeps, or it fails before it is ready.
    Nowhere,
}

impl Venue {
    /// Takes a ready task that has no line.
    pub(super) fn receive(self, task: Arc<Task>) {
        match self {
            Self::Place(Target::Pool(pool)) => pool.offer(task),
            Self::Workers(workers) => {
                let running = task.clone();
                let run = move || {
                    if let Some(Work::Local(work)) = running.start(None) {
                        running.end(work().map(|()| None));
                    }
                };
                Workers::run(workers, run).unwrap_or_else(|error| task.end(Err(error)));
            }
            Self::Place(_) | Self::Nowhere => unreachable!("such a task has a line, or has failed"),
        }
    }
}

/// The `kill_after` of a call.
pub(super) struct Limit {
    pub(super) time: Duration,
    pub(super) timer: Option<Timer>,
    pub(super) expired: bool,
}

pub(crate) struct Job {
    /// Taken when it starts.
    pub(super) work: Option<Work>,
    /// Keeps the place alive, too.
    pub(super) venue: Venue,
    pub(super) handles: Option<Arc<Handles>>,
    pub(super) limit: Option<Limit>,
    /// Whether the sink has all that the handles stand for.
    pub(super) staged: bool,
    claims: Vec<Claim>,
}

impl Job {
    pub(super) fn new(work: Option<Work>, venue: Venue) -> Self {
        Self { work, venue, handles: None, limit: None, staged: false, claims: Vec::new() }
    }

    /// Whether the call is sent only to an empty lane, so that it starts when it is sent.
    pub(super) fn goes_alone(&self) -> bool {
        self.limit.is_some() || self.handles.as_ref().is_some_and(|h| !h.buffers.is_empty())
    }

    /// The error with which a call really ended, if its job knows better than its line.
    pub(super) fn overrule(&self, name: Name, result: &Result<Option<Outcome>>) -> Option<Error> {
        match (result, &self.limit, &self.venue) {
            (Err(error), Some(Limit { time, expired: true, .. }), _)
                if error.kind() == ErrorKind::ProcessDied =>
            {
                let text =
                    format!("`{}` ran longer than {time:?}, so its sink was killed", name.text());
                Some(Error::with_status(ErrorKind::TimedOut, text, error.exit_status()))
            }
            (Ok(Some(outcome)), _, Venue::Place(Target::Pool(_))) if outcome.has_residents() => {
                let text = "a `Resident` cannot be returned through a `Pool`; use a `Pipeline`";
                Some(Error::misuse(text).in_call(name.text()))
            }
            _ => None,
        }
    }

    /// Gives up the claims, poisoning the buffers that a failed task was to write.
    pub(super) fn release(self, result: &Result<()>) {
        self.claims.into_iter().for_each(|claim| claim.release(result.as_ref().err()));
    }
}

/// Has a new task wait for its buffers, and runs `take_place` in the same step.
pub(super) fn claim(task: &Arc<Task>, buffers: &[Use], take_place: impl FnOnce()) {
    if buffers.is_empty() {
        return take_place();
    }
    let _claiming = CLAIMING.locked();
    let claims = buffers.iter().map(|buffer| buffer.claim(task)).collect();
    task.with_job(|job| job.claims = claims);
    take_place();
}

/// Queues work that the source does itself, in order with the calls that use `buffers`.
pub(super) fn queue_local(
    name: &'static str,
    buffers: &[Use],
    workers: Arc<Workers>,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Arc<Task> {
    let job = Job::new(Some(Work::Local(Box::new(work))), Venue::Workers(workers));
    let task = Task::waiting(Name::Other(name), None, job);
    claim(&task, buffers, || ());
    task.unblock();
    task
}
