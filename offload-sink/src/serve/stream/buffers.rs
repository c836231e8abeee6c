//! The sink's copies of the source's buffers.
//!
//! Only the source knows who may touch which bytes when, and its scheduler keeps writers apart.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io, slice};

use crate::sync::Lock;
use crate::wire::stream::{Allocator, BufferName, Mapping, malformed};

/// One buffer's memory, which lasts while a call or a transfer holds it.
#[derive(Clone)]
pub(super) struct Buffer(Arc<Memory>);

struct Memory {
    mapping: Mapping,
    /// Until this is set, a range must be committed before each use.
    is_committed: AtomicBool,
}

/// A smaller buffer is committed whole.
const SMALLEST_RESERVED: u64 = 4 << 20;

impl Buffer {
    /// Makes `range` usable, if it lies inside and there is memory for it.
    pub(super) fn commit(self, range: Range<u64>, allocator: &Allocator) -> Option<Self> {
        let range = self.range(range.start, range.end - range.start).ok()?;
        if !self.0.is_committed.load(Acquire) {
            allocator.commit(&self.0.mapping, range.clone()).then_some(())?;
            self.0.is_committed.fetch_or(range == self.all(), Release);
        }
        Some(self)
    }

    pub(super) fn memory(&self) -> *mut [u8] {
        self.0.mapping.as_ptr()
    }

    fn all(&self) -> Range<usize> {
        0..self.0.mapping.as_ptr().len()
    }

    /// The range of `len` bytes from `at`, which must lie inside the buffer.
    pub(super) fn range(&self, at: u64, len: u64) -> io::Result<Range<usize>> {
        let end = at.checked_add(len).filter(|&end| end <= self.all().end as u64);
        Ok(at as usize
            ..end.ok_or_else(|| malformed("a transfer lies outside its buffer"))? as usize)
    }

    /// # Safety
    /// `range` is committed, and nothing writes it while the result lives.
    pub(super) unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the range is mapped and initialized, and the caller promises the rest.
        unsafe { slice::from_raw_parts(self.start_of(&range), range.len()) }
    }

    /// # Safety
    /// `range` is committed, and nothing else reads or writes it while the result lives.
    #[allow(clippy::mut_from_ref, reason = "the source's scheduler is the lock")]
    pub(super) unsafe fn bytes_mut(&self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { slice::from_raw_parts_mut(self.start_of(&range), range.len()) }
    }

    fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.all().end);
        self.0.mapping.as_ptr().cast::<u8>().wrapping_add(range.start)
    }
}

#[derive(Default)]
pub(super) struct Buffers(Mutex<HashMap<u64, Buffer>>);

impl Buffers {
    /// The buffer of this name, made of zeros if it is new. `None` if there is no room for it.
    pub(super) fn get(&self, name: BufferName, allocator: &Allocator) -> Option<Buffer> {
        let mut buffers = self.lock();
        if let Some(buffer) = buffers.get(&name.id) {
            return Some(buffer.clone());
        }
        let is_small = name.len < SMALLEST_RESERVED;
        let mapping = if is_small { allocator.map(name.len) } else { allocator.reserve(name.len) }?;
        let buffer = Buffer(Arc::new(Memory { mapping, is_committed: AtomicBool::new(is_small) }));
        buffers.insert(name.id, buffer.clone());
        Some(buffer)
    }

    pub(super) fn forget(&self, id: u64) {
        self.lock().remove(&id);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Buffer>> {
        self.0.locked()
    }
}
