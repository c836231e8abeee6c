//! How a message lies on the channel.
//!
//! Each is a header of four little-endian words, a word for each part's length, the misc data, and the parts.
//! The header holds the id that pairs an answer with its request, the length of the misc data, an argument,
//! and four numbers of 16 bits: the kind, and how many parts, returning parts and descriptors there are.

use std::io::{self, BufRead, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::allowance::{Allowance, Charge};
use super::head::{Head, Request};
use crate::wire::channel::{Inbound, Outlet, Sender};
use crate::wire::message::{Message, Part, descriptors};
use crate::wire::scratch::Scratch;
use crate::wire::stream::{malformed, skip};

/// A length is believed only this far ahead of the bytes that have come, or as far again as those.
const FIRST_RESERVATION: u64 = 64 << 10;

const WORD: usize = size_of::<u64>();
/// What a part costs its reader beside its bytes.
const PART_OVERHEAD: usize = 32;

const HEADER: usize = 4 * WORD;

/// What an item counts for at least against an iterator's window, so that this bounds their number too.
const LEAST_WEIGHT: u64 = 256;
/// What each of its descriptors adds, as a process may have few of those.
const DESCRIPTOR_WEIGHT: u64 = 512 << 10;

#[inline]
fn weight(bytes: usize, descriptors: usize) -> u64 {
    (bytes as u64).max(LEAST_WEIGHT) + descriptors as u64 * DESCRIPTOR_WEIGHT
}

/// What is to be sent.
#[derive(Clone, Copy, Default)]
pub struct Body<'a> {
    /// The encoded values.
    pub misc: &'a [u8],
    /// What follows them in the misc data.
    pub trailer: &'a [u8],
    /// The parts that come first: in an answer, those that its request had lent.
    pub returned: &'a [&'a [u8]],
    /// The message's own parts.
    pub parts: &'a [Part<'a>],
    /// The parts that are to come back.
    pub returning: &'a [&'a [u8]],
}

impl<'a> Body<'a> {
    /// The body of `message`.
    #[inline]
    pub fn of(message: &'a Message<'a>) -> Self {
        Self { misc: &message.misc, parts: &message.parts, ..Self::default() }
    }

    /// One of misc data alone.
    #[inline]
    pub fn misc(misc: &'a [u8]) -> Self {
        Self { misc, ..Self::default() }
    }

    /// What it counts for as an item.
    #[inline]
    pub fn weight(&self) -> u64 {
        match self.count() {
            0 => weight(self.misc.len(), 0),
            _ => weight(
                self.misc.len() + self.part_bytes() + PART_OVERHEAD * self.count(),
                descriptors(self.parts).len(),
            ),
        }
    }

    /// Sends it as one message. Unless the channel has ended, an error means that nothing was sent.
    #[inline]
    pub fn send(&self, to: &Sender, head: (u64, impl Head)) -> io::Result<()> {
        to.send(|to| self.write(to, head))
    }

    /// Likewise, but returns false unless it can go without a wait, and leave `spare` bytes of credit.
    pub fn try_send(&self, to: &Sender, head: (u64, impl Head), spare: usize) -> io::Result<bool> {
        let table = HEADER + self.count() * WORD;
        let size = table + self.misc.len() + self.trailer.len() + self.part_bytes();
        to.try_send(size + spare, |to| self.write(to, head))
    }

    #[inline]
    fn count(&self) -> usize {
        self.returned.len() + self.parts.len() + self.returning.len()
    }

    fn all_parts(&self) -> impl Iterator<Item = &[u8]> {
        let own = self.parts.iter().map(Part::bytes);
        self.returned.iter().copied().chain(own).chain(self.returning.iter().copied())
    }

    fn part_bytes(&self) -> usize {
        self.all_parts().map(<[u8]>::len).sum()
    }

    #[inline]
    fn write(&self, to: &mut dyn Outlet, (id, head): (u64, impl Head)) -> io::Result<()> {
        let (kind, argument) = head.to_words();
        let header = [id, (self.misc.len() + self.trailer.len()) as u64, argument, kind.into()];
        if self.count() > 0 {
            return self.write_with_parts(to, header);
        }
        to.send_short(&header, self.misc, self.trailer)
    }

