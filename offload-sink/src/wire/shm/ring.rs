//! A lane's ring: one cache line for each call in flight.
//!
//! Call `n` uses slot `n % SLOTS`. The source fills it and publishes the call's request stamp; the
//! sink overwrites it and publishes the reply stamp. The source reuses a slot only after reading its
//! reply, so a reply always has room and neither side needs the other's index.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::annex::Annex;
use super::sleep::Futex;
use super::words::{load, prefetch_for_writing, store};
use crate::wire::memfd::Atomics;
use crate::wire::memfd::Mapping;
use crate::wire::object::ObjectName;

/// How many calls may be in flight.
pub const SLOTS: usize = 1024;

/// The most misc data that a slot holds.
pub const INLINE: usize = 56;

const ANNEX_AT: usize = SLOTS * size_of::<Slot>();

/// The size of a ring with its annex, in bytes.
pub const RING_BYTES: usize = ANNEX_AT + Annex::BYTES;

/// The stamp of the request of call `call`.
#[inline]
pub fn request_stamp(call: u64) -> u32 {
    (call as u32).wrapping_mul(2).wrapping_add(1) & Futex::MAX
}

/// The stamp of the reply to call `call`.
#[inline]
pub fn reply_stamp(call: u64) -> u32 {
    (request_stamp(call) + 1) & Futex::MAX
}

/// What a slot's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// This many bytes, which are the whole message.
    Inline(u8),
    /// This many bytes, which end in a note of the misc data in the annex.
    Annexed(u8),
    /// The place and shape of a packet.
    Packet,
    /// Nothing: the lane ends here.
    Close,
}

impl Content {
    /// The content of a slot that holds `misc`, if that fits.
    #[inline]
    pub fn inline(misc: &[u8]) -> Option<Self> {
        (misc.len() <= INLINE).then_some(Self::Inline(misc.len() as u8))
    }
}

const NAME_BYTES: usize = ObjectName::WORDS * size_of::<u64>();

/// Lays out a request's objects and then its misc data, and returns those bytes if they fit a slot.
#[inline]
pub fn pack_inline<'a>(
    objects: &[ObjectName],
    misc: &[u8],
    room: &'a mut [u8; INLINE],
) -> Option<&'a [u8]> {
    let (table, rest) = room.split_at_mut_checked(objects.len() * NAME_BYTES)?;
    rest.get_mut(..misc.len())?.copy_from_slice(misc);
    for (to, object) in table.as_chunks_mut().0.as_chunks_mut().0.iter_mut().zip(objects) {
        *to = object.to_words().map(u64::to_ne_bytes);
    }
    Some(&room[..objects.len() * NAME_BYTES + misc.len()])
}

/// The inverse of [`pack_inline`]. Garbage gives `None`, in place of the whole or of a name.
#[inline]
pub(crate) fn unpack_inline(
    objects: u8,
    bytes: &[u8],
) -> Option<(impl Iterator<Item = Option<ObjectName>>, &[u8])> {
    let (table, misc) = bytes.split_at_checked(usize::from(objects) * NAME_BYTES)?;
    let names = table.as_chunks().0.as_chunks().0.iter();
    Some((names.map(|words| ObjectName::from_words(words.map(u64::from_ne_bytes))), misc))
}

/// The word that describes a slot.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// A request's function, or a reply's status. It has 20 bits.
    pub code: u32,
    /// What the bytes are.
    pub content: Content,
    /// Whether the request may be withdrawn.
    pub cancellable: bool,
    /// How many [objects](pack_inline) come before the misc data of an inline request. For a packet, it is
    /// one if [descriptors](super::courier) go with it.
    pub objects: u8,
    /// Whether the source has so many calls in flight that it will not wait for the next at once.
    pub streaming: bool,
    /// Whether the call has the lane's annex, so that its reply may use it.
    pub has_annex: bool,
}

impl Header {
    const PACKET: u32 = 62;
    const CLOSE: u32 = 63;
    const ANNEXED: u32 = 1 << 11;

