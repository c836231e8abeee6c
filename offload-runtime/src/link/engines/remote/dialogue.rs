//! Talking to the shell at the far end of a transport, with a time limit on every silence.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::ioctl_fionbio;
use rustix::process::{Signal, WaitId, WaitIdOptions, waitid};

use super::shell;
use crate::link::Child;
use crate::link::sigpipe::without_sigpipe;
use crate::{Error, ErrorKind, Result};

const STEPS: &str = include_str!("steps.sh");
const END_OF_ANSWER: &[u8] = b"\n--offload--\n";
const LONGEST_ANSWER: usize = 4 << 20;
const LONGEST_QUOTE: usize = 4096;
/// How long a transport gets to end by itself, so that the far side can remove a partial upload.
const GRACE: Duration = Duration::from_secs(1);
/// How often to see whether a transport has ended while a child of its own holds the pipes open.
const TICK: Duration = Duration::from_millis(200);

/// A shell that runs the functions of `steps.sh`. Dropping it ends and reaps the transport.
pub(super) struct Dialogue {
    /// `None` once the transport was reaped or handed over, after which no method is called.
    transport: Option<Child>,
    patience: Duration,
    /// Standard output that no answer has taken yet.
    unread: Vec<u8>,
    /// The end of standard error, and of whatever else was no answer.
    noise: Vec<u8>,
}

impl Dialogue {
    /// Starts `command`, which must lead to a shell that reads its standard input.
    pub(super) fn start(command: Command, patience: Duration) -> io::Result<Self> {
        let transport = Some(Child::transport(&command)?);
        let dialogue = Self { transport, patience, unread: Vec::new(), noise: Vec::new() };
        pipes(dialogue.transport()).try_for_each(|pipe| ioctl_fionbio(pipe, true))?;
        Ok(dialogue)
    }

    /// Teaches the shell the steps, which [`Self::ask`] needs.
    pub(super) fn define_steps(&mut self) -> Result<()> {
        let code = STEPS.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
        self.send(code.flat_map(|line| [line, "\n"]).collect::<String>().as_bytes())
    }

    /// Defines the steps and starts `offload_probe`, whose answers come next.
    pub(super) fn greet(&mut self) -> Result<()> {
        self.define_steps()?;
        let banner = self.ask(&[&"offload_probe"])?;
        self.note(&banner);
        Ok(())
    }

