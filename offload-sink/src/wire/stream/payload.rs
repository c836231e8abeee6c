//! The body of a call or a reply.

use std::io::{self, IoSlice, Read};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::frame::{END_MARK, Frame, Header, malformed, read_end_mark, skip};
use super::memory::{Allocator, Block};
use crate::wire::message::PART_ALIGN;
use crate::wire::object::ObjectName;

/// How much more memory a reader takes for an entry of the table than its bytes on the stream.
const TABLE_GROWTH: u64 = 16;

/// Up to so many bytes, that does not count.
const SHORT_TABLE: u64 = 4 << 10;

/// A buffer, as a frame names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferName {
    /// No other live buffer has it.
    pub id: u64,
    /// The whole buffer's size in bytes.
    pub len: u64,
}

/// A call or a reply that is ready to be written, from where its bytes lie.
pub struct Outgoing<'a> {
    head: Vec<u8>,
    rest: Vec<&'a [u8]>,
}

impl<'a> Outgoing<'a> {
    /// `frame` counts these parts and objects.
    pub fn new(
        frame: Frame,
        misc: &'a [u8],
        parts: impl Iterator<Item = &'a [u8]>,
        objects: &[ObjectName],
    ) -> Self {
        let mut rest = Vec::with_capacity(4);
        rest.push(misc);
        rest.extend(parts);
        let lengths = rest[1..].iter().map(|part| part.len() as u64);
        let names = objects.iter().flat_map(|object| object.to_words());
        let mut head = vec![0; Header::SIZE];
        head.extend(lengths.chain(names).flat_map(u64::to_le_bytes));
        let table = (head.len() - Header::SIZE) as u64;
        let len = table + rest.iter().map(|bytes| bytes.len() as u64).sum::<u64>();
        head[..Header::SIZE].copy_from_slice(&frame.header(len));
        if len != 0 {
            rest.push(&END_MARK);
        }
        Self { head, rest }
    }

    /// The whole frame.
    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        [&self.head[..]].into_iter().chain(self.rest.iter().copied()).map(IoSlice::new).collect()
    }
}

/// A call or a reply that has arrived.
pub struct Payload {
    /// The encoded values.
    pub misc: Vec<u8>,
    /// The arrays beside them.
    pub parts: Parts,
    /// The objects that it names.
    pub objects: Vec<ObjectName>,
}

/// The parts of a message, each aligned to [`PART_ALIGN`].
pub struct Parts {
    block: Block,
    ranges: Vec<Range<usize>>,
}

impl Parts {
    /// The part at `index`.
    pub fn get(&self, index: usize) -> &[u8] {
        &self.block.bytes()[self.ranges[index].clone()]
    }

    /// Every part, in order.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let (mut rest, mut passed) = (self.block.bytes_mut(), 0);
        self.ranges.iter().map(move |range| {
            let (part, after) =
                mem::take(&mut rest)[range.start - passed..].split_at_mut(range.len());
            (rest, passed) = (after, range.end);
            part
        })
    }

    fn allocate(lengths: &[u64], allocator: &Arc<Allocator>) -> Option<Self> {
        let (mut ranges, mut end) = (Vec::with_capacity(lengths.len()), 0usize);
        for &len in lengths {
            let start = end.checked_next_multiple_of(PART_ALIGN)?;
            end = start.checked_add(len.try_into().ok()?)?;
            ranges.push(start..end);
        }
        let block = if ranges.is_empty() { Block::Empty } else { allocator.block(end as u64)? };
        Some(Self { block, ranges })
    }
}

