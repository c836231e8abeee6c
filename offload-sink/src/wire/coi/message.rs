//! Requests and replies, as they lie in a run function's misc data, return area and buffers.
//!
//! Misc data is a [`Head`], and the return area begins with an [`Answer`]. A [`Body`] follows either
//! if it fits. A request's body that does not is the run function's last buffer. A reply's stays in
//! the sink until [`Order::Fetch`] brings a buffer for it.

use std::ops::Range;

use crate::wire::message::{PART_ALIGN, Status};
use crate::wire::object::ObjectName;

/// The usual size of the return area. All of it travels, however little is used.
pub const RETURN_AREA: usize = 4096;

/// What the run function is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Answer the handshake.
    Greet,
    /// Nothing, which shows that the sink lives.
    Ping,
    /// Run this pipeline's later calls on a thread of the kind that the body describes.
    Open,
    /// Run a function.
    Call,
    /// Pass the body to the sink's end of the channel.
    Push,
    /// Wait a while for bytes from that end.
    Pull,
    /// Put the body of the last reply into the last buffer.
    Fetch,
    /// Fail unless the sink has room for one more pipeline's thread.
    Probe,
}

/// The start of the misc data.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// What to do.
    pub order: Order,
    /// The number of the lane.
    pub lane: u32,
    /// The number of the call on its lane. It skips those that COI refused.
    pub call: u64,
    /// The function's index in the sink.
    pub function: u32,
    /// Whether the call may have been withdrawn.
    pub cancellable: bool,
    /// Whether the body is in the last buffer. The returning parts then go back where they lie.
    pub in_buffer: bool,
}

impl Head {
    /// The most bytes that it takes.
    pub const LONGEST: usize = 32;

    /// A head with nothing but an order.
    pub fn of(order: Order) -> Self {
        Self { order, lane: 0, call: 0, function: 0, cancellable: false, in_buffer: false }
    }

    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        let Self { order, lane, call, function, cancellable, in_buffer } = *self;
        postcard::to_stdvec(&(order as u8, lane, call, function, cancellable, in_buffer))
            .expect("postcard encodes numbers")
    }

    /// The head of `misc`, and the rest.
    pub(crate) fn decode(misc: &[u8]) -> Option<(Self, &[u8])> {
        use Order::*;
        let ((order, lane, call, function, cancellable, in_buffer), rest) =
            postcard::take_from_bytes::<(u8, _, _, _, _, _)>(misc).ok()?;
        let order = *[Greet, Ping, Open, Call, Push, Pull, Fetch, Probe].get(usize::from(order))?;
        Some((Self { order, lane, call, function, cancellable, in_buffer }, rest))
    }
}

/// The start of the return area.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    /// How the call ended.
    pub status: Status,
    /// The length of the body, which must be fetched if the rest of the area is shorter.
    pub len: u64,
}

impl Answer {
    /// The bytes that it takes.
    pub(crate) const LEN: usize = 9;

    /// The bytes to send. The first is never zero.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [self.status as u8 + 1; Self::LEN];
        bytes[1..].copy_from_slice(&self.len.to_le_bytes());
        bytes
    }

    /// The answer in `area`, and the rest. An area of zeros has none.
    pub fn decode(area: &[u8]) -> Option<(Self, &[u8])> {
        let (&[code, len @ ..], rest) = area.split_first_chunk::<{ Self::LEN }>()?;
        let status = Status::from_code(code.checked_sub(1)?)?;
        Some((Self { status, len: u64::from_le_bytes(len) }, rest))
    }
}

/// An object: the words of its name, and its index among the run function's buffers if it is a `Buffer`
/// that is not empty.
type ObjectSlot = ([u64; ObjectName::WORDS], Option<u32>);

/// Where the pieces of a body lie. It is a table, the misc data, and then each part, aligned.
#[derive(Debug)]
pub struct Body {
    /// The encoded values.
    pub misc: Range<usize>,
    /// The parts that only travel one way.
    pub parts: Vec<Range<usize>>,
    /// The parts that go back.
    pub returning: Vec<Range<usize>>,
    /// The objects that it names.
    pub objects: Vec<ObjectSlot>,
    /// The length of it all.
    pub len: usize,
}

