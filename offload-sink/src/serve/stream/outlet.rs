//! The outgoing half of the stream, which threads write to in the order in which they ask.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::pipe::PIPE_BUF;

use super::capture::{BOTH, Capture};
use crate::sync::Lock;
use crate::wire::stream::{Frame, Stdio, Stop, poll_until, write_all};
use crate::{process, registry};

pub(super) struct Outlet {
    fd: OwnedFd,
    pub(super) capture: Capture,
    stop: Arc<Stop>,
    /// A plain mutex is not fair: the pieces of a buffer would keep every reply out.
    queue: Mutex<WriterQueue>,
    queue_moved: Condvar,
    output_frames: AtomicU64,
}

#[derive(Default)]
struct WriterQueue {
    joined: u64,
    served: u64,
}

impl Outlet {
    pub(super) fn new(fd: OwnedFd, capture: Capture, stop: Arc<Stop>) -> Self {
        let (queue, queue_moved, output_frames) = Default::default();
        Self { fd, capture, stop, queue, queue_moved, output_frames }
    }

    /// Writes whole frames.
    pub(super) fn send(&self, frames: &mut [IoSlice<'_>]) {
        self.in_turn(|| write_all(&self.fd, frames, &self.stop));
    }

    /// Writes all that has been printed so far, and then whole frames.
    pub(super) fn send_after_output(&self, frames: &mut [IoSlice<'_>]) {
        self.in_turn(|| {
            self.forward_output()?;
            write_all(&self.fd, frames, &self.stop)
        });
    }

    /// Writes a frame of at most [`PIPE_BUF`] bytes, unless that would wait or output must go first.
    pub(super) fn try_send(&self, frame: &[u8]) -> bool {
        debug_assert!(frame.len() <= PIPE_BUF);
        let queue = self.queue();
        let [out, err] = BOTH.map(|pipe| self.capture.readiness(pipe));
        let mut fds = [out, err, PollFd::new(&self.fd, PollFlags::OUT)];
        let is_clear = queue.served == queue.joined
            && poll_until(&mut fds, Some(Instant::now())).is_ok()
            && fds.map(|fd| fd.revents().is_empty()) == [true, true, false];
        if is_clear && write_all(&self.fd, &mut [IoSlice::new(frame)], &self.stop).is_err() {
            process::abandon();
        }
        is_clear
    }

    /// The `after_output` of a call to `function` that starts now. The runtime's own print nothing.
    pub(super) fn output_before(&self, function: u32) -> u64 {
        match registry::functions().get(function as usize) {
            Some(function) if !function.is_builtin() => self.output_frames.load(Relaxed),
            _ => u64::MAX,
        }
    }

    /// Breaks the pipe of an output. Only the writer may, whose wait would keep it open.
    pub(super) fn close(&self, output: Stdio) {
        self.in_turn(|| {
            self.capture.close(output);
            Ok(())
        });
    }

    /// Takes only what is there now, so that a thread that prints for ever holds up no reply, and so
    /// that the last batch ends where a write did.
    fn forward_output(&self) -> io::Result<()> {
        let mut pipes = BOTH.map(|pipe| self.capture.readiness(pipe));
        if !poll_until(&mut pipes, Some(Instant::now()))? {
            return Ok(());
        }
        for to in BOTH {
            let mut left = self.capture.waiting(to)?;
            while left > 0 {
                let number = self.output_frames.fetch_add(1, Relaxed) + 1;
                let batch = self.capture.take(to, number, left)?;
                let frame = Frame::Output { to, number }.with_body(&batch);
                write_all(&self.fd, &mut [IoSlice::new(&frame)], &self.stop)?;
                left = left.saturating_sub(batch.len());
            }
        }
        Ok(())
    }

    fn in_turn(&self, write: impl FnOnce() -> io::Result<()>) {
        let mut queue = self.queue();
        let transfer = queue.joined;
        queue.joined += 1;
        drop(self.queue_moved.wait_while(queue, |queue| queue.served != transfer));
        if write().is_err() {
            process::abandon();
        }
        let mut queue = self.queue();
        queue.served += 1;
        if queue.served != queue.joined {
            self.queue_moved.notify_all();
        }
    }

    fn queue(&self) -> MutexGuard<'_, WriterQueue> {
        self.queue.locked()
    }
}
