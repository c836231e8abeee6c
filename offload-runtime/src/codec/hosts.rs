//! The source's ends of [stand-ins](super::stand_ins): the user's callbacks, iterators and readers, with the
//! encodings of what they take and give.

use std::io::{self, Read, Seek, SeekFrom, Write};

use offload_sink::function::Incoming;
use offload_sink::wire::message::{Failure, Message};

use super::encoding::{Choice, Returned};
use super::fallible::{Either, IoError};
use super::malformed;
use super::number::Number;
use super::plain::Direct;
use super::request::{Answer, Request, Room};
use crate::schedule::hosting::{Host, Hosts};
use crate::{Error, Result};

/// The most bytes that one read or write moves. Either may move fewer than it was asked to anyway.
pub(super) const MOST_AT_ONCE: usize = 8 << 20;

/// A host, and the position of its parameter.
pub struct Hosted<H>(u32, Option<H>);

/// The host of the parameter at `index`.
pub fn hosted<H: Host>(index: u32, host: H) -> Hosted<H> {
    Hosted(index, Some(host))
}

impl<H: Host> Hosts for Hosted<H> {
    #[inline]
    fn get(&mut self, index: u32) -> Option<&mut dyn Host> {
        Some(self.1.as_mut().filter(|_| index == self.0)?)
    }

    fn close(&mut self, index: u32) {
        self.1.take_if(|_| index == self.0);
    }
}

impl<A: Hosts, B: Hosts> Hosts for (A, B) {
    #[inline]
    fn get(&mut self, index: u32) -> Option<&mut dyn Host> {
        self.0.get(index).or_else(|| self.1.get(index))
    }

    fn close(&mut self, index: u32) {
        self.0.close(index);
        self.1.close(index);
    }
}

impl<H: Hosts> Hosts for &mut H {
    #[inline]
    fn get(&mut self, index: u32) -> Option<&mut dyn Host> {
        H::get(self, index)
    }

    fn close(&mut self, index: u32) {
        H::close(self, index);
    }
}

impl Hosts for () {
    #[inline]
    fn get(&mut self, _: u32) -> Option<&mut dyn Host> {
        None
    }

    fn close(&mut self, _: u32) {}
}

/// The host of a callback.
pub struct Callback<F, S>(F, S);

/// `serve` is to `callback` what a run function is to a body.
pub fn callback<F, S>(callback: F, serve: S) -> Callback<F, S>
where
    S: Fn(&mut F, Incoming<'_>, &mut Message<'static>) -> Result<(), Failure>,
{
    Callback(callback, serve)
}

/// Takes an `FnOnce`. Only a faulty sink asks for one twice.
pub fn once<F>(callback: &mut Option<F>) -> Result<F, Failure> {
    callback.take().ok_or_else(|| malformed().into())
}

impl<F, S> Host for Callback<F, S>
where
    S: Fn(&mut F, Incoming<'_>, &mut Message<'static>) -> Result<(), Failure>,
{
    #[inline]
    fn answer(
        &mut self,
        request: Incoming<'_>,
        reply: &mut Message<'static>,
    ) -> Result<&[u8], Failure> {
        (self.1)(&mut self.0, request, reply).map(|()| &[][..])
    }
}

