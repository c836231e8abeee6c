//! The spool: shared memory for a large part that must be copied before its lane is known.
//!
//! A packet names such a part by its address, so that it is copied only once. The source's spool is in
//! the file of buffers, and a local sink's is in the file of its replies.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::arena::Arena;
use super::chunk::Block;
use super::views::Address;
use crate::process::{Role, role};
use crate::sync::Lock;

static SPOOL: OnceLock<Mutex<Arena>> = OnceLock::new();

/// Gives this process a spool, unless it has one.
pub fn install(arena: impl FnOnce() -> Arena) {
    SPOOL.get_or_init(|| Mutex::new(arena()));
}

/// As [`Arena::trim`].
pub fn trim() -> bool {
    lock().is_some_and(|mut arena| arena.trim())
}

/// As [`Arena::clear`].
pub fn clear() {
    lock().iter_mut().for_each(|arena| arena.clear());
}

fn lock() -> Option<MutexGuard<'static, Arena>> {
    let spool = SPOOL.get().filter(|_| role() != Role::Forked)?;
    Some(spool.locked())
}

/// Bytes in the spool, with room for a fixed number.
pub struct Spooled {
    block: Block,
    len: usize,
    capacity: usize,
    /// Whether it is a loan that no packet has passed on yet.
    must_give_back: AtomicBool,
}

impl Spooled {
    /// `None` if this process has no spool, or there is no room.
    pub fn with_capacity(capacity: usize) -> Option<Self> {
        let mut arena = lock()?;
        let block = arena.allocate(capacity).ok()?;
        Some(Self { block, len: 0, capacity, must_give_back: AtomicBool::new(arena.lends()) })
    }

    /// How many more bytes fit.
    pub fn room(&self) -> usize {
        self.capacity - self.len
    }

    /// Appends `bytes`, which must fit.
    pub fn extend(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        // SAFETY: the range lies in this block, of which nothing is borrowed.
        unsafe { self.block.chunk.write(self.block.at + self.len, bytes) };
        self.len += bytes.len();
    }

    /// Keeps at most `len` bytes. It must not have been sent.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// What has been written.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block is this value's, and the other side only reads it.
        unsafe { &*self.block.chunk.range(self.block.at..self.block.at + self.len) }
    }

    /// Where the other side will find it, and what keeps it there. A loan is now that side's to end.
    pub(crate) fn pass_on(&self) -> (Address, Block) {
        self.must_give_back.store(false, Relaxed);
        let Block { chunk, at } = &self.block;
        let (size, at, len) = (chunk.size() as u64, *at as u64, self.len as u64);
        (Address { offset: chunk.offset(), size, at, len }, self.block.clone())
    }
}

impl Drop for Spooled {
    fn drop(&mut self) {
        if *self.must_give_back.get_mut() && role() != Role::Forked {
            self.block.give_back();
        }
        // The arena orders the block's reuse with a fence. This repeats that where ThreadSanitizer sees it.
        drop(lock());
    }
}
