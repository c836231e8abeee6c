//! A local sink's process: killing it, and noticing and reaping its end.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use offload_sink::process::{Role, role};
use offload_sink::wire::shm::control;
use offload_sink::wire::shm::ring::Doorbell;
use rustix::io::retry_on_intr;
use rustix::process::{Signal, WaitId, WaitIdOptions, waitid};

use super::relay::Relay;
use crate::link::{self, Death, Life};
use crate::sync::Lock;

/// A sink that is being watched.
pub(super) struct Child {
    pub(super) life: Arc<Life>,
    /// Taken to be reaped.
    unreaped: Mutex<Option<(link::Child, Arc<UnixStream>)>>,
    reason: Mutex<Option<&'static str>>,
    was_killed: AtomicBool,
    /// Beside it, the sink leaves word of why it crashed.
    pub(super) doorbell: OnceLock<Arc<Doorbell>>,
}

impl Child {
    /// Watches `process` from the thread that started it. Its end also ends reads of `socket`.
    pub(super) fn monitor(
        process: link::Child,
        socket: Arc<UnixStream>,
        relay: Option<Relay>,
    ) -> Arc<Self> {
        let (pid, parent) = (process.pid(), process.parent());
        let child = Arc::new(Self {
            life: Arc::default(),
            unreaped: Mutex::new(Some((process, socket))),
            reason: Mutex::default(),
            was_killed: AtomicBool::new(false),
            doorbell: OnceLock::new(),
        });
        let watched = child.clone();
        parent.run(move || {
            if relay.is_some_and(|relay| {
                relay.run(pid, &watched.doorbell, &watched.was_killed).is_err()
            }) {
                watched.kill(Some(
                    "the sink was killed, because the source cannot watch its sandbox; that takes \
                     Linux 5.13, and a descriptor within `ulimit -n`",
                ));
            }
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), options));
            watched.reap();
        });
        child
    }

    /// Kills the sink and whatever it started. The first `reason` is reported in place of the signal.
    pub(super) fn kill(&self, reason: Option<&'static str>) {
        if role() == Role::Forked {
            return;
        }
        if let Some((process, socket)) = &*self.unreaped.locked() {
            self.was_killed.store(true, SeqCst);
            let mut first = self.reason.locked();
            *first = first.or(reason);
            if !process.kill() {
                // The end of its input has it kill itself, and within a session anyone may continue it.
                let _ = socket.shutdown(Shutdown::Write);
                process.signal(Signal::CONT);
            }
        }
    }

    fn reap(&self) {
        let unreaped = self.unreaped.locked().take();
        let status = unreaped.and_then(|(mut process, socket)| {
            let _ = socket.shutdown(Shutdown::Both);
            process.reap()
        });
        let reason = self.reason.locked().map(str::to_owned);
        let board = self.doorbell.get().map(|doorbell| control::board(doorbell));
        self.life.end(match reason {
            None if board.is_some_and(|board| board.is_out_of_memory()) => {
                Death::out_of_memory(status)
            }
            _ => Death { status, reason },
        });
    }
}