    #[inline(never)]
    fn write_with_parts(&self, to: &mut dyn Outlet, mut header: [u64; 4]) -> io::Result<()> {
        let too_many = |_| io::Error::other(format!("it has over {} arrays", u16::MAX));
        let (count, descriptors) =
            (u16::try_from(self.count()).map_err(too_many)?, descriptors(self.parts));
        if !descriptors.is_empty() {
            to.send_descriptors(&descriptors)?;
        }
        header[3] |= u64::from(count) << 16
            | (self.returning.len() as u64) << 32
            | (descriptors.len() as u64) << 48;
        to.write_all(header.map(u64::to_le_bytes).as_flattened())?;
        self.all_parts().try_for_each(|part| to.write_all(&(part.len() as u64).to_le_bytes()))?;
        let mut all = [self.misc, self.trailer].into_iter().chain(self.all_parts());
        all.try_for_each(|bytes| to.write_all(bytes))?;
        to.flush()
    }
}

/// The start of a message, whose body must be read next.
#[derive(Clone, Copy)]
pub struct Header<H> {
    /// The same in a request and its answer.
    pub id: u64,
    /// What it is.
    pub head: H,
    misc_len: u64,
    parts: u16,
    one_way: u16,
    descriptors: u16,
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
    /// The open files that came with it.
    pub descriptors: Vec<Option<OwnedFd>>,
    /// False if there was no room for some of it.
    pub is_whole: bool,
    /// Its part of a confined sink's allowance.
    pub charge: Option<Charge>,
}

impl<H> Arrived<H> {
    /// What it counts for as an item.
    pub fn weight(&self) -> u64 {
        weight(self.size(), self.descriptors.len())
    }

    fn size(&self) -> usize {
        self.parts.iter().fold(self.misc.len(), |size, part| size + part.len() + PART_OVERHEAD)
    }
}

impl Header<Request> {
    /// Reads the rest of a confined sink's message, or skips it if there is no room. A request that gets
    /// no [charge](Arrived::charge) must be answered before another is read.
    pub fn read_within(
        self,
        from: &mut Inbound,
        allowance: &Arc<Allowance>,
    ) -> io::Result<Arrived<Request>> {
        let wants_answer = self.head.wants_answer();
        let room = if wants_answer { allowance.room() } else { Some(allowance.limit) };
        let mut message = self.empty();
        self.read_long(from, (&mut [], room.unwrap_or(0)), &mut message)?;
        if wants_answer && room.is_some() && message.is_whole {
            message.charge = allowance.charge(message.size() as u64, message.descriptors.len());
        }
        Ok(message)
    }
}

impl<H: Head> Header<H> {
    /// Waits for the next message.
    #[inline]
    pub fn read(from: &mut Inbound) -> io::Result<Self> {
        let [id, misc_len, argument, counts] = read_words(from)?;
        let [kind, parts, returning, descriptors] = [0, 16, 32, 48].map(|at| (counts >> at) as u16);
        match (H::from_words(kind, argument), parts.checked_sub(returning)) {
            (Some(head), Some(one_way)) if descriptors <= parts => {
                Ok(Self { id, head, misc_len, parts, one_way, descriptors })
            }
            _ => Err(malformed("a message on the channel has no valid header")),
        }
    }

    /// If the body is only misc data that has come already, appends it to `into`.
    #[inline]
    fn append_short(&self, from: &mut Inbound, into: &mut Vec<u8>) -> Option<()> {
        let misc = from.buffer().get(..usize::try_from(self.misc_len).ok()?)?;
        let len = (self.parts == 0).then_some(misc.len())?;
        into.extend_from_slice(misc);
        from.consume(len);
        Some(())
    }

