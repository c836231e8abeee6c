//! Writing what sinks print to this process's own outputs, whose reader may be slow or gone.
//!
//! It does not go through `io::stdout`, whose lock the caller of a function may be holding.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use offload_sink::wire::stream::{Stdio, poll_until};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;
use rustix::stdio::{stderr, stdout};

use super::sigpipe::without_sigpipe;
use crate::sync::{Lock, wait_while};

/// How often a write that waits for room looks whether the sink has been killed.
const KILL_CHECK: Duration = Duration::from_millis(100);

const LONGEST_FAILURE: usize = 64 << 10;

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
pub(super) fn probe(of: Stdio) -> Result<(), Errno> {
    let fd = descriptor(of);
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

/// What a confined sink has printed, without the control codes that would act on a terminal.
pub(super) fn defused(to: Stdio, bytes: &[u8]) -> Cow<'_, [u8]> {
    if !descriptor(to).is_terminal() {
        return bytes.into();
    }
    without_control_codes(bytes).into()
}

/// Likewise for the text of its failure, which is also cut short.
pub(crate) fn defused_failure(text: &[u8]) -> Vec<u8> {
    without_control_codes(&text[..text.len().min(LONGEST_FAILURE)])
}

fn without_control_codes(bytes: &[u8]) -> Vec<u8> {
    let is_code = |character: char| character.is_control() && !"\n\t".contains(character);
    String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace(is_code, "\u{fffd}").into_bytes()
}

/// Writes one batch. Once `killed`, it drops what there is no room for.
pub(super) fn write(to: Stdio, mut bytes: &[u8], killed: &AtomicBool) -> io::Result<()> {
    let (Some(_lock), fd) = (OutputLock::take(to, killed), descriptor(to)) else { return Ok(()) };
    without_sigpipe(|| {
        while !bytes.is_empty() {
            let wait = if killed.load(SeqCst) { Duration::ZERO } else { KILL_CHECK };
            let mut room = [PollFd::new(&fd, PollFlags::OUT)];
            if poll_until(&mut room, Some(Instant::now() + wait))? {
                match rustix::io::write(fd, first_piece(bytes)) {
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    // Rust takes a closed output for one that swallows everything.
                    Err(Errno::BADF) => break,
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
