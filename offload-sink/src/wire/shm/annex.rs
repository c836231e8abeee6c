//! A lane's annex: room beside its ring for misc data that is too long for a slot.
//!
//! A call that is sent with no other in flight has the annex until its reply has been read. The reply
//! overwrites the request, and each side fetches the cache lines for writing. So they move once each
//! way, and all at the same time, where a packet takes several trips in a row.

use std::sync::atomic::AtomicU64;

use super::words::{WORD, load, prefetch_for_writing, store};
use crate::wire::memfd::Atomics;

const CACHE_LINE: usize = 64;

/// The stamp of the call's slot orders every use of it.
#[repr(C, align(64))]
pub struct Annex([AtomicU64; Annex::BYTES / WORD]);

// SAFETY: it consists of atomic integers.
unsafe impl Atomics for Annex {}

impl Annex {
    /// The most that it holds.
    pub const BYTES: usize = 4096;

    /// Stores `bytes`, if they fit. Returns what the slot must say of them.
    #[inline]
    pub fn put(&self, bytes: &[u8]) -> Option<[u8; 2]> {
        let words = self.0.get(..bytes.len().div_ceil(WORD))?;
        store(words, bytes);
        Some((bytes.len() as u16).to_ne_bytes())
    }

    /// Replaces the content of `into` by what `note`, from [`put`](Self::put), describes. Garbage gives `None`.
    #[inline]
    pub fn take(&self, note: &[u8], into: &mut Vec<u8>) -> Option<()> {
        let len = usize::from(u16::from_ne_bytes(note.try_into().ok()?));
        let words = self.0.get(..len.div_ceil(WORD))?;
        words.iter().step_by(CACHE_LINE / WORD).for_each(prefetch_for_writing);
        into.resize(words.len() * WORD, 0);
        load(words, into);
        into.truncate(len);
        Some(())
    }
}