type Table = (usize, Vec<usize>, Vec<usize>, Vec<ObjectSlot>);

impl Body {
    /// Reads the table of `bytes`, and checks that the pieces lie inside.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (table, rest) = postcard::take_from_bytes(bytes).ok()?;
        Self::lay_out(bytes.len() - rest.len(), table).filter(|body| body.len <= bytes.len())
    }

    fn lay_out(table_len: usize, (misc, parts, returning, objects): Table) -> Option<Self> {
        let misc = table_len..table_len.checked_add(misc)?;
        let mut len = misc.end;
        let mut place = |part: usize| {
            let start = len.checked_next_multiple_of(PART_ALIGN)?;
            len = start.checked_add(part)?;
            Some(start..len)
        };
        let parts = parts.into_iter().map(&mut place).collect::<Option<_>>()?;
        let returning = returning.into_iter().map(&mut place).collect::<Option<_>>()?;
        Some(Self { misc, parts, returning, objects, len })
    }
}

/// A body that is ready to be written.
pub struct Packed<'a> {
    /// Where its pieces go.
    pub body: Body,
    table: Vec<u8>,
    contents: Vec<&'a [u8]>,
}

impl<'a> Packed<'a> {
    /// Lays a body out.
    pub fn new(
        misc: &'a [u8],
        parts: &[&'a [u8]],
        returning: &[&'a [u8]],
        objects: Vec<ObjectSlot>,
    ) -> Self {
        let lengths = |parts: &[&[u8]]| parts.iter().map(|part| part.len()).collect();
        let fields: Table = (misc.len(), lengths(parts), lengths(returning), objects);
        let table = postcard::to_stdvec(&fields).expect("postcard encodes numbers");
        let body = Body::lay_out(table.len(), fields).expect("the pieces are all in memory");
        Self { body, table, contents: [&[misc], parts, returning].concat() }
    }

    /// A body of misc data alone.
    pub fn of(misc: &'a [u8]) -> Self {
        Self::new(misc, &[], &[], Vec::new())
    }

    /// Each piece, and its offset.
    pub fn pieces(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let Body { misc, parts, returning, .. } = &self.body;
        let starts = [misc].into_iter().chain(parts).chain(returning).map(|range| range.start);
        [(0, &self.table[..])].into_iter().chain(starts.zip(self.contents.iter().copied()))
    }

    /// Writes it at the start of `bytes`, which must be long enough.
    pub fn write(&self, bytes: &mut [u8]) {
        self.pieces().for_each(|(at, piece)| bytes[at..][..piece.len()].copy_from_slice(piece));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_read_as_it_was_packed_and_refused_when_cut_short() {
        let packed = Packed::new(b"misc", &[b"", b"one"], &[b"two"], vec![([9, 1], Some(1))]);
        let mut bytes = vec![0; packed.body.len];
        packed.write(&mut bytes);
        let body = Body::read(&bytes).unwrap();
        let parts = [body.parts, body.returning].concat();
        assert!(parts.iter().all(|part| part.start % PART_ALIGN == 0));
        let pieces = [body.misc].into_iter().chain(parts).map(|range| &bytes[range]);
        assert!(pieces.eq([&b"misc"[..], b"", b"one", b"two"]));
        assert_eq!(body.objects, [([9, 1], Some(1))]);
        assert!((0..bytes.len()).all(|len| Body::read(&bytes[..len]).is_none()));
    }

    #[test]
    fn lengths_that_overflow_are_refused() {
        for table in [(usize::MAX, vec![]), (0, vec![usize::MAX - 64, 1])] {
            assert!(Body::read(&postcard::to_stdvec(&(table, 0, 0)).unwrap()).is_none());
        }
    }

    #[test]
    fn the_longest_head_fits_and_an_unwritten_area_has_no_answer() {
        let (lane, call, function) = (u32::MAX, u64::MAX, u32::MAX);
        let head = Head { lane, call, function, ..Head::of(Order::Fetch) };
        assert!(head.encode().len() <= Head::LONGEST);
        assert!(Answer::decode(&[0; RETURN_AREA]).is_none());
    }
}
