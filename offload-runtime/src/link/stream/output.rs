//! Passing what a sink prints on to this process's own outputs, whose reader may be slow or gone.

use std::io::{self, IsTerminal};
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use offload_sink::wire::message::Status;
use offload_sink::wire::stream::{Frame, Stdio, poll_until};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;
use rustix::stdio::{stderr, stdout};

use super::sigpipe::without_sigpipe;
use crate::link::Reply;
use crate::sync::{Lock, wait_while};

/// How often a write that waits for room looks whether the sink has been killed.
const KILL_CHECK: Duration = Duration::from_millis(100);

/// The output of one sink.
///
/// It does not go through `io::stdout`, whose lock the caller of the function may be holding.
#[derive(Default)]
pub(super) struct Output {
    last_frame: AtomicU64,
    is_writing: AtomicBool,
    /// For each output, whether the sink has been told that it is unwritable.
    refused: [AtomicBool; 2],
    /// The last frame of standard output that was lost although it had a reader, and why the first was.
    last_lost: AtomicU64,
    loss: OnceLock<io::Error>,
}

impl Output {
    /// Whether the frame with this number has been forwarded.
    pub(super) fn has_seen(&self, number: u64) -> bool {
        number <= self.last_frame.load(SeqCst)
    }

    pub(super) fn is_writing(&self) -> bool {
        self.is_writing.load(SeqCst)
    }

    /// What to tell a new sink about outputs that are known to fail before anything is written.
    pub(super) fn probe(&self) -> impl Iterator<Item = Frame> {
        let refusal = |to| self.refuse(to, &probe(descriptor(to)).err()?.into());
        [Stdio::Out, Stdio::Err].into_iter().filter_map(refusal)
    }

    /// Waits for room as a `println!` would, until `killed`. If the output fails, returns what to
    /// tell the sink.
    pub(super) fn forward(
        &self,
        to: Stdio,
        number: u64,
        bytes: &[u8],
        killed: &AtomicBool,
    ) -> Option<Frame> {
        self.is_writing.store(true, SeqCst);
        let outcome = write(to, bytes, killed);
        self.last_frame.store(number, SeqCst);
        self.is_writing.store(false, SeqCst);
        // Rust takes a closed output for one that swallows everything.
        let error = outcome.err().filter(|error| error.raw_os_error() != Some(libc::EBADF))?;
        let refusal = self.refuse(to, &error);
        if to == Stdio::Out && error.kind() != io::ErrorKind::BrokenPipe {
            self.loss.get_or_init(|| error);
            self.last_lost.store(number, SeqCst);
        }
        refusal
    }

    /// Fails a call whose output may have been lost behind its back, as its `println!` would have.
    pub(super) fn check(&self, reply: Reply, after_output: u64) -> Reply {
        let is_hit = reply.status == Status::Done && self.last_lost.load(SeqCst) > after_output;
        let Some(error) = self.loss.get().filter(|_| is_hit) else { return reply };
        let message = format!("failed printing to stdout: {error}");
        // A caller resumes a panic in silence, because the sink has usually printed it.
        let _ =
            write(Stdio::Err, format!("offload: {message}\n").as_bytes(), &AtomicBool::new(true));
        Reply::failure(Status::Panicked, format!("\n{message}"))
    }

    fn refuse(&self, output: Stdio, error: &io::Error) -> Option<Frame> {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let is_full = matches!(error.kind(), FileTooLarge | QuotaExceeded | StorageFull);
        let is_news = !self.refused[output as usize].swap(true, SeqCst);
        is_news.then_some(Frame::Unwritable { output, is_full })
    }
}

/// Whether standard output and error are the same terminal, pipe or file.
pub(super) fn is_one_file() -> bool {
    let [out, err] =
        [stdout(), stderr()].map(|fd| fstat(fd).map(|file| (file.st_dev, file.st_ino)));
    out.is_ok() && out == err
}

fn descriptor(of: Stdio) -> BorrowedFd<'static> {
    if of == Stdio::Out { stdout() } else { stderr() }
}

/// Fails for a pipe with no reader, and for a device that takes nothing.
fn probe(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    match fstat(fd).map(|file| FileType::from_raw_mode(file.st_mode)) {
        Ok(FileType::Fifo) => {
            let mut state = [PollFd::new(&fd, PollFlags::empty())];
            let _ = poll_until(&mut state, Some(Instant::now()));
            if state[0].revents().contains(PollFlags::ERR) { Err(Errno::PIPE) } else { Ok(()) }
        }
        // Even an empty write to a terminal may stop a background job.
        Ok(FileType::CharacterDevice) if !fd.is_terminal() => match rustix::io::write(fd, &[]) {
            Err(Errno::NOSPC) => Err(Errno::NOSPC),
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

/// Writes one batch. Once `killed`, it drops what there is no room for.
fn write(to: Stdio, mut bytes: &[u8], killed: &AtomicBool) -> io::Result<()> {
    let (Some(_lock), fd) = (OutputLock::take(to, killed), descriptor(to)) else { return Ok(()) };
    without_sigpipe(|| {
        while !bytes.is_empty() {
            let wait = if killed.load(SeqCst) { Duration::ZERO } else { KILL_CHECK };
            let mut room = [PollFd::new(&fd, PollFlags::OUT)];
            if poll_until(&mut room, Some(Instant::now() + wait))? {
                match rustix::io::write(fd, first_piece(bytes)) {
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    count => bytes = &bytes[count?..],
                }
            } else if wait.is_zero() {
                break;
            }
        }
        Ok(())
    })
}

/// As many whole lines as a pipe that has room takes in one piece, and without blocking.
fn first_piece(bytes: &[u8]) -> &[u8] {
    if bytes.len() <= PIPE_BUF {
        return bytes;
    }
    let last_line_end = bytes[..PIPE_BUF].iter().rposition(|&byte| byte == b'\n');
    &bytes[..last_line_end.map_or(PIPE_BUF, |end| end + 1)]
}

/// The right to write to an output, so that the batches of several sinks do not mix.
struct OutputLock(Stdio);

/// Not a lock for each, because a wait for one must end when the sink is killed.
static TAKEN: Mutex<[bool; 2]> = Mutex::new([false; 2]);
static RETURNED: Condvar = Condvar::new();

impl OutputLock {
    fn take(to: Stdio, killed: &AtomicBool) -> Option<Self> {
        loop {
            let is_taken = |taken: &mut [bool; 2]| taken[to as usize];
            let mut taken = wait_while(&RETURNED, TAKEN.locked(), KILL_CHECK, is_taken);
            if !std::mem::replace(&mut taken[to as usize], true) {
                return Some(Self(to));
            }
            if killed.load(SeqCst) {
                return None;
            }
        }
    }
}

impl Drop for OutputLock {
    fn drop(&mut self) {
        TAKEN.locked()[self.0 as usize] = false;
        RETURNED.notify_all();
    }
}
