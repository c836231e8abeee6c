//! Reads and writes that can be stopped, and that notice silence.

use std::io::{self, IoSlice, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::wire::shm::spin::Spinner;

/// Waits until one of `fds` is ready, and returns false if `deadline` comes first.
pub fn poll_until(fds: &mut [PollFd<'_>], deadline: Option<Instant>) -> io::Result<bool> {
    loop {
        match poll(fds, deadline.and_then(time_left).as_ref()) {
            Err(Errno::INTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}

pub(super) fn time_left(deadline: Instant) -> Option<Timespec> {
    deadline.saturating_duration_since(Instant::now()).try_into().ok()
}

/// Ends every present and future wait that it is given to.
pub struct Stop(OwnedFd);

impl Stop {
    /// One that has not been pulled.
    pub fn new() -> io::Result<Self> {
        crate::process::descriptors::event().map(Self)
    }

    /// Makes waits fail with [`io::ErrorKind::ConnectionAborted`].
    pub fn pull(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Waits until `fd` is ready, and returns false if `deadline` comes first.
    pub fn wait(
        &self,
        fd: impl AsFd,
        ready: PollFlags,
        deadline: Option<Instant>,
    ) -> io::Result<bool> {
        let mut fds = [PollFd::new(&fd, ready), PollFd::new(&self.0, PollFlags::IN)];
        let in_time = poll_until(&mut fds, deadline)?;
        if fds[1].revents().is_empty() {
            Ok(in_time)
        } else {
            Err(io::ErrorKind::ConnectionAborted.into())
        }
    }
}

impl AsFd for Stop {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Writes all of `slices`, in one system call if there is room.
pub fn write_all(to: impl AsFd, mut slices: &mut [IoSlice<'_>], stop: &Stop) -> io::Result<()> {
    while !slices.is_empty() {
        match rustix::io::writev(&to, slices) {
            Ok(written) => IoSlice::advance_slices(&mut slices, written),
            Err(Errno::AGAIN) => drop(stop.wait(&to, PollFlags::OUT, None)?),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The incoming half of a stream. Reading fails with [`io::ErrorKind::TimedOut`] after a silence.
///
/// Silence is counted in slices of waiting, and not by the clock. So a reader that was suspended,
/// or busy with something else, does not blame its peer.
pub struct Intake {
    pub(super) fd: OwnedFd,
    pub(super) stop: Arc<Stop>,
    patience: Duration,
    silence: Duration,
    pub(super) reads: Arc<AtomicUsize>,
    spinner: Option<Spinner>,
}

impl Intake {
    /// Reads `fd`, and bears `patience` of silence.
    pub fn new(fd: OwnedFd, stop: Arc<Stop>, patience: Duration) -> Self {
        Self { fd, stop, patience, silence: Duration::ZERO, reads: Arc::default(), spinner: None }
    }

    /// Has it spin before it sleeps if it `is_direct`, where no transport needs the CPU. Its socket must not
    /// block, and only shutting that down is sure to stop a read.
    pub fn spinning_if(self, is_direct: bool) -> Self {
        Self { spinner: is_direct.then(Spinner::default), ..self }
    }

    pub(super) fn slice(&self) -> Duration {
        (self.patience / 8).clamp(Duration::from_millis(1), Duration::from_secs(3600))
    }

    /// Counts a slice in which nothing came.
    pub(super) fn note_silence(&mut self) -> io::Result<()> {
        self.silence += self.slice();
        if self.silence < self.patience { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
    }

    pub(super) fn is_ready_within(&self, limit: Duration) -> io::Result<bool> {
        self.stop.wait(&self.fd, PollFlags::IN, Some(Instant::now() + limit))
    }
}

impl Read for Intake {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut count = Err(Errno::AGAIN);
        let mut try_read = |fd: &OwnedFd| {
            count = rustix::io::read(fd, &mut *into);
            !matches!(count, Err(Errno::AGAIN | Errno::INTR))
        };
        let mut has_come = self.spinner.as_mut().is_some_and(|it| it.spin(|| try_read(&self.fd)));
        while !has_come {
            match self.is_ready_within(self.slice())? {
                true => has_come = try_read(&self.fd),
                false => self.note_silence()?,
            }
        }
        self.silence = Duration::ZERO;
        self.reads.fetch_add(1, Relaxed);
        Ok(count?)
    }
}
