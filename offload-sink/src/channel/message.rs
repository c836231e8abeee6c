//! The messages on a channel.
//!
//! Each is a header of four little-endian words, a word for each part's length, the misc data, and the parts.
//! The header holds the id that pairs an answer with its request, the length of the misc data, an argument,
//! and the kind, the number of parts and the number of returning parts among those (16 bits each).

use std::io::{self, Read};

use crate::wire::channel::Sender;
use crate::wire::message::Status;
use crate::wire::scratch::Scratch;
use crate::wire::stream::{malformed, skip};

/// A length is believed only this far ahead of the bytes that have come, or as far again as those.
const FIRST_RESERVATION: u64 = 64 << 10;

/// What a message is.
pub trait Head: Sized {
    /// Its kind and its argument.
    fn to_words(self) -> (u16, u64);

    /// The inverse of [`to_words`](Self::to_words).
    fn from_words(kind: u16, argument: u64) -> Option<Self>;
}

/// What a sink asks of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Run the function that has this index in the sink.
    Call(u32),
    /// The sink now has a handle on this object, which one of its running calls brought.
    Keep(u64),
    /// It has dropped such a handle.
    Release(u64),
    /// Fire this user event.
    Signal(u64),
    /// Give the `tracing` event in the misc data to the subscriber.
    Event,
}

impl Head for Request {
    #[inline]
    fn to_words(self) -> (u16, u64) {
        match self {
            Self::Call(function) => (1, function.into()),
            Self::Keep(id) => (2, id),
            Self::Release(id) => (3, id),
            Self::Signal(id) => (4, id),
            Self::Event => (16, 0),
        }
    }

    #[inline]
    fn from_words(kind: u16, argument: u64) -> Option<Self> {
        Some(match kind {
            1 => Self::Call(argument.try_into().ok()?),
            2 => Self::Keep(argument),
            3 => Self::Release(argument),
            4 => Self::Signal(argument),
            16 => Self::Event,
            _ => return None,
        })
    }
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer(pub Status);

impl Head for Answer {
    #[inline]
    fn to_words(self) -> (u16, u64) {
        (5, self.0 as u64)
    }

    #[inline]
    fn from_words(kind: u16, argument: u64) -> Option<Self> {
        Status::from_code(argument.try_into().ok().filter(|_| kind == 5)?).map(Self)
    }
}

/// A message that has been read.
pub struct Arrived<H> {
    /// The same in a request and its answer.
    pub id: u64,
    /// What it is.
    pub head: H,
    /// The encoded values.
    pub misc: Scratch,
    /// The arrays beside them.
    pub parts: Vec<Vec<u8>>,
    /// How many of those come before the returning ones.
    pub one_way: usize,
    /// False if there was no memory for some of it.
    pub is_whole: bool,
}

/// Sends one message.
#[inline]
pub fn write(
    to: &Sender,
    (id, head): (u64, impl Head),
    misc: &[u8],
    parts: &[&[u8]],
    returning: &[&[u8]],
) -> io::Result<()> {
    let (kind, argument) = head.to_words();
    let count = u16::try_from(parts.len() + returning.len()).map_err(io::Error::other)?;
    let counts = u64::from(kind) | u64::from(count) << 16 | (returning.len() as u64) << 32;
    let header = [id, misc.len() as u64, argument, counts].map(u64::to_le_bytes);
    let all_parts = || parts.iter().chain(returning);
    to.send(|to| {
        to.write_all(header.as_flattened())?;
        all_parts().try_for_each(|part| to.write_all(&(part.len() as u64).to_le_bytes()))?;
        [misc].iter().chain(all_parts()).try_for_each(|bytes| to.write_all(bytes))
    })
}

/// Waits for one message. Memory is taken only as its bytes arrive.
#[inline]
pub fn read<H: Head>(from: &mut dyn Read) -> io::Result<Arrived<H>> {
    let [id, misc_len, argument, counts] = read_words(from)?;
    let (count, returning) = (usize::from((counts >> 16) as u16), counts >> 32);
    let head = H::from_words(counts as u16, argument);
    let (Some(head), Some(one_way)) = (head, count.checked_sub(returning as usize)) else {
        return Err(malformed("a message on the channel has no valid header"));
    };
    let mut lengths = Vec::new();
    for _ in 0..count {
        lengths.extend(read_words::<1>(from)?);
    }
    let (mut misc, mut parts) = (Scratch::default(), Vec::new());
    let mut is_whole = read_bytes(from, misc_len, &mut misc)?;
    for len in lengths {
        is_whole &= read_bytes(from, len, parts.push_mut(Vec::new()))?;
    }
    Ok(Arrived { id, head, misc, parts, one_way, is_whole })
}

#[inline]
fn read_words<const N: usize>(from: &mut dyn Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    from.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}

/// Returns false if there was no memory for them, and they were skipped.
#[inline]
fn read_bytes(mut from: &mut dyn Read, len: u64, into: &mut Vec<u8>) -> io::Result<bool> {
    while let got = into.len()
        && let left @ 1.. = len - got as u64
    {
        let next = left.min(FIRST_RESERVATION.max(got as u64)) as usize;
        if into.try_reserve_exact(next).is_err() {
            *into = Vec::new();
            return skip(&mut from, left).map(|()| false);
        }
        into.resize(got + next, 0);
        from.read_exact(&mut into[got..])?;
    }
    Ok(true)
}
