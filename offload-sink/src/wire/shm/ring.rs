//! A lane's ring: one cache line for each call in flight.
//!
//! Call `n` uses slot `n % SLOTS`. The source fills it and publishes the call's request stamp; the
//! sink overwrites it and publishes the reply stamp. The source reuses a slot only after reading its
//! reply, so a reply always has room and neither side needs the other's index.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Mapping;
use super::mapping::Atomics;
use super::sleep::Signal;

/// How many calls may be in flight.
pub const SLOTS: usize = 1024;

/// The most misc data that a slot holds.
pub const INLINE: usize = 56;

/// The size of a ring, in bytes.
pub const RING_BYTES: usize = SLOTS * size_of::<Slot>();

/// The stamp of the request of call `call`.
#[inline]
pub fn request_stamp(call: u64) -> u32 {
    (call as u32).wrapping_mul(2).wrapping_add(1) & Signal::MAX
}

/// The stamp of the reply to call `call`.
#[inline]
pub fn reply_stamp(call: u64) -> u32 {
    (request_stamp(call) + 1) & Signal::MAX
}

/// What a slot's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// This much misc data, which is the whole message.
    Inline(u8),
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

/// The word that describes a slot.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// A request's function, or a reply's status. It has 23 bits.
    pub code: u32,
    /// What the bytes are.
    pub content: Content,
    /// Whether the request may be withdrawn.
    pub cancellable: bool,
    /// Whether the source has let go of the sink's arena since its last request.
    pub trimmed: bool,
    /// Whether the source has so many calls in flight that it will not wait for the next at once.
    pub streaming: bool,
}

impl Header {
    const PACKET: u32 = 62;
    const CLOSE: u32 = 63;

    /// A header with no flag set.
    #[inline]
    pub fn new(code: u32, content: Content) -> Self {
        Self { code, content, cancellable: false, trimmed: false, streaming: false }
    }

    #[inline]
    fn pack(self) -> u32 {
        let content = match self.content {
            Content::Inline(len) => len.into(),
            Content::Packet => Self::PACKET,
            Content::Close => Self::CLOSE,
        };
        let flag = |set: bool, bit: u32| u32::from(set) << bit;
        self.code << 9
            | flag(self.streaming, 8)
            | flag(self.trimmed, 7)
            | flag(self.cancellable, 6)
            | content
    }

    #[inline]
    fn unpack(word: u32) -> Option<Self> {
        let content = match word & 63 {
            len if len <= INLINE as u32 => Content::Inline(len as u8),
            Self::PACKET => Content::Packet,
            Self::CLOSE => Content::Close,
            _ => return None,
        };
        let [cancellable, trimmed, streaming] = [6, 7, 8].map(|bit| word & 1 << bit != 0);
        Some(Self { code: word >> 9, content, cancellable, trimmed, streaming })
    }
}

/// One cache line.
#[repr(C, align(64))]
pub struct Slot {
    /// Says whose turn it is.
    pub signal: Signal,
    header: AtomicU32,
    words: [AtomicU64; INLINE / 8],
}

// SAFETY: a slot consists of atomic integers.
unsafe impl Atomics for Slot {}

impl Slot {
    /// Fills the slot and hands it to the other side. Returns whether its signal was armed.
    #[inline]
    pub fn put(&self, stamp: u32, header: Header, bytes: &[u8]) -> bool {
        // No read is wider than the write that has just made those bytes, or the CPU would stall.
        let (whole, rest) = bytes.as_chunks();
        let mut last = [0; 8];
        if !rest.is_empty() {
            last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)).to_le_bytes();
        }
        self.header.store(header.pack(), Relaxed);
        for (word, bytes) in self.words.iter().zip(whole) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        if let Some(word) = self.words.get(whole.len()) {
            word.store(u64::from_ne_bytes(last), Relaxed);
        }
        self.signal.publish(stamp)
    }

    /// Starts to fetch the slot for writing, so that [`put`](Self::put) need not wait for that.
    #[inline]
    pub fn prefetch(&self) {
        // SAFETY: a prefetch has no effect on memory, and CPUs that lack this one skip it.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) self, options(readonly, nostack, preserves_flags));
        }
    }

    /// The slot's header, unless that is garbage.
    #[inline]
    pub fn header(&self) -> Option<Header> {
        Header::unpack(self.header.load(Relaxed))
    }

    /// Copies the slot's bytes out.
    #[inline]
    pub fn read(&self, into: &mut [u8; INLINE]) {
        for (word, bytes) in self.words.iter().zip(into.as_chunks_mut().0) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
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
}

/// The one signal on which a source waits for all the armed slots of a process.
pub struct Bell(pub Mapping);

impl Bell {
    /// Nothing has happened.
    pub const QUIET: u32 = 0;
    /// An armed slot has its reply.
    pub const RUNG: u32 = 1;
    /// Its size. It is the first thing in the source's file.
    pub const BYTES: usize = size_of::<Slot>();

    /// The signal, whose stamp is [`QUIET`](Self::QUIET) or [`RUNG`](Self::RUNG).
    pub fn signal(&self) -> &Signal {
        &self.0.atomics::<Slot>(0).signal
    }

    /// Wakes the waiter.
    pub fn ring(&self) {
        self.signal().publish(Self::RUNG);
    }
}
