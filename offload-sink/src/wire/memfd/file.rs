//! An anonymous file in memory, from which one side allocates and which the other may map.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{fs, io};

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::process::Resource;

use super::Mapping;
use super::extents::Extents;
use super::mapping::HUGE_PAGE;
use crate::process::{Role, role};
use crate::sync::Lock;

/// A `memfd`: it has no name to leave behind, and the size of `/dev/shm` does not limit it.
///
/// It is sealed against shrinking, so a mapping of it stays valid. Its size counts towards
/// `ulimit -f`, so a range is used again once its [`Lease`]s have ended.
pub struct SharedFile {
    file: fs::File,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    size: u64,
    free: Extents,
    /// The end of each leased range and the number of its leases, by its start.
    leased: BTreeMap<u64, (u64, usize)>,
    /// Whether free ranges may hold old bytes, because the kernel would not take their pages back.
    is_dirty: bool,
}

/// Keeps a range of a file from reuse. Its bytes are discarded when the first lease is dropped.
///
/// One must last until no process can write the range, or a late write would reach its next user.
pub struct Lease {
    file: Weak<SharedFile>,
    range: Range<u64>,
    is_first: bool,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(file) = self.file.upgrade().filter(|_| role() != Role::Forked) else { return };
        let (start, range) = (self.range.start, || self.range.clone());
        // The memory need not wait for the other leases.
        if self.is_first && file.space().leased[&start].1 > 1 {
            file.discard(range());
        }
        let mut space = file.space();
        if let Some((_, leases @ 2..)) = space.leased.get_mut(&start) {
            return *leases -= 1;
        }
        space.leased.remove(&start);
        drop(space);
        let discarded = file.discard(range());
        let mut space = file.space();
        space.is_dirty |= !discarded;
        space.free.give_back(range());
    }
}

impl SharedFile {
    /// An empty file.
    pub fn create() -> io::Result<Self> {
        crate::process::watch_forks();
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file =
            crate::process::descriptors::make(|| rustix::fs::memfd_create(c"offload", flags))?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok(Self::received(file))
    }

    /// A file that the source created, and sent.
    pub fn received(file: OwnedFd) -> Self {
        Self { file: file.into(), space: Mutex::default() }
    }

    /// Maps `len` bytes of zeros for good. They take no memory until [committed](Self::commit).
    ///
    /// Beyond `ulimit -f`, the error is [`io::ErrorKind::FileTooLarge`].
    pub fn allocate(&self, len: usize) -> io::Result<Mapping> {
        let unit = if len >= HUGE_PAGE { HUGE_PAGE } else { rustix::param::page_size() };
        let too_large = || io::Error::from(io::ErrorKind::OutOfMemory);
        let len = len.max(1).checked_next_multiple_of(unit).ok_or_else(too_large)?;
        let mut space = self.space();
        let range = space.free.take(len as u64, unit as u64).ok_or_else(too_large)?;
        let size = space.size;
        let map = || {
            if range.end <= size {
                return Mapping::new(self.file.as_fd(), range.start, len);
            }
            check_size_limit(range.end)?;
            let mapping = Mapping::new(self.file.as_fd(), range.start, len)?;
            rustix::fs::ftruncate(&self.file, range.end)?;
            Ok(mapping)
        };
        let mut mapping = map().inspect_err(|_| space.free.give_back(range.clone()))?;
        space.size = size.max(range.end);
        let stale =
            if space.is_dirty { size.clamp(range.start, range.end) - range.start } else { 0 };
        drop(space);
        mapping.zero(stale as usize);
        Ok(mapping)
    }

    /// Like [`allocate`](Self::allocate), for as long as the lease lasts.
    pub fn lease(self: &Arc<Self>, len: usize) -> io::Result<(Mapping, Lease)> {
        let mapping = self.allocate(len)?;
        let range = mapping.offset()..mapping.offset() + mapping.size() as u64;
        self.space().leased.insert(range.start, (range.end, 1));
        Ok((mapping, Lease { file: Arc::downgrade(self), range, is_first: true }))
    }

    /// One more lease of the range that starts at `offset`, if that has any.
    pub fn lease_again(self: &Arc<Self>, offset: u64) -> Option<Lease> {
        let mut space = self.space();
        let (end, leases) = space.leased.get_mut(&offset)?;
        *leases += 1;
        Some(Lease { file: Arc::downgrade(self), range: offset..*end, is_first: false })
    }

    /// The range that starts at `offset`, if that is leased.
    pub fn leased_range(&self, offset: u64) -> Option<Range<u64>> {
        self.space().leased.get(&offset).map(|&(end, _)| offset..end)
    }