impl Payload {
    /// Reads a body of `len` bytes with this many parts and objects.
    ///
    /// One that there is no memory for is skipped, and gives `None`. Memory is touched only as bytes
    /// arrive.
    pub fn read(
        from: &mut impl Read,
        len: u64,
        parts: u32,
        objects: u32,
        allocator: &Arc<Allocator>,
    ) -> io::Result<Option<Self>> {
        let too_long = || malformed("a frame's parts are longer than the frame");
        let table = 8 * (u64::from(parts) + ObjectName::WORDS as u64 * u64::from(objects));
        let content = len.checked_sub(table).ok_or_else(too_long)?;
        if !allocator.allows(if table > SHORT_TABLE { table * TABLE_GROWTH } else { table }) {
            return skip(from, len).and_then(|()| read_end_mark(from, len)).map(|()| None);
        }
        let lengths = (0..parts).map(|_| read_u64(from)).collect::<io::Result<Vec<_>>>()?;
        let objects = (0..objects).map(|_| {
            let name = ObjectName::from_words([read_u64(from)?, read_u64(from)?]);
            name.ok_or_else(|| malformed("a frame names an object of no known kind"))
        });
        let objects = objects.collect::<io::Result<_>>()?;
        let misc_len = lengths.iter().try_fold(content, |left, &part| left.checked_sub(part));
        let misc_len = misc_len.ok_or_else(too_long)?;

        let room = || {
            let mut misc = Vec::new();
            allocator.allows(content).then_some(())?;
            misc.try_reserve_exact(misc_len.try_into().ok()?).ok()?;
            Some(Self { misc, parts: Parts::allocate(&lengths, allocator)?, objects })
        };
        let mut payload = room();
        match &mut payload {
            Some(Self { misc, parts, .. }) => {
                // If this falls short, the stream has ended, and reading the end mark says so.
                from.take(misc_len).read_to_end(misc)?;
                parts.iter_mut().try_for_each(|part| from.read_exact(part))?;
            }
            None => skip(from, content)?,
        }
        read_end_mark(from, len)?;
        Ok(payload)
    }
}

fn read_u64(from: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    from.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::message::Status;

    fn reply(parts: u32) -> Frame {
        Frame::Reply { lane: 1, status: Status::Done, parts, objects: 0, after_output: 0 }
    }

    fn encode(misc: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let frame = reply(parts.len() as u32);
        let outgoing = Outgoing::new(frame, misc, parts.iter().copied(), &[]);
        outgoing.slices().iter().flat_map(|slice| slice.iter().copied()).collect()
    }

    fn decode(mut bytes: &[u8], parts: u32, limit: Option<u64>) -> Option<Payload> {
        let len = Header::read(&mut bytes).unwrap().len;
        let payload = Payload::read(&mut bytes, len, parts, 0, &Arc::new(Allocator::new(limit)));
        assert_eq!(bytes, []);
        payload.unwrap()
    }

    /// How many replies these bytes are.
    fn count_replies(mut bytes: &[u8]) -> io::Result<usize> {
        let (allocator, mut count) = (Arc::new(Allocator::new(Some(bytes.len() as u64))), 0);
        while !bytes.is_empty() {
            let Header { frame: Frame::Reply { parts, .. }, len } = Header::read(&mut bytes)?
            else {
                panic!("not a reply");
            };
            Payload::read(&mut bytes, len, parts, 0, &allocator)?;
            count += 1;
        }
        Ok(count)
    }

    #[test]
    fn parts_arrive_equal_and_aligned() {
        for len in [0, 1, 63, 64, 65, (128 << 10) - 65, 128 << 10] {
            let varied: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
            let parts: [&[u8]; 3] = [b"a", &varied, b""];
            let payload = decode(&encode(b"misc", &parts), 3, None).unwrap();
            assert_eq!(payload.misc, b"misc");
            for (index, part) in parts.into_iter().enumerate() {
                assert_eq!(payload.parts.get(index), part);
                assert_eq!(payload.parts.get(index).as_ptr().addr() % PART_ALIGN, 0);
            }
        }
    }

    #[test]
    fn a_body_over_the_limit_is_skipped_whole() {
        assert!(decode(&encode(b"misc", &[&[7; 100]]), 1, Some(103)).is_none());
        assert!(decode(&encode(b"misc", &[&[7; 100]]), 1, Some(104)).is_some());
    }

    #[test]
    fn a_frame_that_gained_or_lost_a_byte_is_refused() {
        let whole = encode(b"misc", &[b"part", b"more"]);
        assert_eq!(count_replies(&whole).unwrap(), 1);
        for at in 1..whole.len() {
            let (before, after) = whole.split_at(at);
            assert!(count_replies(before).is_err());
            assert!(count_replies(&[before, b"\r", after].concat()).is_err());
            assert!(count_replies(&[before, &after[1..], &whole].concat()).is_err());
        }
    }

    #[test]
    fn lengths_that_no_bytes_back_are_refused() {
        for (parts, len) in [(0, u64::MAX), (u32::MAX, u64::MAX), (u32::MAX, 8), (1, 1 << 40)] {
            assert!(count_replies(&[&reply(parts).header(len)[..], &[0xff; 64]].concat()).is_err());
        }
    }
}