/// Writes an answer that `encode` makes.
fn answer(
    request: Incoming<'_>,
    reply: &mut Message<'static>,
    encode: impl FnOnce(&mut Answer<'_>) -> Result<()>,
) -> Result<(), Failure> {
    Ok(encode(&mut Request::new(request, &Room::default()).finish(reply)?)?)
}

/// The host of an iterator.
pub struct Input<I: IntoIterator> {
    /// Turning it into an iterator runs the user's code, so that too waits for the first request.
    unstarted: Option<I>,
    iterator: Option<I::IntoIter>,
    send: fn(I::Item, &mut Answer<'_>) -> Result<()>,
}

/// For one whose items travel by `C`.
pub fn input<I: IntoIterator, C: Returned<Target = I::Item>>(
    iterator: I,
    _: Choice<C>,
) -> Input<I> {
    Input { unstarted: Some(iterator), iterator: None, send: C::send }
}

impl<I: IntoIterator> Host for Input<I> {
    fn answer(
        &mut self,
        request: Incoming<'_>,
        reply: &mut Message<'static>,
    ) -> Result<&[u8], Failure> {
        if let Some(unstarted) = self.unstarted.take() {
            self.iterator = Some(unstarted.into_iter());
        }
        let item = self.iterator.as_mut().and_then(Iterator::next);
        let encode = |to: &mut Answer<'_>| {
            item.is_some().put(&mut to.message.misc);
            item.map_or(Ok(()), |item| (self.send)(item, to))
                .map_err(|error: Error| error.context("cannot send an item"))
        };
        answer(request, reply, encode).map(|()| &[][..])
    }
}

/// What a stand-in asks of a reader, a writer or a seeker.
#[derive(Clone, Copy)]
pub(super) enum Operation {
    Read(usize),
    /// The bytes are the request's only part.
    Write,
    Flush,
    Seek(SeekFrom),
}

/// The encoding of its result.
pub(super) type IoResult = Either<Direct<u64>, IoError>;

impl Operation {
    pub(super) fn encode(self) -> [u8; 9] {
        let (code, number) = match self {
            Self::Read(len) => (0, len as u64),
            Self::Write => (1, 0),
            Self::Flush => (2, 0),
            Self::Seek(SeekFrom::Start(at)) => (3, at),
            Self::Seek(SeekFrom::End(by)) => (4, by as u64),
            Self::Seek(SeekFrom::Current(by)) => (5, by as u64),
        };
        let mut bytes = [code; 9];
        bytes[1..].copy_from_slice(&number.to_le_bytes());
        bytes
    }

    fn take(input: &mut &[u8]) -> Result<Self> {
        Ok(match (u8::take(input)?, u64::take(input)?) {
            (0, len) if len <= MOST_AT_ONCE as u64 => Self::Read(len as usize),
            (1, _) => Self::Write,
            (2, _) => Self::Flush,
            (3, at) => Self::Seek(SeekFrom::Start(at)),
            (4, by) => Self::Seek(SeekFrom::End(by as i64)),
            (5, by) => Self::Seek(SeekFrom::Current(by as i64)),
            _ => return Err(malformed()),
        })
    }
}

/// The host of a reader, a writer or a seeker. It offers those of the three that it has been told to.
pub struct Io<T> {
    target: T,
    as_reader: Option<fn(&mut T) -> &mut dyn Read>,
    as_writer: Option<fn(&mut T) -> &mut dyn Write>,
    as_seeker: Option<fn(&mut T) -> &mut dyn Seek>,
    buffer: Vec<u8>,
}

/// One that offers nothing yet.
pub fn io<T>(target: T) -> Io<T> {
    Io { target, as_reader: None, as_writer: None, as_seeker: None, buffer: Vec::new() }
}

#[allow(missing_docs, reason = "each offers the trait that it is named after")]
impl<T> Io<T> {
    pub fn read(self) -> Self
    where
        T: Read,
    {
        Self { as_reader: Some(|target| target), ..self }
    }

    pub fn write(self) -> Self
    where
        T: Write,
    {
        Self { as_writer: Some(|target| target), ..self }
    }

    pub fn seek(self) -> Self
    where
        T: Seek,
    {
        Self { as_seeker: Some(|target| target), ..self }
    }
}

impl<T> Host for Io<T> {
    fn answer(
        &mut self,
        mut request: Incoming<'_>,
        reply: &mut Message<'static>,
    ) -> Result<&[u8], Failure> {
        let Self { target, as_reader, as_writer, as_seeker, buffer } = self;
        let (operation, mut bytes) = (Operation::take(&mut request.misc)?, &[][..]);
        let result = match (operation, as_reader, as_writer, as_seeker) {
            (Operation::Read(len), Some(reader), ..) => read(reader(target), len, buffer)
                .map(|read| bytes = read)
                .map(|()| bytes.len() as u64),
            (Operation::Write, _, Some(writer), _) => {
                let bytes = request.parts.first().ok_or_else(malformed)?;
                writer(target).write(bytes).map(|count| count as u64)
            }
            (Operation::Flush, _, Some(writer), _) => writer(target).flush().map(|()| 0),
            (Operation::Seek(to), .., Some(seeker)) => seeker(target).seek(to),
            _ => return Err(malformed().into()),
        };
        answer(request, reply, |to| IoResult::send(result, to)).map(|()| bytes)
    }
}

fn read<'a>(reader: &mut dyn Read, len: usize, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    if buffer.len() < len {
        *buffer = bytemuck::try_zeroed_vec(len).map_err(|()| io::ErrorKind::OutOfMemory)?;
    }
    let count = reader.read(&mut buffer[..len])?;
    Ok(&buffer[..len][..count])
}