    /// Gives the pages of a range back to the system, after which every mapping reads zeros there.
    /// Returns false if the kernel refuses, as gVisor does.
    pub fn discard(&self, range: Range<u64>) -> bool {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let punch =
            || rustix::fs::fallocate(&self.file, flags, range.start, range.end - range.start);
        rustix::io::retry_on_intr(punch).is_ok()
    }

    /// Makes the file at least this long, whoever else is doing so.
    pub(crate) fn grow_to(&self, size: u64) -> io::Result<()> {
        check_size_limit(size)?;
        let grow = || rustix::fs::fallocate(&self.file, FallocateFlags::empty(), size - 1, 1);
        Ok(rustix::io::retry_on_intr(grow)?)
    }

    /// Copies `bytes` into the file, which grows to hold them.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        check_size_limit(offset + bytes.len() as u64)?;
        self.file.write_all_at(bytes, offset)
    }

    /// Fills `into` from the file, and with zeros beyond its end.
    pub fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let held = self.file.metadata()?.len().saturating_sub(offset).min(into.len() as u64);
        let (held, beyond) = into.split_at_mut(held as usize);
        beyond.fill(0);
        self.file.read_exact_at(held, offset)
    }

    /// Adds one to a byte of the file, without mapping it.
    pub(super) fn increment(&self, offset: u64) -> io::Result<()> {
        let mut byte = [0u8];
        if rustix::io::pread(&self.file, &mut byte, offset)? == 1 {
            check_size_limit(offset + 1)?;
            rustix::io::pwrite(&self.file, &[byte[0].wrapping_add(1)], offset)?;
        }
        Ok(())
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.locked()
    }

    /// Refuses a size that no commit could ever back whole.
    pub fn check_fits_memory(len: usize) -> io::Result<()> {
        check_available(len)
    }

    /// Backs a range of one of this file's mappings with memory, so that a shortage is an error here
    /// and not a signal later. Returns the end of what is now backed, which may be further.
    pub fn commit(&self, mapping: &Mapping, range: Range<usize>) -> io::Result<usize> {
        check_available(range.len())?;
        let back = |range: Range<usize>| loop {
            let offset = mapping.offset() + range.start as u64;
            match rustix::fs::fallocate(
                &self.file,
                FallocateFlags::empty(),
                offset,
                range.len() as u64,
            ) {
                Err(Errno::INTR) => {}
                outcome => return outcome,
            }
        };
        if mapping.size() < HUGE_PAGE {
            back(range.start..mapping.size())?;
            return Ok(mapping.size());
        }
        // Huge pages are ten times cheaper to fill, and collapsing makes them even where shared
        // memory gets none by default. Kernels before 6.1 refuse.
        let range = range.start / HUGE_PAGE * HUGE_PAGE..range.end.next_multiple_of(HUGE_PAGE);
        for at in range.clone().step_by(HUGE_PAGE) {
            back(at..at + 1)?;
        }
        if !mapping.collapse(range.clone()) {
            back(range.clone())?;
        }
        Ok(range.end)
    }

    /// Maps a range that the other side allocated, after checking that it exists.
    pub fn map(&self, offset: u64, len: u64) -> io::Result<Mapping> {
        let size = rustix::fs::fstat(&self.file)?.st_size as u64;
        match (offset.checked_add(len), usize::try_from(len)) {
            (Some(end), Ok(len)) if end <= size => Mapping::new(self.file.as_fd(), offset, len),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Refuses what would raise SIGXFSZ.
fn check_size_limit(size: u64) -> io::Result<()> {
    if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|most| size > most) {
        let text = "shared memory counts towards `ulimit -f`; raise that";
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, text));
    }
    Ok(())
}

/// Refuses what would only wake the out-of-memory killer.
fn check_available(len: usize) -> io::Result<()> {
    const WORTH_CHECKING: usize = 64 << 20;
    match (len >= WORTH_CHECKING).then(available_memory).flatten() {
        Some(available) if len as u64 > available => Err(io::Error::new(
            io::ErrorKind::OutOfMemory,
            format!("only {available} bytes of memory are available"),
        )),
        _ => Ok(()),
    }
}

fn available_memory() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = |name: &str| -> Option<u64> {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim().trim_end_matches(" kB").parse().ok()
    };
    let free = (kib("MemAvailable:")? + kib("SwapFree:")?) << 10;
    Some(crate::process::cgroup::memory_limit().map_or(free, |limit| limit.min(free)))
}
