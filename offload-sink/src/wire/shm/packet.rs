//! A message in an arena.
//!
//! The slot holds seven words: the chunk's offset and size, the block's place and size in it, the
//! length of the misc data, the numbers of parts and of returning parts (half a word each), and the
//! number of objects. The block holds a word for each part's length, two for each object, the misc
//! data, and then each part, aligned.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, slice};

use super::arena::Arena;
use super::chunk::{Block, Handle};
use super::ring::{INLINE, Slot};
use super::views::{Address, Views};
use crate::function::Incoming;
use crate::wire::message::{Layout, PART_ALIGN};
use crate::wire::object::ObjectName;

const WORD: usize = size_of::<u64>();

/// Far more than the codec makes: it puts the arrays of a long list in misc data.
const MOST_REPLY_PARTS: u64 = 1 << 16;

/// A buffer's id is its place in the file of buffers, in units of 4 KiB, under a serial number.
const PLACE_BITS: u32 = 36;
const PLACE_UNIT: u64 = 4096;

/// The id of the buffer at `offset`. `serial` tells it from earlier ones there.
pub fn buffer_id(offset: u64, serial: u64) -> u64 {
    serial << PLACE_BITS | (offset / PLACE_UNIT)
}

/// Where the buffer with this id is, in the file of buffers.
pub fn buffer_offset(id: u64) -> u64 {
    id % (1 << PLACE_BITS) * PLACE_UNIT
}

/// Bytes of a packet, which its block keeps from reuse.
pub struct Piece {
    chunk: Arc<Handle>,
    range: Range<usize>,
}

impl Piece {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// Initializes all of `into`, which must have this length.
    pub fn copy_to_uninit(&self, into: &mut [MaybeUninit<u8>]) {
        assert_eq!(into.len(), self.size());
        // SAFETY: an arena does not write a block again while a clone of its handle lives.
        unsafe { self.chunk.read(self.range.start, into) };
    }

    /// Fills all of `into`, which must have this length.
    pub fn copy_to(&self, into: &mut [u8]) {
        // SAFETY: only initialized bytes are written.
        self.copy_to_uninit(unsafe {
            slice::from_raw_parts_mut(into.as_mut_ptr().cast(), into.len())
        });
    }

    /// Appends the bytes to `into`.
    pub fn append_to(&self, into: &mut Vec<u8>) {
        into.reserve(self.size());
        self.copy_to_uninit(&mut into.spare_capacity_mut()[..self.size()]);
        // SAFETY: that many more bytes are now initialized.
        unsafe { into.set_len(into.len() + self.size()) };
    }
}

/// A packet that this side wrote.
pub struct Written {
    /// What the slot says of it.
    pub words: [u8; INLINE],
    /// Its size, in bytes.
    pub size: usize,
    /// Keeps the packet from being overwritten.
    pub block: Block,
    /// Where its returning parts lie.
    pub returning: Vec<Piece>,
}

/// Copies a message into a new block.
pub fn write(
    arena: &mut Arena,
    misc: &[u8],
    parts: &[&[u8]],
    returning: &[&[u8]],
    objects: &[ObjectName],
) -> io::Result<Written> {
    let all_parts = || parts.iter().chain(returning);
    let misc_at = (parts.len() + returning.len() + ObjectName::WORDS * objects.len()) * WORD;
    let after = |end: usize, part: &&[u8]| end.next_multiple_of(PART_ALIGN) + part.len();
    let size = all_parts().fold(misc_at + misc.len(), after);
    if u32::try_from(parts.len() + returning.len()).is_err() {
        return Err(io::Error::other(format!("a call may have at most {} arrays", u32::MAX)));
    }
    let block = arena.allocate(size).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot get {size} bytes of shared memory: {error}"))
    })?;
    let Block { chunk, at } = &block;
    let names = objects.iter().flat_map(|object| object.to_words());
    let table = all_parts().map(|part| part.len() as u64).chain(names);
    for (index, word) in table.enumerate() {
        chunk.atomics::<AtomicU64>(at + index * WORD).store(word, Relaxed);
    }
    // SAFETY: the block is new, so nothing else uses it.
    let put = |at, bytes| unsafe { chunk.write(at, bytes) };
    put(at + misc_at, misc);
    let (mut end, mut pieces) = (at + misc_at + misc.len(), Vec::new());
    for (index, part) in all_parts().enumerate() {
        let start = end.next_multiple_of(PART_ALIGN);
        put(start, part);
        end = start + part.len();
        if index >= parts.len() {
            pieces.push(Piece { chunk: chunk.clone(), range: start..end });
        }
    }
    let sizes = [chunk.size(), *at, size, misc.len()].map(|size| size as u64);
    let counts = [parts.len() as u64 | (returning.len() as u64) << 32, objects.len() as u64];
    let mut words = [0; INLINE];
    let values = [chunk.offset()].into_iter().chain(sizes).chain(counts);
    words.as_chunks_mut().0.iter_mut().zip(values).for_each(|(to, word)| *to = word.to_ne_bytes());
    Ok(Written { words, size, block, returning: pieces })
}

