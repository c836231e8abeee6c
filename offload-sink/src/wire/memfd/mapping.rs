//! A range of a shared file, mapped.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::{io, slice};

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use super::copy;
use crate::process::{Role, role};

pub(super) const HUGE_PAGE: usize = 2 << 20;

/// A type that another process may change at any time.
///
/// # Safety
/// It consists of atomic integers.
pub unsafe trait Atomics {}

// SAFETY: it is one.
unsafe impl Atomics for AtomicU64 {}
// SAFETY: as above.
unsafe impl Atomics for AtomicU8 {}

/// Shared memory. Forked children do not get it.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    /// The address space that was taken, which is larger where `start` had to be aligned.
    reserved: (*mut u8, usize),
    offset: u64,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: the safe methods treat the memory as changing under them.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps a range that lies within a file that cannot shrink, so that no access raises SIGBUS.
    pub(super) fn new(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        Self::map(file, offset, len).map_err(|error| match error.kind() {
            // A mapping takes no memory, so that is not what has run out.
            kind @ io::ErrorKind::OutOfMemory => io::Error::new(
                kind,
                "there is no room for another mapping; raise `ulimit -v` or `vm.max_map_count`",
            ),
            _ => error,
        })
    }

    fn map(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        let both = ProtFlags::READ | ProtFlags::WRITE;
        let slack = if len >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let total = len.checked_add(slack).ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the kernel picks a free place, and `FIXED` replaces only a part of that.
        unsafe {
            let base = match slack {
                0 => mm::mmap(ptr::null_mut(), len, both, MapFlags::SHARED, file, offset)?,
                _ => mm::mmap_anonymous(
                    ptr::null_mut(),
                    total,
                    ProtFlags::empty(),
                    MapFlags::PRIVATE,
                )?,
            };
            let start = base.map_addr(|address| address.next_multiple_of(slack.max(1)));
            let mapping = Self {
                start: NonNull::new_unchecked(start.cast()),
                len,
                reserved: (base.cast(), total),
                offset,
            };
            if slack != 0 {
                mm::mmap(start, len, both, MapFlags::SHARED | MapFlags::FIXED, file, offset)?;
            }
            mm::madvise(base, total, Advice::LinuxDontFork)?;
            Ok(mapping)
        }
    }

    /// Makes any later write through it a crash.
    pub(super) fn forbid_writes(&mut self) -> io::Result<()> {
        // SAFETY: this is the mapping's own range, and nothing borrows it.
        Ok(unsafe { mm::mprotect(self.start.as_ptr().cast(), self.len, MprotectFlags::READ) }?)
    }

    /// Where the mapping starts in its file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Zeroes the first `len` bytes.
    pub(super) fn zero(&mut self, len: usize) {
        // SAFETY: the range is in bounds, and nothing borrows the mapping.
        unsafe { self.range(0..len).cast::<u8>().write_bytes(0, len) }
    }

    /// The atomics at byte `at`.
    #[inline]
    pub fn atomics<T: Atomics>(&self, at: usize) -> &T {
        let place = self.range(at..at + size_of::<T>()).cast::<T>();
        assert!(place.is_aligned());
        // SAFETY: it is in bounds and aligned, and every bit pattern is valid at every time.
        unsafe { &*place }
    }

    /// A pointer to these bytes. It panics if they are out of bounds.
    #[inline]
    pub fn range(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        ptr::slice_from_raw_parts_mut(self.start.as_ptr().wrapping_add(range.start), range.len())
    }

    /// Copies `data` to byte `at`.
    ///
    /// # Safety
    /// No other thread of this process uses those bytes.
    #[inline]
    pub unsafe fn write(&self, at: usize, data: &[u8]) {
        // SAFETY: the range is in bounds, and the caller has it to itself.
        unsafe { copy::copy(data.as_ptr(), self.range(at..at + data.len()).cast(), data.len()) }
    }

    /// Copies from byte `at`, and returns the copy. A faulty peer can make it garbage, and no worse.
    ///
    /// # Safety
    /// No other thread of this process writes those bytes.
    #[inline]
    pub unsafe fn read<'a>(&self, at: usize, into: &'a mut [MaybeUninit<u8>]) -> &'a mut [u8] {
        let (to, len) = (into.as_mut_ptr().cast::<u8>(), into.len());
        // SAFETY: the range is in bounds, and the copy initializes all of `into`.
        unsafe {
            copy::copy(self.range(at..at + len).cast(), to, len);
            slice::from_raw_parts_mut(to, len)
        }
    }

    /// Asks for huge pages under `range`, each of which must have one small page present.
    pub(super) fn collapse(&self, range: Range<usize>) -> bool {
        const MADV_COLLAPSE: i32 = 25;
        // SAFETY: this changes how the range is backed, and not what it holds.
        unsafe { libc::madvise(self.range(range.clone()).cast(), range.len(), MADV_COLLAPSE) == 0 }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A forked child has no such mapping, and may have put another at its address.
        if role() == Role::Forked {
            return;
        }
        // SAFETY: nothing borrows the mapping any more.
        let _ = unsafe { mm::munmap(self.reserved.0.cast(), self.reserved.1) };
    }
}
