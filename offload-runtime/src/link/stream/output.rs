//! Writing to descriptors whose reader may be slow or gone.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use offload_sink::wire::stream::{Stdio, poll_until};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::fstat;
use rustix::pipe::PIPE_BUF;
use rustix::stdio::{stderr, stdout};

/// How often a write that waits for room looks whether the sink has been killed.
const KILL_CHECK: Duration = Duration::from_millis(100);

/// Passes what a sink prints on to this process's own descriptors.
///
/// It does not go through `io::stdout`, whose lock the caller of the function may be holding.
#[derive(Default)]
pub(super) struct Output {
    last_frame: AtomicU64,
    is_writing: AtomicBool,
}

impl Output {
    /// Whether the frame with this number has been forwarded.
    pub(super) fn has_seen(&self, number: u64) -> bool {
        number <= self.last_frame.load(SeqCst)
    }

    pub(super) fn is_writing(&self) -> bool {
        self.is_writing.load(SeqCst)
    }

    /// Waits for room as a `println!` would, until `killed`. What cannot be written is dropped.
    pub(super) fn forward(&self, to: Stdio, number: u64, mut bytes: &[u8], killed: &AtomicBool) {
        let fd = if to == Stdio::Out { stdout() } else { stderr() };
        self.is_writing.store(true, SeqCst);
        let _ = without_sigpipe(|| {
            while !bytes.is_empty() {
                let wait = if killed.load(SeqCst) { Duration::ZERO } else { KILL_CHECK };
                let mut room = [PollFd::new(&fd, PollFlags::OUT)];
                if poll_until(&mut room, Some(Instant::now() + wait))? {
                    // A pipe that has room takes this much without blocking.
                    match rustix::io::write(fd, &bytes[..bytes.len().min(PIPE_BUF)]) {
                        Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {}
                        count => bytes = &bytes[count?..],
                    }
                } else if wait.is_zero() {
                    break;
                }
            }
            Ok(())
        });
        self.last_frame.store(number, SeqCst);
        self.is_writing.store(false, SeqCst);
    }
}

/// Whether standard output and error are the same terminal, pipe or file.
pub(super) fn is_one_file() -> bool {
    let [out, err] =
        [stdout(), stderr()].map(|fd| fstat(fd).map(|file| (file.st_dev, file.st_ino)));
    out.is_ok() && out == err
}

/// Runs `write`, which must stop at its first error. A broken pipe raises no signal.
pub(crate) fn without_sigpipe<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    // SAFETY: all zeros is a valid signal set and time, and each pointer is null or to a local.
    unsafe {
        let (mut sigpipe, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigemptyset(&mut sigpipe);
        libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut before);
        let result = write();
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            libc::sigtimedwait(&sigpipe, ptr::null_mut(), &mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}
