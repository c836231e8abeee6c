//! The reading side of an arena.

use std::sync::Arc;
use std::{io, mem};

use super::SharedFile;
use super::chunk::{BLOCK_ALIGN, Block, Handle, LOAN_HEADER};

const KEPT: usize = 8;

/// Where the other side says that a block is.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    /// The chunk's place in the file.
    pub(crate) offset: u64,
    pub(crate) size: u64,
    /// The block's place in the chunk.
    pub(crate) at: u64,
    pub(crate) len: u64,
}

impl Address {
    fn is_valid(self) -> bool {
        self.offset.checked_add(self.size).is_some()
            && self.at.is_multiple_of(BLOCK_ALIGN as u64)
            && self.at.checked_add(self.len).is_some_and(|end| end <= self.size)
    }
}

/// Mappings of the chunks that the other side has used lately.
pub struct Views {
    file: Arc<SharedFile>,
    is_read_only: bool,
    limit: Option<u64>,
    /// Each with whether it has been used since the last trim.
    chunks: Vec<(Arc<Handle>, bool)>,
}

impl Views {
    /// With nothing mapped yet.
    pub fn new(file: Arc<SharedFile>) -> Self {
        Self { file, is_read_only: false, limit: None, chunks: Vec::new() }
    }

    /// For a file whose ranges are reused while they may still be mapped here, so that a wild write
    /// must not reach them.
    pub(crate) fn read_only(file: Arc<SharedFile>) -> Self {
        Self { is_read_only: true, ..Self::new(file) }
    }

    /// For the file of a sink that is confined, if it has a `limit` on the size of a block.
    pub fn limited(file: Arc<SharedFile>, limit: Option<u64>) -> Self {
        Self { limit, ..Self::new(file) }
    }

    /// What [`limited`](Self::limited) was given.
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    fn map(&self, offset: u64, len: u64) -> io::Result<Arc<Handle>> {
        let mut mapping = self.file.map(offset, len)?;
        if self.is_read_only {
            mapping.forbid_writes()?;
        }
        Ok(Handle::of_view(mapping))
    }

    /// Maps a block. Garbage gives [`io::ErrorKind::InvalidInput`], and a block beyond the limit
    /// [`io::ErrorKind::QuotaExceeded`].
    pub(crate) fn block(&mut self, address: Address) -> io::Result<Block> {
        if !address.is_valid() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let Address { offset, size, at, len } = address;
        let chunk = match self.limit {
            Some(limit) if len > limit => return Err(io::ErrorKind::QuotaExceeded.into()),
            // A file can have holes enough to fill any address space.
            Some(limit) if size / 2 > limit => Err(io::ErrorKind::OutOfMemory.into()),
            _ => self.chunk(offset, size),
        };
        match chunk {
            Ok(chunk) => Ok(Block { chunk, at: at as usize }),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Err(error),
            // Address space is short, and the block alone may be far smaller.
            Err(_) => {
                self.clear();
                let page = rustix::param::page_size() as u64;
                let start = at.saturating_sub(LOAN_HEADER as u64) / page * page;
                let chunk = self.map(offset + start, at + len - start)?;
                Ok(Block { chunk, at: (at - start) as usize })
            }
        }
    }

    /// Likewise for a block that was lent. One that there is no room to map is given back.
    pub(crate) fn borrow(&mut self, address: Address) -> io::Result<Block> {
        let header =
            address.at.checked_sub(LOAN_HEADER as u64).ok_or(io::ErrorKind::InvalidInput)?;
        self.block(address).inspect_err(|error| {
            if error.kind() != io::ErrorKind::InvalidInput {
                let _ = self.file.increment(address.offset + header);
            }
        })
    }

    fn chunk(&mut self, offset: u64, size: u64) -> io::Result<Arc<Handle>> {
        let is_it = |chunk: &Handle| chunk.offset() == offset && chunk.size() as u64 == size;
        if let Some((chunk, used)) = self.chunks.iter_mut().rfind(|(chunk, _)| is_it(chunk)) {
            *used = true;
            return Ok(chunk.clone());
        }
        if self.chunks.len() == KEPT {
            self.chunks.remove(0);
        }
        let chunk = self.map(offset, size)?;
        self.chunks.push((chunk.clone(), true));
        Ok(chunk)
    }

    /// Unmaps the chunks that have not been used since the last time. Returns whether any are left.
    pub fn trim(&mut self) -> bool {
        self.chunks.retain_mut(|(_, used)| mem::take(used));
        !self.chunks.is_empty()
    }

    /// Unmaps every chunk, as soon as its blocks have been read.
    pub fn clear(&mut self) {
        self.chunks.clear();
    }
}
