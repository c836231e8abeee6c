//! What a call takes or returns by handle, and getting the sink ready for it.

use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use offload_sink::process::{Role, role};
use offload_sink::wire;
use offload_sink::wire::message::{Message, Part, Status};

use super::buffer::{Patience, Use};
use super::line::Line;
use super::reverse::{self, Signal};
use super::route::HeldLine;
use super::sink::{Hold, Sink};
use super::task::{Name, Task};
use super::workers::Workers;
use crate::builtin;
use crate::kept::{residents, shared};
use crate::link::{BufferUse, Reply};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The handles among a call's arguments. They live until it has ended.
#[derive(Default)]
pub(crate) struct Handles {
    pub(crate) buffers: Vec<Use>,
    pub(crate) shared: Vec<Arc<SharedValue>>,
    pub(crate) residents: Vec<Arc<ResidentRef>>,
    pub(crate) signals: Vec<Arc<Signal>>,
    /// For a function of a C library: its name, and the only process that has it.
    pub(crate) foreign: Option<(&'static str, Arc<Hold>)>,
}

impl Handles {
    pub(super) fn buffer_uses(&self) -> Vec<BufferUse> {
        self.buffers.iter().map(Use::for_link).collect()
    }

    /// Gives `sink` what it lacks. Returns false if that would block, and `patience` forbids it.
    fn bring_to(&self, sink: &Arc<Sink>, patience: Patience<'_>) -> Result<bool> {
        if !self.signals.is_empty() {
            reverse::listen(sink)?;
        }
        // Before any buffer is marked as written there, as the call may yet fail.
        self.buffers.iter().try_for_each(Use::check_poison)?;
        for value in &self.shared {
            if !value.bring_to(sink, patience)? {
                return Ok(false);
            }
        }
        for buffer in &self.buffers {
            if !buffer.bring_to(sink, patience)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Gets `sink` ready for a task whose turn it is. Returns false if the task must wait for transfers,
/// or has failed; either way its line is poked later.
pub(super) fn stage(task: &Arc<Task>, sink: &Arc<Sink>) -> bool {
    let unstaged = task.with_job(|job| job.handles.clone().filter(|_| !job.staged));
    let Some(handles) = unstaged.flatten() else { return true };
    let fail = |task: &Task, error: Error| task.end(Err(error.in_call(task.name.text())));
    match handles.bring_to(sink, Patience::None) {
        Ok(true) => return true,
        Ok(false) => {
            task.block();
            let (waiting, to) = (task.clone(), sink.clone());
            let transfer =
                move || match handles.bring_to(&to, Patience::While(&|| !waiting.has_ended())) {
                    Ok(_) => {
                        waiting.with_job(|job| job.staged = true);
                        waiting.unblock();
                    }
                    Err(error) => fail(&waiting, error),
                };
            Workers::run(sink.movers.clone(), transfer).unwrap_or_else(|error| fail(task, error));
        }
        Err(error) => fail(task, error),
    }
    false
}

/// The encoded value of a `Shared`, and the sinks that have it.
pub(crate) struct SharedValue {
    pub(crate) id: u64,
    bytes: Vec<u8>,
    sinks: Mutex<Vec<(Weak<Sink>, Arrived)>>,
}

/// Whether a value has reached one sink. It is locked while the value travels.
type Arrived = Arc<Mutex<bool>>;

impl SharedValue {
    pub(crate) fn new(bytes: Vec<u8>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Relaxed), bytes, sinks: Mutex::default() })
    }

    fn bring_to(&self, sink: &Arc<Sink>, patience: Patience<'_>) -> Result<bool> {
        let mut sinks = self.sinks.locked();
        let known = sinks.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(sink));
        let arrived = known.map(|(_, arrived)| arrived.clone()).unwrap_or_else(|| {
            sinks.retain(|(sink, _)| sink.upgrade().is_some_and(|sink| !sink.is_dead()));
            sinks.push_mut((Arc::downgrade(sink), Arc::default())).1.clone()
        });
        drop(sinks);
        if let Patience::None = patience {
            return Ok(arrived.try_lock().is_ok_and(|arrived| *arrived));
        }
        let mut arrived = arrived.locked();
        if !*arrived {
            let message =
                Message { parts: vec![Part::Borrowed(&self.bytes)], ..builtin::message(&self.id) };
            shared::KEEP.call(&sink.control()?, message)?;
            *arrived = true;
        }
        Ok(true)
    }
}

impl Drop for SharedValue {
    fn drop(&mut self) {
        if role() == Role::Source {
            let sinks = mem::take(&mut *self.sinks.locked());
            for line in sinks.iter().filter_map(|(sink, _)| sink.upgrade()?.control().ok()) {
                shared::FORGET.post(&line, builtin::message(&self.id));
            }
        }
    }
}

/// A value that lives on a pipeline's thread. Dropping this drops it there.
pub(crate) struct ResidentRef {
    pub(crate) id: u64,
    pub(super) home: Arc<HeldLine>,
}

impl Drop for ResidentRef {
    fn drop(&mut self) {
        if role() == Role::Source {
            residents::DROP.post(&self.home.line, builtin::message(&self.id));
        }
    }
}

/// The reply of a call that succeeded, and the `Resident`s in it. Those that are never decoded are
/// dropped all the same.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) reply: Reply,
    pub(crate) residents: Vec<Arc<ResidentRef>>,
}

impl From<Reply> for Outcome {
    fn from(reply: Reply) -> Self {
        Self { reply, residents: Vec::new() }
    }
}

impl Outcome {
    /// Turns a failed reply into its error, and takes the list of `Resident`s off the end of another.
    /// Their `home` is the line that it came on.
    #[inline(always)]
    pub(super) fn check(&mut self, name: Name, home: Option<&Arc<Line>>) -> Result<()> {
        let list = wire::residents::read(&self.reply.misc);
        let (Status::Done, Some((len, ids))) = (self.reply.status, list) else {
            return Err(failure(name, &self.reply));
        };
        if let (Some(line), false) = (home, ids.is_empty()) {
            self.residents = adopt(line, ids);
        }
        self.reply.misc.truncate(len);
        Ok(())
    }

    pub(super) fn has_residents(&self) -> bool {
        !self.residents.is_empty()
    }
}

#[cold]
fn adopt(line: &Arc<Line>, ids: &[[u8; 8]]) -> Vec<Arc<ResidentRef>> {
    let home = HeldLine::new(line.clone());
    let resident = |&id| Arc::new(ResidentRef { id: u64::from_le_bytes(id), home: home.clone() });
    ids.iter().map(resident).collect()
}

#[cold]
fn failure(name: Name, reply: &Reply) -> Error {
    match reply.status {
        Status::Done => {
            Error::new(ErrorKind::Encoding, "its reply is malformed").in_call(name.text())
        }
        status => Error::from_reply(name.text(), status, &reply.misc),
    }
}
