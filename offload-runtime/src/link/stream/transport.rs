//! The child process that carries the stream: `ssh`, `srun`, an emulator, or the sink's supervisor.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use offload_sink::wire::stream::{Trailer, poll_until};
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::Signal;

use crate::link::Child;

/// How long a transport has to end by itself, once its stream is closed.
const GRACE: Duration = Duration::from_millis(500);

/// How much later than the end of a direct connection the trailer may come.
const TRAILER_PATIENCE: Duration = Duration::from_secs(2);

/// How long it has after SIGTERM, which lets `srun` and the supervisor take the sink with them.
const GRACE_AFTER_TERM: Duration = Duration::from_secs(2);

/// How much of its standard error is kept, and how much while a trailer is arriving.
const KEPT: usize = 16 << 10;
const KEPT_FOR_TRAILER: usize = 8 << 20;

/// Dropping it reaps the child.
pub(super) struct Transport {
    pub(super) child: Child,
    was_forced: bool,
    stderr: Option<OwnedFd>,
    /// The connection that carries the stream in its stead.
    direct: Option<TcpStream>,
    said: Vec<u8>,
    pub(super) trailer: Option<Trailer>,
}

impl Transport {
    pub(super) fn new(mut child: Child) -> Self {
        let stderr = child.stderr.take().map(OwnedFd::from);
        Self { child, was_forced: false, stderr, direct: None, said: Vec::new(), trailer: None }
    }

    /// Its standard input and output, made non-blocking.
    pub(super) fn take_stream(&mut self) -> io::Result<(OwnedFd, OwnedFd)> {
        let requests = OwnedFd::from(self.child.stdin.take().expect("stdin is piped"));
        let replies = OwnedFd::from(self.child.stdout.take().expect("stdout is piped"));
        for fd in self.stderr.iter().chain([&requests, &replies]) {
            ioctl_fionbio(fd, true)?;
        }
        Ok((requests, replies))
    }

    /// Takes its input and output back, now that the stream is on `direct`. Their end would end the sink.
    pub(super) fn bypass(&mut self, direct: TcpStream, input: OwnedFd, output: OwnedFd) {
        self.direct = Some(direct);
        (self.child.stdin, self.child.stdout) = (Some(input.into()), Some(output.into()));
    }

    /// Closes the direct connection, which tells the supervisor to kill. The trailer still comes the slow way.
    fn hang_up(&mut self) {
        let Some(direct) = self.direct.take() else { return };
        let _ = direct.shutdown(Shutdown::Both);
        self.child.stdin = None;
        let deadline = Instant::now() + TRAILER_PATIENCE;
        while self.trailer.is_none() && self.stderr.is_some() && Instant::now() < deadline {
            self.listen(&[], Some(deadline));
        }
    }

    /// The end of what it has printed on its standard error, apart from a trailer.
    pub(super) fn said(&self) -> &[u8] {
        &self.said
    }

    /// Waits until one of `others` is ready, the transport says something, or `deadline` comes.
    pub(super) fn listen(&mut self, others: &[PollFd<'_>], deadline: Option<Instant>) {
        let stderr = self.stderr.iter().map(|fd| PollFd::new(fd, PollFlags::IN));
        let mut fds: Vec<_> = others.iter().cloned().chain(stderr).collect();
        // It fails only for want of kernel memory, and every caller looks again.
        let _ = poll_until(&mut fds, deadline);
        if fds.get(others.len()).is_some_and(|stderr| !stderr.revents().is_empty()) {
            self.read_stderr();
        }
    }

    /// Reads as much as the pipe can hold.
    fn read_stderr(&mut self) {
        let Some(stderr) = &self.stderr else { return };
        let mut bytes = vec![0; 1 << 20];
        match rustix::io::read(stderr, &mut bytes) {
            Err(Errno::AGAIN | Errno::INTR) => return,
            Ok(0) | Err(_) => return self.stderr = None,
            Ok(count) => self.said.extend_from_slice(&bytes[..count]),
        }
        if self.trailer.is_none() {
            self.trailer = Trailer::extract(&mut self.said);
        }
        if self.said.len() > KEPT_FOR_TRAILER || !Trailer::has_begun(&self.said) {
            self.said.drain(..self.said.len().saturating_sub(KEPT));
        }
    }

    /// Reaps it, by force if need be. Its stream must be closed, which tells a supervisor to kill.
    ///
    /// Returns its status if it ended by itself. Its process group is then left alone, because it may
    /// hold the proxy of a shared ssh connection. One that we may not signal is left to end later.
    pub(super) fn reap(&mut self) -> Option<ExitStatus> {
        self.hang_up();
        if let Some(status) = self.wait(GRACE) {
            return status;
        }
        self.was_forced = true;
        self.child.signal(Signal::TERM);
        self.child.signal(Signal::CONT);
        if self.wait(GRACE_AFTER_TERM).is_none() {
            self.child.reap();
        }
        None
    }

    fn wait(&mut self, limit: Duration) -> Option<Option<ExitStatus>> {
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_reap() {
                self.read_stderr();
                return Some(status);
            }
            if start.elapsed() >= limit {
                return None;
            }
            let pause = (start.elapsed() / 4).max(Duration::from_micros(100));
            self.listen(&[], Some(Instant::now() + pause.min(Duration::from_millis(10))));
        }
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        drop((self.child.stdin.take(), self.child.stdout.take()));
        if !self.was_forced {
            self.reap();
        }
    }
}

/// What a program printed, as a clause for an error. It is empty if there is nothing to show.
pub(super) fn quote(printed: &[&[u8]]) -> String {
    const SHOWN: usize = 4 << 10;
    let ends = printed.iter().map(|bytes| &bytes[bytes.len().saturating_sub(SHOWN)..]);
    let texts: Vec<_> = ends.map(String::from_utf8_lossy).collect();
    let lines = texts.iter().flat_map(|text| text.lines()).filter(|line| !line.trim().is_empty());
    let mut quoted = String::new();
    for line in lines {
        quoted.push_str(if quoted.is_empty() { "; it printed:\n  " } else { "\n  " });
        for character in line.trim_end().chars() {
            // Control codes would act on the user's terminal.
            if character.is_control() && character != '\t' {
                quoted.extend(character.escape_default());
            } else {
                quoted.push(character);
            }
        }
    }
    quoted
}