    /// A header with no flag set.
    #[inline]
    pub fn new(code: u32, content: Content) -> Self {
        Self { code, content, cancellable: false, objects: 0, streaming: false, has_annex: false }
    }

    #[inline]
    fn pack(self) -> u32 {
        let content = match self.content {
            Content::Inline(len) => len.into(),
            Content::Annexed(len) => u32::from(len) | Self::ANNEXED,
            Content::Packet => Self::PACKET,
            Content::Close => Self::CLOSE,
        };
        let flag = |set: bool, bit: u32| u32::from(set) << bit;
        self.code << 12
            | flag(self.has_annex, 10)
            | u32::from(self.objects) << 8
            | flag(self.streaming, 7)
            | flag(self.cancellable, 6)
            | content
    }

    #[inline]
    fn unpack(word: u32) -> Option<Self> {
        let content = match word & 63 {
            len if len <= INLINE as u32 && word & Self::ANNEXED == 0 => Content::Inline(len as u8),
            len if len <= INLINE as u32 => Content::Annexed(len as u8),
            Self::PACKET => Content::Packet,
            Self::CLOSE => Content::Close,
            _ => return None,
        };
        let [cancellable, streaming, has_annex] = [6, 7, 10].map(|bit| word & 1 << bit != 0);
        let objects = (word >> 8 & 3) as u8;
        Some(Self { code: word >> 12, content, cancellable, objects, streaming, has_annex })
    }
}

/// One cache line.
#[repr(C, align(64))]
pub struct Slot {
    /// Says whose turn it is.
    pub futex: Futex,
    header: AtomicU32,
    words: [AtomicU64; INLINE / 8],
}

// SAFETY: a slot consists of atomic integers.
unsafe impl Atomics for Slot {}

impl Slot {
    /// Fills the slot and hands it to the other side. Returns whether its futex was armed.
    #[inline]
    pub fn put(&self, stamp: u32, header: Header, bytes: &[u8]) -> bool {
        self.header.store(header.pack(), Relaxed);
        store(&self.words, bytes);
        self.futex.publish(stamp)
    }

    /// Starts to fetch the slot for writing, so that [`put`](Self::put) need not wait for that.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_for_writing(&self.words[0]);
    }

    /// The slot's header, unless that is garbage.
    #[inline]
    pub fn header(&self) -> Option<Header> {
        Header::unpack(self.header.load(Relaxed))
    }

    /// Copies the slot's bytes out.
    #[inline]
    pub fn read(&self, into: &mut [u8; INLINE]) {
        load(&self.words, into);
    }

    /// The slot's bytes, as words.
    #[inline]
    pub(super) fn words(&self) -> [u64; INLINE / 8] {
        self.words.each_ref().map(|word| word.load(Relaxed))
    }
}

/// The slots of one lane.
pub struct Ring(pub Mapping);

impl Ring {
    /// The slot of call `call`.
    #[inline]
    pub fn slot(&self, call: u64) -> &Slot {
        self.0.atomics(call as usize % SLOTS * size_of::<Slot>())
    }

    /// The room for one call's longer misc data.
    #[inline]
    pub fn annex(&self) -> &Annex {
        self.0.atomics(ANNEX_AT)
    }
}

/// The one futex on which a source waits for all the armed slots of a process.
pub struct Doorbell(pub Mapping);

impl Doorbell {
    /// Nothing has happened.
    pub const QUIET: u32 = 0;
    /// An armed slot has its reply.
    pub const RUNG: u32 = 1;
    /// Its size. It is the first thing in the source's file.
    pub const BYTES: usize = size_of::<Slot>();

    /// The futex, whose stamp is [`QUIET`](Self::QUIET) or [`RUNG`](Self::RUNG).
    pub fn futex(&self) -> &Futex {
        &self.0.atomics::<Slot>(0).futex
    }

    /// Wakes the waiter.
    pub fn ring(&self) {
        self.futex().publish(Self::RUNG);
    }
}
