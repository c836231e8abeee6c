//! The end of a COI process: when it is asked for, when the sink has died, and when the source exits.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;
use std::{mem, thread};

use offload_sink::process::{Role, role};
use offload_sink::wire::coi::abi::{COI_PROCESS_DIED, COI_TIME_OUT_REACHED, Code};

use super::process::{Ending, Process, State};
use super::raw::{Handle, flush_output};
use super::results::check;
use crate::link::Death;
use crate::sync::{self, Lock, wait_while};
use crate::{Error, ErrorKind, Result};

/// How long COI waits for a sink that it has asked to exit. It can do nothing else for the card
/// meanwhile, so after that the sink is polled.
const FIRST_WAIT_MILLISECONDS: i32 = 200;
const POLL: Duration = Duration::from_millis(20);

/// How long the source's exit waits for a sink that is starting, and for all to be destroyed.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

struct Processes {
    live: Vec<Arc<Process>>,
    /// The number of the [`CreationPermit`] that lasts now, and how many there have been.
    permit: Option<u64>,
    permits: u64,
    source_is_exiting: bool,
}

static PROCESSES: Mutex<Processes> =
    Mutex::new(Processes { live: Vec::new(), permit: None, permits: 0, source_is_exiting: false });
static CHANGED: Condvar = Condvar::new();

/// To be held while a process is created, so that the source's exit misses none.
///
/// It ends with the first of its clones. So it needs neither the thread in COI, which may hang, nor
/// the one that waits for it, which may be in a signal handler that calls `exit`.
#[derive(Clone)]
pub(super) struct CreationPermit(u64);

impl Drop for CreationPermit {
    fn drop(&mut self) {
        PROCESSES.locked().permit.take_if(|permit| *permit == self.0);
        CHANGED.notify_all();
    }
}

pub(super) fn permit_to_create() -> Result<CreationPermit> {
    let mut all =
        wait_while(&CHANGED, PROCESSES.locked(), Duration::MAX, |all| all.permit.is_some());
    if !all.source_is_exiting {
        all.permits += 1;
        all.permit = Some(all.permits);
        return Ok(CreationPermit(all.permits));
    }
    drop(all);
    let_the_source_exit();
    Err(Error::new(ErrorKind::Launch, "this program is exiting"))
}

/// A thread that is still calling when `main` returns should vanish, and not report a failure.
fn let_the_source_exit() {
    thread::sleep(EXIT_LIMIT);
}

/// Has every process destroyed at exit, before the destructors of the library that was just loaded
/// free what its threads use.
pub(super) fn before_the_library_is_unloaded() {
    extern "C" fn destroy_all() {
        if role() != Role::Source || mem::replace(&mut PROCESSES.locked().source_is_exiting, true) {
            return;
        }
        let processes =
            wait_while(&CHANGED, PROCESSES.locked(), EXIT_LIMIT, |all| all.permit.is_some());
        processes.live.iter().for_each(|process| process.kill(None));
        drop(wait_while(&CHANGED, processes, EXIT_LIMIT, |all| !all.live.is_empty()));
    }
    sync::at_exit(destroy_all);
}

/// Starts the thread that ends `process`.
pub(super) fn keep(process: &Arc<Process>) -> Result<()> {
    PROCESSES.locked().live.push(process.clone());
    let kept = process.clone();
    sync::spawn("coi-keeper", move || end(&kept)).map(drop).inspect_err(|_| {
        process.kill(None);
        end(process);
    })
}

fn end(process: &Arc<Process>) {
    drop(wait(process, Duration::MAX, |state| state.ending.is_none()));
    let outcome = match &process.emulated {
        None => {
            // This is also what frees the threads that are blocked in COI.
            let outcome = destroy_as_asked(process);
            destroy_buffers(process);
            outcome
        }
        // The emulator frees what those threads and the buffers use, and has no exit status.
        Some(emulated) => {
            destroy_buffers(process);
            destroy(process, -1, false);
            // SAFETY: the gate is closed and empty, and the emulator has joined its threads.
            Ok(unsafe { emulated.finish() })
        }
    };
    let mut state = process.state.locked();
    state.pipelines.drain().for_each(|(_, waiter)| _ = waiter.send((COI_PROCESS_DIED, Vec::new())));
    let reason = state.reason.take().or(outcome.as_ref().err().map(Error::to_string));
    drop(state);

    let mut processes = PROCESSES.locked();
    processes.live.retain(|other| !Arc::ptr_eq(other, process));
    CHANGED.notify_all();
    if { processes }.source_is_exiting {
        let_the_source_exit();
    }
    flush_output();
    process.life.end(Death { status: outcome.ok().flatten(), reason });
}

fn wait(
    process: &Process,
    limit: Duration,
    pending: impl FnMut(&mut State) -> bool,
) -> MutexGuard<'_, State> {
    wait_while(&process.changed, process.state.locked(), limit, pending)
}

/// Force does a sink that has died already no harm: COI still reports how it ended.
fn destroy_as_asked(process: &Process) -> Result<Option<ExitStatus>> {
    let in_order = |state: &mut State| state.ending == Some(Ending::InOrder);
    let (mut pause, mut milliseconds) = (Duration::ZERO, FIRST_WAIT_MILLISECONDS);
    loop {
        let force = !in_order(&mut wait(process, pause, in_order));
        match destroy(process, if force { 0 } else { milliseconds }, force) {
            (COI_TIME_OUT_REACHED, _) if !force => (pause, milliseconds) = (POLL, 0),
            (code, status) => return check("COIProcessDestroy", code).map(|()| Some(status)),
        }
    }
}

fn destroy(process: &Process, milliseconds: i32, force: bool) -> (Code, ExitStatus) {
    let (mut exit_code, mut signal) = (0, 0);
    // SAFETY: only this thread destroys the process, and it stops at the first success.
    let code = unsafe {
        let handle = process.handle.get();
        (process.host.COIProcessDestroy)(
            handle,
            milliseconds,
            force.into(),
            &mut exit_code,
            &mut signal,
        )
    };
    let status = if signal == 0 { i32::from(exit_code as u8) << 8 } else { signal as i32 & 0x7f };
    (code, ExitStatus::from_raw(status))
}

fn destroy_buffers(process: &Process) {
    let buffers = mem::take(&mut wait(process, Duration::MAX, |state| state.users > 0).buffers);
    for buffer in buffers {
        // SAFETY: the gate is closed and empty, so nobody else passes this handle to COI.
        unsafe { (process.host.COIBufferDestroy)(Handle::at(buffer).get()) };
    }
}
