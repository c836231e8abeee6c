//! An anonymous file in memory, from which one side allocates and which the other may map.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::process::Resource;

use super::Mapping;
use super::mapping::HUGE_PAGE;

/// A `memfd`: it has no name to leave behind, and the size of `/dev/shm` does not limit it.
///
/// It is sealed against shrinking, and offsets are never reused. So a mapping of it stays valid, and
/// a late write by a dying peer lands in memory that nobody reads.
pub struct SharedFile {
    file: OwnedFd,
    end: Mutex<u64>,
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
        Self { file, end: Mutex::new(0) }
    }

    /// Maps `len` new bytes of zeros, which take no memory until [committed](Self::commit).
    pub fn allocate(&self, len: usize) -> io::Result<Mapping> {
        let unit = if len >= HUGE_PAGE { HUGE_PAGE } else { rustix::param::page_size() };
        let too_large = || io::Error::from(io::ErrorKind::OutOfMemory);
        let len = len.max(1).checked_next_multiple_of(unit).ok_or_else(too_large)?;
        let mut end = self.end.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = end.next_multiple_of(unit as u64);
        let new_end = offset.checked_add(len as u64).ok_or_else(too_large)?;
        // Growing past this limit would raise SIGXFSZ.
        if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|most| new_end > most) {
            return Err(io::Error::other("shared memory counts towards `ulimit -f`; raise that"));
        }
        let mapping = Mapping::new(self.file.as_fd(), offset, len)?;
        rustix::fs::ftruncate(&self.file, new_end)?;
        *end = new_end;
        Ok(mapping)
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