    /// Reads the rest. Memory is taken only as its bytes arrive. A lone part that fits goes to `landing`,
    /// and not to the message.
    #[inline]
    pub fn read_body(self, from: &mut Inbound, landing: &mut [u8]) -> io::Result<Arrived<H>> {
        let mut message = self.empty();
        if self.append_short(from, &mut message.misc).is_none() {
            self.read_long(from, (landing, u64::MAX), &mut message)?;
        }
        Ok(message)
    }

    #[inline]
    fn empty(self) -> Arrived<H> {
        let (Self { id, head, .. }, (misc, parts, descriptors, charge)) =
            (self, Default::default());
        Arrived {
            id,
            head,
            misc,
            parts,
            one_way: self.one_way.into(),
            descriptors,
            is_whole: true,
            charge,
        }
    }

    /// It skips a message that has more bytes than there is `room` for.
    #[inline(never)]
    fn read_long(
        self,
        from: &mut Inbound,
        (landing, room): (&mut [u8], u64),
        into: &mut Arrived<H>,
    ) -> io::Result<()> {
        let mut lengths = Vec::new();
        for _ in 0..self.parts {
            lengths.extend(read_words::<1>(from)?);
        }
        let len = lengths.iter().fold(self.misc_len, |sum, &len| sum.saturating_add(len));
        if len.saturating_add((PART_OVERHEAD * lengths.len()) as u64) > room {
            (into.is_whole, into.one_way) = (false, 0);
            skip(from, len)?;
            drop((self.descriptors > 0).then(|| from.get_mut().take_descriptors()));
            return Ok(());
        }
        into.is_whole = read_bytes(from, self.misc_len, &mut into.misc)?;
        if let [len] = lengths[..]
            && (1..=landing.len() as u64).contains(&len)
        {
            return from.read_exact(&mut landing[..len as usize]);
        }
        for len in lengths {
            into.is_whole &= read_bytes(from, len, into.parts.push_mut(Vec::new()))?;
        }
        if self.descriptors > 0 {
            let descriptors = from.get_mut().take_descriptors();
            into.is_whole &= descriptors.is_ok();
            into.descriptors = descriptors.into_iter().flatten().map(Some).collect();
        }
        Ok(())
    }
}

/// Moves the messages that come next to `into`, headers and all, while they have this `head`, are only misc
/// data, and have come already. Returns their weight as items.
#[inline]
pub fn take_run(from: &mut Inbound, head: impl Head, into: &mut Vec<u8>) -> u64 {
    let ((kind, argument), mut rest, mut total) = (head.to_words(), from.buffer(), 0);
    while let Some(header) = rest.first_chunk::<HEADER>()
        && header.as_chunks().0[2..] == [argument, kind.into()].map(u64::to_le_bytes)
        && let Some((misc, later)) = split_run(rest)
    {
        (rest, total) = (later, total + weight(misc.len(), 0));
    }
    let len = from.buffer().len() - rest.len();
    into.extend_from_slice(&from.buffer()[..len]);
    from.consume(len);
    total
}

/// The misc data of the first message of such a run, and the messages after it.
#[inline]
pub fn split_run(run: &[u8]) -> Option<(&[u8], &[u8])> {
    let (header, rest) = run.split_first_chunk::<HEADER>()?;
    rest.split_at_checked(u64::from_le_bytes(header.as_chunks().0[1]).try_into().ok()?)
}

#[inline]
fn read_words<const N: usize>(from: &mut Inbound) -> io::Result<[u64; N]> {
    let mut words = [[0; WORD]; N];
    from.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}

/// Returns false if there was no memory for them, and they were skipped.
fn read_bytes(from: &mut Inbound, len: u64, into: &mut Vec<u8>) -> io::Result<bool> {
    while let got = into.len()
        && let left @ 1.. = len - got as u64
    {
        let next = left.min(FIRST_RESERVATION.max(got as u64)) as usize;
        if into.try_reserve_exact(next).is_err() {
            *into = Vec::new();
            return skip(from, left).map(|()| false);
        }
        into.resize(got + next, 0);
        from.read_exact(&mut into[got..])?;
    }
    Ok(true)
}
