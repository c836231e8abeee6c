//! Warm shared memory for the messages that do not fit a slot.
//!
//! The first touch of a page costs many times its copy, so a lane keeps its chunks. Blocks are cut
//! from a chunk one after another, and it starts again from its beginning once all are given back.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

use super::{Mapping, SharedFile};
use crate::wire::message::PART_ALIGN;

const SMALLEST_CHUNK: usize = 128 << 10;

/// A chunk starts with the number of its blocks that the other side has given back.
const CHUNK_HEADER: usize = 2 * PART_ALIGN;

/// A range of a chunk. In the arena's own process, it is given back when its clones are dropped.
#[derive(Clone)]
pub struct Block {
    /// The chunk.
    pub chunk: Arc<Mapping>,
    /// Where the block starts in it.
    pub at: usize,
}

impl Block {
    /// Gives back a block that the other side [lent](Arena::lend).
    pub fn give_back(&self) {
        self.chunk.atomics::<AtomicU64>(0).fetch_add(1, Release);
    }
}

struct Chunk {
    mapping: Arc<Mapping>,
    used: usize,
    committed: usize,
    lent: u64,
}

impl Chunk {
    fn is_free(&self) -> bool {
        let given_back = || self.mapping.atomics::<AtomicU64>(0).load(Acquire);
        let free =
            Arc::strong_count(&self.mapping) == 1 && (self.lent == 0 || self.lent == given_back());
        // Orders the reuse after the reads of the thread that dropped the last block.
        fence(Acquire);
        free
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // What the other side still reads, the other side frees.
        if crate::process::role() != crate::process::Role::Forked
            && (self.lent == 0 || self.is_free())
        {
            self.mapping.free_on_drop();
        }
    }
}

/// The writing side of one direction of a lane.
pub struct Arena {
    file: Arc<SharedFile>,
    /// The last is the one in use.
    chunks: Vec<Chunk>,
}

impl Arena {
    /// An arena that has no memory yet.
    pub fn new(file: Arc<SharedFile>) -> Self {
        Self { file, chunks: Vec::new() }
    }

    /// A block of `len` bytes that overlaps no other, aligned to [`PART_ALIGN`].
    pub fn allocate(&mut self, len: usize) -> io::Result<Block> {
        let len = len.next_multiple_of(PART_ALIGN);
        if let Some(chunk) = self.chunks.last_mut().filter(|chunk| chunk.is_free()) {
            chunk.used = CHUNK_HEADER;
        }
        if self.chunks.last().is_none_or(|chunk| chunk.mapping.size() - chunk.used < len) {
            self.switch_chunk(len.saturating_add(CHUNK_HEADER))?;
        }
        let chunk = self.chunks.last_mut().expect("there is a chunk with room");
        let (at, end) = (chunk.used, chunk.used + len);
        if end > chunk.committed {
            chunk.committed = self.file.commit(&chunk.mapping, chunk.committed..end)?;
        }
        chunk.used = end;
        Ok(Block { chunk: chunk.mapping.clone(), at })
    }

    /// Keeps the newest block from reuse until the other side [gives it back](Block::give_back).
    pub fn lend(&mut self) {
        if let Some(chunk) = self.chunks.last_mut() {
            chunk.lent += 1;
        }
    }

    /// Lets go of all chunks.
    pub fn clear(&mut self) {
        self.chunks.clear();
    }

    fn switch_chunk(&mut self, size: usize) -> io::Result<()> {
        let fits = |chunk: &Chunk| chunk.mapping.size() >= size && chunk.is_free();
        let mut chunk = match self.chunks.iter().rposition(fits) {
            Some(index) => self.chunks.remove(index),
            None => {
                self.chunks.retain(|chunk| !chunk.is_free());
                // Doubling keeps the chunks few, and the slack lets a growing argument stay in one.
                // Neither takes memory until it is used.
                let busy = self.chunks.iter().map(|chunk| chunk.mapping.size()).sum::<usize>();
                let generous = size.saturating_add(size / 2).max(busy).max(SMALLEST_CHUNK);
                let mapping = self.file.allocate(generous).or_else(|_| self.file.allocate(size))?;
                Chunk { mapping: Arc::new(mapping), used: 0, committed: 0, lent: 0 }
            }
        };
        chunk.used = CHUNK_HEADER;
        self.chunks.push(chunk);
        Ok(())
    }
}

/// The reading side: mappings of the chunks that the other side has used lately.
pub struct Views {
    file: Arc<SharedFile>,
    chunks: Vec<Arc<Mapping>>,
}

impl Views {
    const KEPT: usize = 8;

    /// With nothing mapped yet.
    pub fn new(file: Arc<SharedFile>) -> Self {
        Self { file, chunks: Vec::new() }
    }

    /// The chunk that has this place in the other side's file.
    pub fn chunk(&mut self, offset: u64, size: u64) -> io::Result<Arc<Mapping>> {
        let is_it = |chunk: &&Arc<Mapping>| chunk.offset() == offset && chunk.size() as u64 == size;
        if let Some(chunk) = self.chunks.iter().rfind(is_it) {
            return Ok(chunk.clone());
        }
        if size < CHUNK_HEADER as u64 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        if self.chunks.len() == Self::KEPT {
            self.chunks.remove(0);
        }
        let chunk = Arc::new(self.file.map(offset, size)?);
        self.chunks.push(chunk.clone());
        Ok(chunk)
    }

    /// Frees the chunks' memory as soon as it has been read. The other side must not use them again.
    pub fn free(&mut self) {
        self.chunks.drain(..).for_each(|chunk| chunk.free_on_drop());
    }
}
