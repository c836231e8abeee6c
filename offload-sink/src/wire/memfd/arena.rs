//! Warm shared memory for the messages that do not fit a slot.
//!
//! The first touch of a page costs many times its copy, so a lane keeps its chunks until a trim finds
//! them unused. Blocks come back one by one and in any order, so one that stays holds only its pages.

use std::io;
use std::sync::Arc;

use super::SharedFile;
use super::chunk::{BLOCK_ALIGN, Block, Chunk, LOAN_HEADER};

const SMALLEST_CHUNK: usize = 128 << 10;

/// The writing side of one direction of a lane.
pub struct Arena {
    /// Dropped before the file, which their leases need.
    chunks: Vec<Chunk>,
    file: Arc<SharedFile>,
    lends: bool,
    /// The chunk whose cursor is the arena's.
    current: usize,
    /// How many bytes may be cut before the cursor goes back to the start. It is what was in use the
    /// last time, which pays for looking at each block.
    allowance: usize,
}

impl Arena {
    /// An arena whose owner keeps each block for as long as the other side reads it.
    pub fn new(file: Arc<SharedFile>) -> Self {
        Self { chunks: Vec::new(), file, lends: false, current: 0, allowance: 0 }
    }

    /// An arena whose blocks last until the other side [gives them back](Block::give_back).
    pub(crate) fn lending(file: Arc<SharedFile>) -> Self {
        Self { lends: true, ..Self::new(file) }
    }

    pub(super) fn lends(&self) -> bool {
        self.lends
    }

    /// A block of `len` bytes that overlaps no other, aligned to [`BLOCK_ALIGN`].
    pub(crate) fn allocate(&mut self, len: usize) -> io::Result<Block> {
        let len = len.next_multiple_of(BLOCK_ALIGN) + if self.lends { LOAN_HEADER } else { 0 };
        if self.allowance < len {
            self.rewind();
        }
        self.allowance = self.allowance.saturating_sub(len);
        if !self.seek(len) {
            self.make_room(len)?;
        }
        self.chunks[self.current].cut(&self.file, len, self.lends)
    }

    /// Gives back the memory that no block has needed since the last time. Returns whether any is left.
    pub fn trim(&mut self) -> bool {
        self.rewind();
        // A chunk that is far too large would go on taking address space, and room in the file.
        let is_needed = |chunk: &Chunk| match chunk.reach() {
            0 => false,
            reach => reach.max(SMALLEST_CHUNK) >= chunk.size() / 8,
        };
        self.chunks.retain(|chunk| !chunk.is_empty() || is_needed(chunk));
        self.chunks.iter_mut().for_each(|chunk| chunk.trim(&self.file));
        !self.chunks.is_empty()
    }

    /// Gives back all memory but that of the blocks in use.
    pub fn clear(&mut self) {
        if self.trim() {
            self.trim();
        }
    }

    fn seek(&mut self, len: usize) -> bool {
        while self.chunks.get_mut(self.current).is_some_and(|chunk| !chunk.seek(len)) {
            self.current += 1;
        }
        self.current < self.chunks.len()
    }

    /// Returns the bytes in use.
    fn rewind(&mut self) -> usize {
        let used = self.chunks.iter_mut().map(Chunk::rewind).sum::<usize>();
        (self.current, self.allowance) = (0, used.max(SMALLEST_CHUNK));
        used
    }

    #[cold]
    fn make_room(&mut self, len: usize) -> io::Result<()> {
        // Chunks that are nearly full would have to be searched again at once.
        if self.rewind() <= self.size() / 2 && self.seek(len) {
            return Ok(());
        }
        self.chunks.retain(|chunk| !chunk.is_empty());
        // Doubling keeps the chunks few, and the slack lets a growing argument stay in one.
        // Neither takes memory until it is used.
        let generous = len.saturating_add(len / 2).max(self.size()).max(SMALLEST_CHUNK);
        self.current = 0;
        let chunk = match Chunk::new(&self.file, generous) {
            Err(_) if self.seek(len) => return Ok(()),
            chunk => chunk.or_else(|_| Chunk::new(&self.file, len))?,
        };
        self.current = self.chunks.len();
        self.chunks.push(chunk);
        Ok(())
    }

    fn size(&self) -> usize {
        self.chunks.iter().map(Chunk::size).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn blocks_keep_their_bytes_through_reuse_and_trims() {
        let file = Arc::new(SharedFile::create().unwrap());
        let (mut arena, mut held) = (Arena::lending(file.clone()), Vec::new());
        let words = |block: &Block, len: usize| {
            let places = (0..len).step_by(1024).chain([len - 8]);
            places.map(|at| block.at + at).collect::<Vec<_>>()
        };
        let check = |(block, len, mark): (Block, usize, u64)| {
            for at in words(&block, len) {
                assert_eq!(block.chunk.atomics::<AtomicU64>(at).load(Relaxed), mark);
            }
            block.give_back();
        };
        for mark in 1..3000u64 {
            let random = (mark.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) >> 40) as usize;
            let len = (8 << (random % 16)) + 8 * (random % 7);
            let block = arena.allocate(len).unwrap();
            for at in words(&block, len) {
                block.chunk.atomics::<AtomicU64>(at).store(mark, Relaxed);
            }
            held.push((block, len, mark));
            while held.len() > 1 + (mark as usize / 500 % 2) * 200 {
                check(held.swap_remove(random / 16 % held.len()));
            }
            if random.is_multiple_of(41) {
                arena.trim();
            }
        }
        held.into_iter().for_each(check);
        arena.clear();
        assert_eq!(rustix::fs::fstat(file.as_fd()).unwrap().st_blocks, 0);
    }
}