/// A packet that the other side wrote, with every range checked against its chunk.
pub struct Packet {
    /// Its block.
    pub block: Block,
    misc: Range<usize>,
    /// The returning ones come last.
    parts: Vec<Range<usize>>,
    returning: usize,
    /// The objects that it names.
    pub objects: Vec<ObjectName>,
}

impl Packet {
    /// Finds the request that a slot describes. Garbage gives [`io::ErrorKind::InvalidInput`].
    pub(crate) fn request(views: &mut Views, slot: &Slot) -> io::Result<Self> {
        let [offset, size, at, len, shape @ ..] = slot.words();
        let block = views.block(Address { offset, size, at, len })?;
        Self::check(block, shape).ok_or(io::ErrorKind::InvalidInput.into())
    }

    /// Likewise for a reply. Any other error means that there is no room for it, and that it is gone.
    pub fn reply(views: &mut Views, slot: &Slot) -> io::Result<Self> {
        // The table is kept short, so that a sink cannot ask for a huge allocation.
        let [offset, size, at, len, misc_len, parts @ ..=MOST_REPLY_PARTS, objects] = slot.words()
        else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let block = views.borrow(Address { offset, size, at, len })?;
        Self::check(block, [misc_len, parts, objects]).ok_or(io::ErrorKind::InvalidInput.into())
    }

    fn check(Block { chunk, at }: Block, [misc_len, parts, objects]: [u64; 3]) -> Option<Self> {
        let count =
            |count: u64| usize::try_from(count).ok().filter(|&count| count <= chunk.size() / WORD);
        let (returning, objects) = (count(parts >> 32)?, count(objects)?);
        let parts = count(parts & u64::from(u32::MAX))? + returning;
        let within = |start: usize, len: usize| {
            start.checked_add(len).filter(|&end| end <= chunk.size()).map(|end| start..end)
        };
        let table = within(at, (parts + ObjectName::WORDS * objects).checked_mul(WORD)?)?;
        let word = |index: usize| chunk.atomics::<AtomicU64>(at + index * WORD).load(Relaxed);
        let misc = within(table.end, misc_len.try_into().ok()?)?;
        let mut end = misc.end;
        let next_part = |index| {
            let part = within(end.next_multiple_of(PART_ALIGN), word(index).try_into().ok()?)?;
            end = part.end;
            Some(part)
        };
        // Untouched memory holds no name, so the list is no longer than what the other side wrote.
        let words = |index| [0, 1].map(|field| word(parts + ObjectName::WORDS * index + field));
        let objects = (0..objects).map(words).map(ObjectName::from_words).collect::<Option<_>>()?;
        let parts = (0..parts).map(next_part).collect::<Option<_>>()?;
        Some(Self { block: Block { chunk, at }, misc, parts, returning, objects })
    }

    /// The misc data, to copy.
    pub fn misc(&self) -> Piece {
        self.piece(&self.misc)
    }

    /// The size of its misc data and its parts, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.parts.last().unwrap_or(&self.misc).end - self.misc.start
    }

    /// The parts, to copy.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = Piece> {
        self.parts.iter().map(|part| self.piece(part))
    }

    fn piece(&self, range: &Range<usize>) -> Piece {
        Piece { chunk: self.block.chunk.clone(), range: range.clone() }
    }

    /// The packet as a request, in place and without its objects.
    ///
    /// # Safety
    /// The other side leaves the packet alone while the request lives, and nothing else reads it.
    pub(crate) unsafe fn as_request(&mut self) -> Incoming<'_> {
        let bytes = |range: &Range<usize>| self.block.chunk.range(range.clone());
        let (parts, returning) = self.parts.split_at(self.parts.len() - self.returning);
        // SAFETY: the ranges are in bounds and disjoint, and the caller promises the rest.
        unsafe {
            Incoming {
                parts: parts.iter().map(|part| &*bytes(part)).collect(),
                returning: returning.iter().map(|part| &mut *bytes(part)).collect(),
                ..Incoming::new(Layout::NATIVE, &*bytes(&self.misc))
            }
        }
    }
}
