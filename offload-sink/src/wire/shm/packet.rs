//! A message in an arena.
//!
//! The slot holds seven words: the chunk's offset and size, the block's place and size in it, the
//! length of the misc data, the numbers of parts and of returning parts (half a word each), and the
//! number of objects. The block holds a word for each part's length, two for each object, the misc
//! data, and then each part, aligned. In the place of a spooled part, it has three words of its address.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::ring::{INLINE, Slot};
use super::words::WORD;
use crate::function::Incoming;
use crate::wire::memfd::arena::Arena;
use crate::wire::memfd::chunk::{Block, Handle};
use crate::wire::memfd::views::{Address, Views};
use crate::wire::message::{Layout, MOST_SPOOLED, PART_ALIGN, Part};
use crate::wire::object::ObjectName;

/// Set in the length of a spooled part.
const SPOOLED: u64 = 1 << 63;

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
#[derive(Clone)]
pub struct Piece {
    chunk: Arc<Handle>,
    range: Range<usize>,
}

impl Piece {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// Initializes all of `into` with the bytes from `at` on, of which there must be enough.
    pub fn copy_to(&self, at: usize, into: &mut [MaybeUninit<u8>]) {
        assert!(at <= self.size() && into.len() <= self.size() - at);
        // SAFETY: an arena does not write a block again while a clone of its handle lives.
        unsafe { self.chunk.read(self.range.start + at, into) };
    }

    /// Appends the bytes to `into`.
    pub fn append_to(&self, into: &mut Vec<u8>) {
        into.reserve(self.size());
        self.copy_to(0, &mut into.spare_capacity_mut()[..self.size()]);
        // SAFETY: that many more bytes are now initialized.
        unsafe { into.set_len(into.len() + self.size()) };
    }
}

/// A packet that this side wrote.
pub struct Written {
    /// What the slot says of it.
    pub words: [u8; INLINE],
    /// Its size in bytes, with its spooled parts.
    pub size: usize,
    /// Keeps the packet from being overwritten.
    pub block: Block,
    /// Likewise for its spooled parts.
    pub spooled: Vec<Block>,
    /// Where its returning parts lie.
    pub returning: Vec<Piece>,
}

/// Copies a message into a new block. Spooled parts stay where they are, if the reader `sees_spool`.
pub fn write(
    arena: &mut Arena,
    misc: &[u8],
    (parts, sees_spool): (&[Part<'_>], bool),
    returning: &[&[u8]],
    objects: &[ObjectName],
) -> io::Result<Written> {
    let contents = || {
        let own = parts.iter().scan(0, |spooled, part| {
            *spooled += usize::from(matches!(part, Part::Spooled(_)));
            Some(match part {
                Part::Spooled(part) if sees_spool && *spooled <= MOST_SPOOLED => Err(part),
                _ => Ok(part.bytes()),
            })
        });
        own.chain(returning.iter().copied().map(Ok))
    };
    let misc_at = (parts.len() + returning.len() + ObjectName::WORDS * objects.len()) * WORD;
    let size = contents().fold(misc_at + misc.len(), |end, content| {
        end.next_multiple_of(PART_ALIGN) + content.map_or(3 * WORD, <[u8]>::len)
    });
    if u32::try_from(parts.len() + returning.len()).is_err() {
        return Err(io::Error::other(format!("a call may have at most {} arrays", u32::MAX)));
    }
    let block = arena.allocate(size).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot get {size} bytes of shared memory: {error}"))
    })?;
    let Block { chunk, at } = &block;
    let lengths = contents().map(|content| {
        content.map_or_else(|part| part.bytes().len() as u64 | SPOOLED, |bytes| bytes.len() as u64)
    });
    let names = objects.iter().flat_map(|object| object.to_words());
    for (index, word) in lengths.chain(names).enumerate() {
        chunk.atomics::<AtomicU64>(at + index * WORD).store(word, Relaxed);
    }
    let put = |at, bytes: &[u8]| {
        // SAFETY: the block is new, so nothing else uses it.
        unsafe { chunk.write(at, bytes) };
        at + bytes.len()
    };
    let mut end = put(at + misc_at, misc);
    let (mut pieces, mut spooled, mut work) = (Vec::new(), Vec::new(), size);
    for (index, content) in contents().enumerate() {
        let start = end.next_multiple_of(PART_ALIGN);
        end = match content.map_err(|part| part.pass_on()) {
            Ok(bytes) => put(start, bytes),
            Err((Address { offset, size, at, len }, block)) => {
                spooled.push(block);
                work += len as usize;
                put(start, [offset, size, at].map(u64::to_ne_bytes).as_flattened())
            }
        };
        if index >= parts.len() {
            pieces.push(Piece { chunk: chunk.clone(), range: start..end });
        }
    }
    let sizes = [chunk.size(), *at, size, misc.len()].map(|size| size as u64);
    let counts = [parts.len() as u64 | (returning.len() as u64) << 32, objects.len() as u64];
    let mut words = [0; INLINE];
    let values = [chunk.offset()].into_iter().chain(sizes).chain(counts);
    words.as_chunks_mut().0.iter_mut().zip(values).for_each(|(to, word)| *to = word.to_ne_bytes());
    Ok(Written { words, size: work, block, spooled, returning: pieces })
}

/// A packet that the other side wrote, with every range checked against its block.
pub struct Packet {
    /// Its block.
    pub block: Block,
    misc: Range<usize>,
    /// The returning ones come last.
    parts: Vec<Piece>,
    returning: usize,
    /// The blocks of those that are spooled.
    pub spooled: Vec<Block>,
    /// The objects that it names.
    pub objects: Vec<ObjectName>,
}

