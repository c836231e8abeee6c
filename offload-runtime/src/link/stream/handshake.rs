//! The first exchange on a stream, and the errors of a sink that does not start.

use std::io::{self, Read};
use std::mem;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use offload_sink::process::descriptors::private_copy;
use offload_sink::wire::direct::{Contact, Key};
use offload_sink::wire::handshake::{Offer, Welcome};
use offload_sink::wire::stream::Frame;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::direct;
use super::transport::{Transport, quote};
use crate::link::Launch;
use crate::link::sigpipe::without_sigpipe;
use crate::{Error, ErrorKind, Result};

/// A stream whose sink has answered.
pub(super) struct Opened {
    pub(super) welcome: Welcome,
    pub(super) requests: OwnedFd,
    pub(super) replies: OwnedFd,
    pub(super) contact: Option<Contact>,
}

/// Sends `greeting`, in which the sink may be given a `key`, and waits for the answer. After an error, the
/// transport has been reaped.
pub(super) fn run(
    transport: &mut Transport,
    [requests, replies]: [OwnedFd; 2],
    (greeting, key): (Vec<u8>, Option<Key>),
    rebuild: Option<&str>,
    place: &str,
) -> Result<Opened> {
    let limit = Launch::time_limit()?;
    let deadline = Instant::now().checked_add(limit);
    let mut noise = Vec::new();
    let exchange = Exchange { transport, requests, replies, unsent: greeting, deadline };
    let error = match exchange.open(key, place, &mut noise) {
        Ok(opened) => return Ok(opened),
        Err(error) => error,
    };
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
    unsent: Vec<u8>,
    deadline: Option<Instant>,
}

impl Exchange<'_> {
    fn open(mut self, key: Option<Key>, place: &str, noise: &mut Vec<u8>) -> io::Result<Opened> {
        let contact = key.map_or(Ok(None), |key| self.go_direct(key, place, noise))?;
        let welcome = Welcome::read(&mut self, noise)?;
        Ok(Opened { welcome, requests: self.requests, replies: self.replies, contact })
    }

    fn go_direct(
        &mut self,
        key: Key,
        place: &str,
        noise: &mut Vec<u8>,
    ) -> io::Result<Option<Contact>> {
        let (offer, start) = (Offer::read(self, noise)?, Instant::now());
        let connected = direct::connect(key, offer, place);
        // A blocked port is not the sink's silence.
        self.deadline = self.deadline.and_then(|deadline| deadline.checked_add(start.elapsed()));
        let Some((contact, socket)) = connected else {
            self.unsent.extend(Frame::Beat.header(0));
            return Ok(None);
        };
        let requests = mem::replace(&mut self.requests, private_copy(&socket)?);
        let replies = mem::replace(&mut self.replies, private_copy(&socket)?);
        self.transport.bypass(socket, requests, replies);
        Ok(Some(contact))
    }
}

impl Read for Exchange<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut is_late = false;
        loop {
            if !self.unsent.is_empty() {
                match without_sigpipe(|| Ok(rustix::io::write(&self.requests, &self.unsent)?)) {
                    Ok(count) => drop(self.unsent.drain(..count)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    // What the program says as it ends explains more than a broken pipe.
                    Err(_) => self.unsent.clear(),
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
