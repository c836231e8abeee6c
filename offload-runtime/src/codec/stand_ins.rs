//! What a function gets in a sink, in the place of a callback, an iterator or a reader.
//! [`hosts`](super::hosts) has their other ends.

use std::io::{self, Read, Seek, SeekFrom, Write};

use offload_sink::channel::{Answer, Arrived, Body, Letter, Subscription};
use offload_sink::wire::message::{Failure, Part, Status};

use super::encoding::{Choice, Returned};
use super::hosts::{IoResult, MOST_AT_ONCE, Operation};
use super::number::Number;
use super::prepared::{Prepared, unpack};
use super::request::Request;
use super::response::Response;
use super::write_back::WriteBack;
use crate::schedule::call::Outcome;
use crate::sink_side::reverse::into_reply;
use crate::sink_side::stand_in::{Presence, Remote};
use crate::{Error, Result};

impl Request<'_> {
    /// Takes the stand-in that is the parameter at `index`.
    pub fn stand_in(&mut self, index: u32, reads_ahead: bool) -> Result<Presence, Failure> {
        Presence::new(index, reads_ahead, self.objects)
    }
}

#[inline]
fn decode<T>(
    answer: Result<Arrived<Answer>, Failure>,
    decode: impl FnOnce(&Outcome) -> Result<T>,
) -> Result<T, Failure> {
    let mut outcome = Outcome::default();
    *outcome.reply = into_reply(answer?)?;
    decode(&outcome).map_err(|error| error.context("cannot receive the source's answer").into())
}

impl Remote {
    /// Runs a callback.
    #[inline]
    pub fn call<R, W: WriteBack>(&self, mut call: Prepared<'_, R, W>) -> R {
        let answer =
            call.arguments.failure.take().map_or(Ok(()), |it| Err(it.into())).and_then(|()| {
                let mut returning = Vec::new();
                call.write_back.lend(&mut returning);
                let body = Body { returning: &returning, ..Body::of(&call.arguments.message) };
                self.ask(Letter::Ask, body, &mut [])
            });
        let mut unpack = |outcome: &Outcome| (call.unpack)(outcome, &mut call.write_back);
        // Only `()` and its like come of an empty answer.
        decode(answer, &mut unpack)
            .unwrap_or_else(|failure| self.fail(failure, || unpack(&Outcome::default()).ok()))
    }

    /// The stand-in for an iterator whose items travel by `C`.
    pub fn iterator<C: Returned>(
        self,
        _: Choice<C>,
        reads_ahead: bool,
    ) -> Result<RemoteIterator<C::Target>, Failure> {
        let subscription = reads_ahead.then(Subscription::new).transpose()?;
        let receive = |from: &mut Response<'_>| {
            bool::take(&mut from.misc)?.then(|| C::receive(from)).transpose()
        };
        Ok(RemoteIterator { remote: self, subscription, had: 0, has_ended: false, receive })
    }

    /// The stand-in for a reader, a writer or a seeker.
    pub fn io(self) -> RemoteIo {
        RemoteIo(self)
    }
}

/// Stands for an iterator.
pub struct RemoteIterator<T> {
    remote: Remote,
    /// Set if the source reads ahead.
    subscription: Option<Subscription>,
    had: u64,
    has_ended: bool,
    receive: fn(&mut Response<'_>) -> Result<Option<T>>,
}

impl<T> Iterator for RemoteIterator<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let answer = match &self.subscription {
            Some(_) if self.has_ended => return None,
            Some(subscription) => self.remote.next(subscription, self.had),
            None => self.remote.ask(Letter::Ask, Body::default(), &mut []),
        };
        let item = decode(answer, |outcome| unpack(outcome, &mut (), self.receive));
        (self.had, self.has_ended) = (self.had + 1, !matches!(item, Ok(Some(_))));
        item.unwrap_or_else(|failure| self.remote.fail(failure, || Some(None)))
    }
}

/// Stands for any of `Read`, `Write` and `Seek`.
pub struct RemoteIo(Remote);

impl RemoteIo {
    /// Has the source do `operation`. What it reads goes to `into`.
    fn ask(&self, operation: Operation, parts: &[Part<'_>], into: &mut [u8]) -> io::Result<u64> {
        let misc = operation.encode();
        let mut answer = self.0.ask(Letter::Ask, Body { parts, ..Body::misc(&misc) }, into);
        // If another thread read the answer, it could not put the bytes in their place.
        if let Some(bytes) = answer.as_mut().ok().and_then(|answer| answer.parts.pop()) {
            into.get_mut(..bytes.len()).into_iter().for_each(|into| into.copy_from_slice(&bytes));
        }
        decode(answer, |outcome| unpack(outcome, &mut (), IoResult::receive)).unwrap_or_else(
            |failure| {
                let error = Error::from_failure(&failure);
                if failure.status == Status::Panicked {
                    self.0.fail(failure, || Some(()));
                }
                Err(error.into())
            },
        )
    }
}

impl Read for RemoteIo {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = into.len().min(MOST_AT_ONCE);
        self.ask(Operation::Read(len), &[], into).map(|count| count as usize)
    }
}

impl Write for RemoteIo {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = Part::Borrowed(&bytes[..bytes.len().min(MOST_AT_ONCE)]);
        self.ask(Operation::Write, &[part], &mut []).map(|count| count as usize)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.ask(Operation::Flush, &[], &mut []).map(drop)
    }
}

impl Seek for RemoteIo {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.ask(Operation::Seek(to), &[], &mut [])
    }
}