impl Packet {
    /// Finds the request that a slot describes. Garbage gives [`io::ErrorKind::InvalidInput`].
    pub(crate) fn request(views: &mut Views, spool: &mut Views, slot: &Slot) -> io::Result<Self> {
        let [offset, size, at, len, shape @ ..] = slot.words();
        let block = views.block(Address { offset, size, at, len })?;
        let (mut packet, spooled) =
            Self::check(block, len, shape).ok_or(io::ErrorKind::InvalidInput)?;
        packet.find_spooled(spooled, |address| spool.block(address)).map(|()| packet)
    }

    /// Likewise for a reply. Any other error means that there is no room for it, and that it is gone.
    pub fn reply(views: &mut Views, slot: &Slot) -> io::Result<Self> {
        // The table is kept short, so that a sink cannot ask for a huge allocation.
        let [offset, size, at, len, misc_len, parts @ ..=MOST_REPLY_PARTS, objects] = slot.words()
        else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let block = views.borrow(Address { offset, size, at, len })?;
        let (mut packet, spooled) = Self::check(block, len, [misc_len, parts, objects])
            .ok_or(io::ErrorKind::InvalidInput)?;
        // Each could hold a mapping of its own, of which a process may have only so many.
        if views.limit().is_some() && !spooled.is_empty() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let found = packet.find_spooled(spooled, |address| views.borrow(address));
        found.inspect_err(|_| packet.give_back()).map(|()| packet)
    }

    /// Ends the loans of a reply.
    pub fn give_back(&self) {
        self.spooled.iter().chain([&self.block]).for_each(Block::give_back);
    }

    /// Tries every one, since a loan that is never looked for is never ended.
    fn find_spooled(
        &mut self,
        spooled: Vec<(usize, Address)>,
        mut find: impl FnMut(Address) -> io::Result<Block>,
    ) -> io::Result<()> {
        let found = spooled.into_iter().map(|(index, address)| {
            let Block { chunk, at } = self.spooled.push_mut(find(address)?).clone();
            self.parts[index] = Piece { chunk, range: at..at + address.len as usize };
            Ok(())
        });
        Vec::from_iter(found).into_iter().collect()
    }

    /// The packet, and the index and address of each part that is still to be found in the spool.
    fn check(
        Block { chunk, at }: Block,
        len: u64,
        [misc_len, parts, objects]: [u64; 3],
    ) -> Option<(Self, Vec<(usize, Address)>)> {
        let block_end = at + len as usize;
        let count = |count: u64| (count <= len / WORD as u64).then_some(count as usize);
        let (returning, objects) = (count(parts >> 32)?, count(objects)?);
        let parts = count(parts & u64::from(u32::MAX))? + returning;
        let within = |start: usize, len: usize| {
            start.checked_add(len).filter(|&end| end <= block_end).map(|end| start..end)
        };
        let table = within(at, (parts + ObjectName::WORDS * objects).checked_mul(WORD)?)?;
        let word = |index: usize| chunk.atomics::<AtomicU64>(at + index * WORD).load(Relaxed);
        let misc = within(table.end, misc_len.try_into().ok()?)?;
        let (mut end, mut spooled) = (misc.end, Vec::new());
        let next_part = |index| {
            let (start, len) = (end.next_multiple_of(PART_ALIGN), word(index));
            let is_spooled = len & SPOOLED != 0;
            let range = within(start, if is_spooled { 3 * WORD } else { len.try_into().ok()? })?;
            if is_spooled {
                let [offset, size, at] = [0, 1, 2].map(|field| word((start - at) / WORD + field));
                spooled.push((index, Address { offset, size, at, len: len & !SPOOLED }));
            }
            end = range.end;
            (spooled.len() <= MOST_SPOOLED).then(|| Piece { chunk: chunk.clone(), range })
        };
        // Untouched memory holds no name, so the list is no longer than what the other side wrote.
        let words = |index| [0, 1].map(|field| word(parts + ObjectName::WORDS * index + field));
        let objects = (0..objects).map(words).map(ObjectName::from_words).collect::<Option<_>>()?;
        let parts = (0..parts).map(next_part).collect::<Option<_>>()?;
        let block = Block { chunk, at };
        Some((Self { block, misc, parts, returning, spooled: Vec::new(), objects }, spooled))
    }

    /// The misc data, to copy.
    pub fn misc(&self) -> Piece {
        Piece { chunk: self.block.chunk.clone(), range: self.misc.clone() }
    }

    /// The size of its misc data and its parts, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.misc.len() + self.parts.iter().map(Piece::size).sum::<usize>()
    }

    /// The parts, to copy.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = Piece> {
        self.parts.iter().cloned()
    }

    /// The packet as a request, in place and without its objects.
    ///
    /// # Safety
    /// The other side leaves the packet alone while the request lives, and nothing else reads it.
    pub(crate) unsafe fn as_request(&mut self) -> Incoming<'_> {
        let bytes = |piece: &Piece| piece.chunk.range(piece.range.clone());
        let (parts, returning) = self.parts.split_at(self.parts.len() - self.returning);
        // SAFETY: the ranges are in bounds and disjoint, and the caller promises the rest.
        unsafe {
            Incoming {
                parts: parts.iter().map(|part| &*bytes(part)).collect(),
                returning: returning.iter().map(|part| &mut *bytes(part)).collect(),
                ..Incoming::new(Layout::NATIVE, &*bytes(&self.misc()))
            }
        }
    }
}