    /// Runs a step, and returns its first answer.
    pub(super) fn ask(&mut self, words: &[&dyn AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.send(&[&shell::join(words)[..], b" && offload_end_answer || exit\n"].concat())?;
        self.answer()
    }

    /// Waits for the next answer of the step that is running.
    pub(super) fn answer(&mut self) -> Result<Vec<u8>> {
        let (asked, mut searched) = (Instant::now(), 0);
        loop {
            let mut places = self.unread[searched..].windows(END_OF_ANSWER.len());
            if let Some(found) = places.position(|bytes| bytes == END_OF_ANSWER) {
                let end = searched + found;
                return Ok(self.unread.drain(..end + END_OF_ANSWER.len()).take(end).collect());
            }
            searched = self.unread.len().saturating_sub(END_OF_ANSWER.len());
            self.wait(asked, PollFlags::empty())?;
        }
    }

    /// Sends bytes that the far side has asked for.
    pub(super) fn send(&mut self, mut bytes: &[u8]) -> Result<()> {
        let mut moved = Instant::now();
        while !bytes.is_empty() {
            match without_sigpipe(|| self.transport().stdin.as_ref().expect("piped").write(bytes)) {
                Ok(sent) => (bytes, moved) = (&bytes[sent..], Instant::now()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.wait(moved, PollFlags::OUT)?;
                }
                Err(_) => return Err(self.fail(None)),
            }
        }
        Ok(())
    }

    /// How long the far side may stay silent.
    pub(super) fn patience(&self) -> Duration {
        self.patience
    }

    /// Has the shell replace itself with `command`. Returns the transport, and the noise so far.
    pub(super) fn hand_over(mut self, command: &[&dyn AsRef<OsStr>]) -> Result<(Child, String)> {
        self.ask(&[&[&"offload_become" as _], command].concat())?;
        self.send(b"\n")?;
        let blocking = pipes(self.transport()).try_for_each(|pipe| ioctl_fionbio(pipe, false));
        blocking.map_err(|error| self.fail(Some(error.to_string())))?;
        Ok((self.transport.take().expect("still talking"), quote(&self.noise)))
    }

    fn transport(&self) -> &Child {
        self.transport.as_ref().expect("still talking")
    }

    /// Sleeps until there may be output, or room for input if `input` asks for it, and reads.
    fn wait(&mut self, since: Instant, input: PollFlags) -> Result<()> {
        if since.elapsed() > self.patience {
            return Err(self.fail(Some(format!("there was no answer within {:?}", self.patience))));
        }
        if self.unread.len() > LONGEST_ANSWER {
            return Err(self.fail(Some("it sends something other than a shell's answers".into())));
        }
        let events = pipes(self.transport()).zip([input, PollFlags::IN, PollFlags::IN]);
        let wanted = events.filter(|(_, events)| !events.is_empty());
        let mut polled: Vec<_> = wanted.map(|(fd, on)| PollFd::from_borrowed_fd(fd, on)).collect();
        // An interrupted wait is only a short one.
        let _ = poll(&mut polled, Timespec::try_from(TICK).ok().as_ref());
        let (ended, before) = (has_ended(self.transport()), self.unread.len());
        let open = self.read();
        if self.unread.len() == before && (ended || !open) {
            return Err(self.fail(None));
        }
        Ok(())
    }

    /// Takes what has arrived. Returns whether standard output is still open.
    fn read(&mut self) -> bool {
        let transport = self.transport.as_mut().expect("still talking");
        let mut said = Vec::new();
        if transport.stderr.as_mut().is_some_and(|pipe| !drain(pipe, &mut said)) {
            // A closed pipe always polls as ready, so the wait must not spin on it.
            thread::sleep(Duration::from_millis(1));
        }
        let open = transport.stdout.as_mut().is_some_and(|pipe| drain(pipe, &mut self.unread));
        self.note(&said);
        open
    }

    fn note(&mut self, said: &[u8]) {
        self.noise.extend(said);
        self.noise.drain(..self.noise.len().saturating_sub(LONGEST_QUOTE));
    }

    /// Ends the transport, and describes the failure: `reason`, or else how the transport ended.
    fn fail(&mut self, reason: Option<String>) -> Error {
        stop(self.transport.as_mut().expect("still talking"));
        let printed = std::mem::take(&mut self.unread);
        self.noise.splice(..0, printed[printed.len().saturating_sub(LONGEST_QUOTE)..].to_vec());
        self.read();
        let status = self.transport.take().and_then(|mut transport| transport.reap());
        let status = status.filter(|_| reason.is_none());
        let ended = status.map_or("it ended".into(), |status| format!("it ended with {status}"));
        let said =
            quote(&[&self.unread[..self.unread.len().min(LONGEST_QUOTE)], &self.noise].concat());
        Error::with_status(ErrorKind::Launch, reason.unwrap_or(ended) + &said, status)
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        if let Some(mut transport) = self.transport.take() {
            stop(&mut transport);
            transport.reap();
        }
    }
}

/// The far side's output as indented lines to end an error with, free of a terminal's controls.
pub(super) fn quote(said: &[u8]) -> String {
    let text = String::from_utf8_lossy(said).replace(|c: char| c.is_control() && c != '\n', "");
    text.lines().filter(|line| !line.trim().is_empty()).flat_map(|line| ["\n  | ", line]).collect()
}

/// Standard input, output and error.
fn pipes(transport: &Child) -> impl Iterator<Item = BorrowedFd<'_>> {
    let Child { stdin, stdout, stderr, .. } = transport;
    let stdin = stdin.iter().map(AsFd::as_fd);
    stdin.chain(stdout.iter().map(AsFd::as_fd)).chain(stderr.iter().map(AsFd::as_fd))
}

/// Appends what `pipe` holds. Returns whether it is still open.
fn drain(pipe: &mut impl Read, into: &mut Vec<u8>) -> bool {
    const MOST: usize = 1 << 20;
    match pipe.take(MOST as u64).read_to_end(into) {
        Ok(read) => read == MOST,
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}

/// Does not reap, so the transport's id stays its own.
fn has_ended(transport: &Child) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(transport.pid()), options), Ok(None))
}

/// Ends the transport and its group, gently first: after SIGKILL, `srun` would leave its task behind.
fn stop(transport: &mut Child) {
    transport.stdin = None;
    for signal in [Signal::TERM, Signal::KILL] {
        let start = Instant::now();
        while !has_ended(transport) && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(2));
        }
        transport.signal(signal);
    }
}
