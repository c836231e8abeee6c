//! One mapping of an arena, and the blocks that are cut from it.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, fence};
use std::{io, mem};

use super::mapping::HUGE_PAGE;
use super::{Lease, Mapping, SharedFile};

/// The alignment of every block.
pub const BLOCK_ALIGN: usize = 64;

/// The room before a block that is lent. The other side adds one to its first byte when it is done.
pub(super) const LOAN_HEADER: usize = 2 * BLOCK_ALIGN;

/// A chunk's mapping. In the arena's own process, each block has one of these to itself, and is in use
/// while that has clones.
pub(crate) struct Handle(Arc<(Mapping, Option<Lease>)>);

impl Handle {
    /// For a chunk of the other side.
    pub(super) fn of_view(mapping: Mapping) -> Arc<Self> {
        Arc::new(Self(Arc::new((mapping, None))))
    }
}

impl Deref for Handle {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        &self.0.0
    }
}

/// A range of a chunk. In the arena's own process, it is free once its clones are dropped.
#[derive(Clone)]
pub struct Block {
    pub(crate) chunk: Arc<Handle>,
    /// Where the block starts in it.
    pub(crate) at: usize,
}

impl Block {
    /// Gives back a block that the other side lent.
    pub fn give_back(&self) {
        self.chunk.atomics::<AtomicU8>(self.at - LOAN_HEADER).fetch_add(1, Release);
    }
}

/// A block, as its chunk remembers it.
struct Cut {
    range: Range<usize>,
    handle: Arc<Handle>,
    /// If it is lent, what its header will say once it is back.
    back_at: Option<u8>,
}

impl Cut {
    fn is_lent(&self) -> bool {
        let header = || self.handle.atomics::<AtomicU8>(self.range.start).load(Acquire);
        self.back_at.is_some_and(|back| back != header())
    }

    fn is_free(&self) -> bool {
        let free = Arc::strong_count(&self.handle) == 1 && !self.is_lent();
        // Orders the reuse after the reads of the thread that dropped the last clone.
        fence(Acquire);
        free
    }
}

/// Blocks are cut at a cursor. It moves back over blocks that are free, and forward over the others.
pub(super) struct Chunk {
    memory: Handle,
    /// The blocks on each side of the cursor, the nearest last.
    behind: Vec<Cut>,
    ahead: Vec<Cut>,
    /// The handles of free blocks, so that a new block allocates nothing.
    spare: Vec<Arc<Handle>>,
    /// Up to here, it is backed with memory.
    committed: usize,
    /// How far new blocks have reached since the last trim.
    reach: usize,
    /// How many blocks the last trim left beyond `committed`.
    stragglers: usize,
}

impl Chunk {
    pub(super) fn new(file: &Arc<SharedFile>, size: usize) -> io::Result<Self> {
        let (mapping, lease) = file.lease(size)?;
        let memory = Handle(Arc::new((mapping, Some(lease))));
        let (behind, ahead, spare) = Default::default();
        Ok(Self { memory, behind, ahead, spare, committed: 0, reach: 0, stragglers: 0 })
    }

    pub(super) fn size(&self) -> usize {
        self.memory.size()
    }

    pub(super) fn reach(&self) -> usize {
        self.reach
    }

    /// Whether it knows of no block.
    pub(super) fn is_empty(&self) -> bool {
        self.behind.is_empty() && self.ahead.is_empty()
    }

    fn cursor(&self) -> usize {
        self.behind.last().map_or(0, |cut| cut.range.end)
    }

    /// Moves the cursor to the next room for `len` bytes. Returns false if there is none.
    pub(super) fn seek(&mut self, len: usize) -> bool {
        while let Some(cut) = self.behind.pop_if(|cut| cut.is_free()) {
            self.spare.push(cut.handle);
        }
        while self.ahead.last().map_or(self.size(), |cut| cut.range.start) - self.cursor() < len {
            match self.ahead.pop() {
                Some(cut) if cut.is_free() => self.spare.push(cut.handle),
                Some(cut) => self.behind.push(cut),
                None => return false,
            }
        }
        true
    }

    /// Takes the `len` bytes that [`seek`](Self::seek) found. If `lent`, they include the header.
    pub(super) fn cut(&mut self, file: &SharedFile, len: usize, lent: bool) -> io::Result<Block> {
        let range = self.cursor()..self.cursor() + len;
        if range.end > self.committed {
            self.committed = file.commit(&self.memory, self.committed..range.end)?;
        }
        self.reach = self.reach.max(range.end);
        let handle = self.spare.pop().unwrap_or_else(|| Arc::new(Handle(self.memory.0.clone())));
        let back_at =
            lent.then(|| handle.atomics::<AtomicU8>(range.start).load(Acquire).wrapping_add(1));
        let at = range.start + if lent { LOAN_HEADER } else { 0 };
        self.behind.push(Cut { range, handle: handle.clone(), back_at });
        Ok(Block { chunk: handle, at })
    }

    /// Forgets the free blocks, and moves the cursor to the start. Returns the bytes in use.
    pub(super) fn rewind(&mut self) -> usize {
        self.ahead.extend(self.behind.drain(..).rev());
        self.spare.extend(self.ahead.extract_if(.., |cut| cut.is_free()).map(|cut| cut.handle));
        self.ahead.iter().map(|cut| cut.range.len()).sum()
    }

    /// After a rewind, gives back the free pages that no new block has reached since the last time.
    pub(super) fn trim(&mut self, file: &SharedFile) {
        let kept = mem::take(&mut self.reach).next_multiple_of(HUGE_PAGE).min(self.size());
        let beyond =
            self.ahead.iter().rev().map(|cut| cut.range.clone()).filter(|cut| cut.end > kept);
        let stragglers = beyond.clone().count();
        if self.committed > kept || stragglers != self.stragglers {
            let (page, mut from) = (rustix::param::page_size(), kept);
            for used in beyond.chain(Some(self.size()..self.size())) {
                let gap = from.next_multiple_of(page)..used.start / page * page;
                if !gap.is_empty() {
                    let offset = self.memory.offset();
                    file.discard(offset + gap.start as u64..offset + gap.end as u64);
                }
                from = used.end;
            }
        }
        (self.committed, self.stragglers) = (self.committed.min(kept), stragglers);
        self.spare = Vec::new();
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // The end of the lease would erase what the other side has yet to read.
        if self.behind.iter().chain(&self.ahead).any(Cut::is_lent) {
            mem::forget(self.memory.0.clone());
        }
    }
}
