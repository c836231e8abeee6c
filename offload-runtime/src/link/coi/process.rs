//! A COI process, and the gate through which every use of it passes.
//!
//! COI's functions block for as long as the sink likes. So no caller destroys anything: pipelines and
//! buffers are left to a thread that may block, and the process to one that never waits for the sink.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Deref;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use offload_sink::mpsc::Sender;
use offload_sink::process::{Role, role};
use offload_sink::wire::coi::abi::{self, COI_PROCESS_DIED, Code, Events, Host};

use super::emulator::Emulated;
use super::raw::{Completion, Handle};
use super::results;
use crate::link::Life;
use crate::sync::{Lock, wait_while};
use crate::{Error, ErrorKind, Result};

/// Something that its owner has dropped.
pub(super) enum Litter {
    Pipeline(Handle<abi::Pipeline>),
    Buffer(Handle<abi::Buffer>),
}

/// How a process is to end. Force overrides order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    InOrder,
    ByForce,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) ending: Option<Ending>,
    /// What the link saw, if the exit status will not tell.
    pub(super) reason: Option<String>,
    /// How many threads are inside the gate.
    pub(super) users: usize,
    pub(super) buffers: HashSet<usize>,
    /// For each pipeline, how to wake the thread that waits for its run function.
    pub(super) pipelines: HashMap<usize, Sender<Completion>>,
    litter: VecDeque<Litter>,
}

pub(super) struct Process {
    pub(super) life: Arc<Life>,
    pub(super) handle: Handle<abi::Process>,
    pub(super) emulated: Option<Emulated>,
    pub(super) state: Mutex<State>,
    pub(super) changed: Condvar,
    /// Apart from what [`ending`](super::ending) does, called only through a [`Gate`].
    pub(super) host: Host,
    pub(super) events: Option<Events>,
}

impl Process {
    /// Lets the caller use COI, unless the process is ending.
    pub(super) fn enter(&self) -> Result<Gate<'_>> {
        let mut state = self.state.locked();
        if state.ending.is_some() {
            return Err(Error::new(ErrorKind::ProcessDied, "the sink has ended"));
        }
        state.users += 1;
        Ok(Gate(self))
    }

    /// Turns a result of COI into ours, and ends a sink that cannot go on.
    pub(super) fn check(&self, function: &str, code: Code) -> Result<()> {
        results::check(function, code).inspect_err(|error| {
            if error.kind() != ErrorKind::Limit {
                self.give_up((code != COI_PROCESS_DIED).then(|| error.to_string()));
            }
        })
    }

    /// Ends a sink that has failed. An orderly end makes COI's functions fail too, and goes on.
    pub(super) fn give_up(&self, reason: Option<String>) {
        if self.state.locked().ending.is_none() {
            self.kill(reason);
        }
    }

    pub(super) fn close(&self) {
        self.end(Ending::InOrder, None);
    }

    pub(super) fn kill(&self, reason: Option<String>) {
        self.end(Ending::ByForce, reason);
    }

    fn end(&self, ending: Ending, reason: Option<String>) {
        if role() == Role::Forked {
            return;
        }
        let mut state = self.state.locked();
        if state.ending.is_none() {
            state.reason = reason;
        }
        state.ending = state.ending.max(Some(ending));
        self.changed.notify_all();
        if let (Ending::ByForce, Some(emulated)) = (ending, &self.emulated) {
            emulated.kill();
        }
    }

    /// `error`, or how the sink ended if the error means that it has.
    pub(super) fn explain(&self, error: Error) -> Error {
        let death = (error.kind() == ErrorKind::ProcessDied).then(|| self.life.wait(Duration::MAX));
        death.flatten().map_or(error, |death| death.error())
    }

    pub(super) fn discard(&self, litter: Litter) {
        if role() != Role::Forked {
            self.state.locked().litter.push_back(litter);
            self.changed.notify_all();
        }
    }

    /// Destroys the next thing that is discarded within `limit`. It fails once the process is ending.
    pub(super) fn tidy(&self, limit: Duration) -> Result<()> {
        let is_idle = |state: &mut State| state.litter.is_empty() && state.ending.is_none();
        let litter =
            wait_while(&self.changed, self.state.locked(), limit, is_idle).litter.pop_front();
        let host = self.enter()?;
        match litter {
            None => Ok(()),
            Some(Litter::Pipeline(pipeline)) => {
                self.state.locked().pipelines.remove(&pipeline.0);
                // SAFETY: its owner is gone, and no run function is queued in it.
                let destroy = || unsafe { (host.COIPipelineDestroy)(pipeline.get()) };
                let code = match &self.emulated {
                    Some(emulated) => emulated.closing_pipeline(pipeline, destroy),
                    None => destroy(),
                };
                self.check("COIPipelineDestroy", code)
            }
            Some(Litter::Buffer(buffer)) => {
                self.state.locked().buffers.remove(&buffer.0);
                // SAFETY: its owner is gone, and no run function uses it.
                self.check("COIBufferDestroy", unsafe { (host.COIBufferDestroy)(buffer.get()) })
            }
        }
    }
}

/// While this lives, the library stays loaded, and the handles of a process stay safe to pass to it.
///
/// On a card, the process may be destroyed meanwhile, since nothing else frees a blocked thread. This
/// relies on COI refusing the handles of a destroyed process, which the emulator cannot show.
pub(super) struct Gate<'a>(&'a Process);

impl Deref for Gate<'_> {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.0.host
    }
}

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.locked();
        state.users -= 1;
        if state.ending.is_some() {
            self.0.changed.notify_all();
        }
    }
}
