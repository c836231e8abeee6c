//! A local sink's process: killing it, and noticing and reaping its end.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process;
use std::sync::{Arc, Mutex};

use offload_sink::process::{Role, role};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::Result;
use crate::link::{Death, Life};
use crate::sync::{self, Lock};

/// A child that leads a process group of its own.
pub(super) struct Child {
    pub(super) life: Life,
    pid: Pid,
    /// Taken to be reaped. Until then, its id cannot be another process's.
    unreaped: Mutex<Option<process::Child>>,
    reason: Mutex<Option<&'static str>>,
}

impl Child {
    /// Watches `process` from a thread. Its end also ends reads of `socket`.
    pub(super) fn monitor(process: process::Child, socket: Arc<UnixStream>) -> Result<Arc<Self>> {
        let child = Arc::new(Self {
            life: Life::default(),
            pid: Pid::from_child(&process),
            unreaped: Mutex::new(Some(process)),
            reason: Mutex::default(),
        });
        let watched = child.clone();
        let monitor = move || {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            while matches!(
                rustix::process::waitid(WaitId::Pid(watched.pid), options),
                Err(Errno::INTR)
            ) {}
            let _ = socket.shutdown(Shutdown::Both);
            drop(socket);
            watched.reap();
        };
        sync::spawn("monitor", monitor).inspect_err(|_| child.reap())?;
        Ok(child)
    }

    /// Kills the sink and whatever it started. The first `reason` is reported in place of the signal.
    pub(super) fn kill(&self, reason: Option<&'static str>) {
        if role() == Role::Forked {
            return;
        }
        if let Some(process) = &mut *self.unreaped.locked() {
            let mut first = self.reason.locked();
            *first = first.or(reason);
            let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
            // A function may have moved the sink to another group.
            let _ = process.kill();
        }
    }

    fn reap(&self) {
        self.kill(None);
        let process = self.unreaped.locked().take();
        // There is no status if the program ignores SIGCHLD, or reaps children that are not its own.
        let status = process.and_then(|mut process| process.wait().ok());
        let reason = self.reason.locked().map(str::to_owned);
        self.life.end(Death { status, reason });
    }
}
