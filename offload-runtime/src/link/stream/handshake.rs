//! The first exchange on a stream, and the errors of a sink that does not start.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use offload_sink::wire::handshake::Welcome;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::transport::{Transport, quote};
use crate::link::Launch;
use crate::link::sigpipe::without_sigpipe;
use crate::{Error, ErrorKind, Result};

/// Sends `greeting` and waits for the answer. It gives the stream back, or reaps the transport.
pub(super) fn run(
    transport: &mut Transport,
    requests: OwnedFd,
    replies: OwnedFd,
    greeting: &[u8],
    rebuild: Option<&str>,
    place: &str,
) -> Result<(Welcome, OwnedFd, OwnedFd)> {
    let limit = Launch::time_limit()?;
    let deadline = Instant::now().checked_add(limit);
    let mut noise = Vec::new();
    let mut exchange = Exchange { transport, requests, replies, unsent: greeting, deadline };
    let error = match Welcome::read(&mut exchange, &mut noise) {
        Ok(welcome) => return Ok((welcome, exchange.requests, exchange.replies)),
        Err(error) => error,
    };
    drop(exchange);
    let status = transport.reap();
    if error.kind() == io::ErrorKind::Unsupported {
        let remedy = rebuild.map_or("rebuild it".to_owned(), |command| format!("run `{command}`"));
        let text = format!("the card executable for {place} is stale: {error}; {remedy}");
        return Err(Error::new(ErrorKind::StaleImage, text));
    }
    Err(failure(transport, &error, status, &noise, limit)
        .context(format!("cannot start a sink on {place}")))
}

fn failure(
    transport: &Transport,
    error: &io::Error,
    transport_status: Option<std::process::ExitStatus>,
    noise: &[u8],
    limit: Duration,
) -> Error {
    const REMEDY: &str = "check that the executable is built from this program, and can run there";
    let trailer = transport.trailer.as_ref();
    let ended = error.kind() == io::ErrorKind::UnexpectedEof;
    let status =
        trailer.map(|trailer| trailer.ending.status).or(transport_status).filter(|_| ended);
    let cause = match (error.kind(), status) {
        (io::ErrorKind::TimedOut, _) => {
            format!("it did not answer within {limit:?}; {REMEDY}, or raise OFFLOAD_START_TIMEOUT")
        }
        (_, Some(status)) => format!("it ended with {status} before it answered; {REMEDY}"),
        _ if ended => format!("it closed its output before it answered; {REMEDY}"),
        _ => format!("{error}; {REMEDY}"),
    };
    let output = trailer.iter().flat_map(|trailer| &trailer.output).map(|(.., bytes)| &bytes[..]);
    let printed: Vec<_> = [noise, transport.said()].into_iter().chain(output).collect();
    Error::with_status(ErrorKind::Launch, cause + &quote(&printed), status)
}

/// Reads the transport's output, while it feeds its input and drains its standard error.
struct Exchange<'a> {
    transport: &'a mut Transport,
    requests: OwnedFd,
    replies: OwnedFd,
    unsent: &'a [u8],
    deadline: Option<Instant>,
}

impl Read for Exchange<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut is_late = false;
        loop {
            if !self.unsent.is_empty() {
                match without_sigpipe(|| Ok(rustix::io::write(&self.requests, self.unsent)?)) {
                    Ok(count) => self.unsent = &self.unsent[count..],
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    // What the program says as it ends explains more than a broken pipe.
                    Err(_) => self.unsent = &[],
                }
            }
            match rustix::io::read(&self.replies, &mut *into) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                count => return Ok(count?),
            }
            if self.transport.trailer.is_some() {
                return Ok(0);
            }
            if is_late {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let fds = [
                PollFd::new(&self.replies, PollFlags::IN),
                PollFd::new(&self.requests, PollFlags::OUT),
            ];
            self.transport
                .listen(&fds[..if self.unsent.is_empty() { 1 } else { 2 }], self.deadline);
            is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        }
    }
}
