//! How to start some of a pool's processes.

use std::any::Any;
use std::cell::Cell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::roster::Fault;
use crate::error::report;
use crate::link::engines::Kind;
use crate::schedule::call::Call;
use crate::schedule::hold::{HeldQueue, Hold};
use crate::schedule::intake::Intake;
use crate::schedule::process::Process;
use crate::schedule::queue::CallQueue;
use crate::schedule::{builtins, closing};
use crate::{Error, ErrorKind, Result};

/// What a pool does with each new process, before that takes calls.
pub(crate) type Prepare = Arc<dyn Fn(&Arc<HeldQueue>) -> Result<()> + Send + Sync>;

pub(crate) struct Recipe {
    engine: Kind,
    start: Box<dyn Fn() -> Result<Hold> + Send + Sync>,
}

/// A process in a pool.
pub(super) struct Member {
    pub(super) held: Arc<HeldQueue>,
    pub(super) process: Arc<Process>,
    /// A call that the pool has chosen it for, and that its queue has yet to ask for.
    pub(super) assigned: Cell<Option<Call>>,
}

impl Member {
    #[inline]
    pub(super) fn queue(&self) -> &Arc<CallQueue> {
        &self.held.queue
    }

    #[inline]
    pub(super) fn intake(&self) -> &Intake {
        self.queue().intake().expect("it got one before its seat")
    }

    pub(super) fn prepare(&self, prepare: &Prepare) -> Result<()> {
        // The calls that it only spawned must end before the process serves.
        let prepared =
            run(prepare, &self.held).and_then(|()| builtins::ping(self.queue()).map_err(failed));
        prepared.inspect_err(|_| closing::kill(&self.process.sink))
    }
}

impl Recipe {
    pub(crate) fn new(
        engine: Kind,
        start: impl Fn() -> Result<Hold> + Send + Sync + 'static,
    ) -> Self {
        Self { engine, start: Box::new(start) }
    }

    pub(super) fn start(&self) -> Result<Member> {
        let hold = (self.start)()?;
        let process = hold.0.clone();
        process.sink.driver.start()?;
        let held = HeldQueue::new(&process, process.lend_queue()?);
        Ok(Member { held, process, assigned: Cell::default() })
    }

    pub(super) fn fault(&self, error: &Error) -> Fault {
        match error.kind() {
            ErrorKind::Limit => Fault::Shortage,
            _ if self.engine.refused_login(error) => Fault::Refusal,
            _ => Fault::Outage,
        }
    }
}

/// A recipe in a pool, and how it has fared.
pub(super) struct Supply {
    pub(super) recipe: Arc<Recipe>,
    /// Why it last failed.
    pub(super) failure: Option<Error>,
    /// Set while a caller waits for its first tries, and may yet get their failure.
    is_on_trial: bool,
    /// Whether its latest outage has been reported.
    is_reported: bool,
}

impl Supply {
    pub(super) fn new(recipe: Recipe, is_on_trial: bool) -> Self {
        Self { recipe: Arc::new(recipe), failure: None, is_on_trial, is_reported: false }
    }

    pub(super) fn note_start(&mut self) {
        self.is_reported = false;
    }

    /// If the seat `is_down`, calls no longer wait for it.
    pub(super) fn note_failure(&mut self, error: &Error, is_down: bool) {
        self.failure = Some(error.clone());
        if is_down && !self.is_on_trial {
            self.report();
        }
    }

    /// Its caller gets no failure, so any that there was is reported.
    pub(super) fn end_trial(&mut self) {
        self.is_on_trial = false;
        self.report();
    }

    fn report(&mut self) {
        let Some(error) = &self.failure else { return };
        let until = match self.recipe.fault(error) {
            Fault::Outage => "until it works again",
            Fault::Refusal => "for good, as it refused a login",
            Fault::Shortage | Fault::NoThread => return,
        };
        if !mem::replace(&mut self.is_reported, true) {
            report(format_args!("a pool sets `{}` aside {until}: {error}", self.recipe.engine));
        }
    }
}

fn run(prepare: &Prepare, held: &Arc<HeldQueue>) -> Result<()> {
    let panicked = |payload: Box<dyn Any + Send>| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or_else(|| payload.downcast_ref().copied()).unwrap_or("no message");
        let error = Error::new(ErrorKind::Launch, format!("`prepare` panicked: {message}"));
        // Its destructor could panic too.
        mem::forget(payload);
        error
    };
    catch_unwind(AssertUnwindSafe(|| prepare(held))).map_err(panicked)?.map_err(failed)
}

fn failed(error: Error) -> Error {
    Error::with_status(ErrorKind::Launch, format!("`prepare` failed: {error}"), error.exit_status())
}
