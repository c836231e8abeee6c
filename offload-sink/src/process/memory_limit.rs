//! The limit on a sink's private memory, which is `RLIMIT_DATA` wherever that works.

use std::{fs, io, ptr};

use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Pid, Resource, Rlimit, getpid, getrlimit, setrlimit};

/// Sets the limit, which must not be zero: Linux takes that for none.
pub(super) fn set(limit: u64) {
    let maximum = getrlimit(Resource::Data).maximum;
    let current = Some(limit.min(maximum.unwrap_or(u64::MAX)));
    // If this is refused, `is_enforced` says so.
    let _ = setrlimit(Resource::Data, Rlimit { current, maximum });
}

/// Fails unless the kernel would enforce `limit`.
pub(crate) fn check(limit: Option<u64>) -> io::Result<()> {
    if limit.is_none_or(is_enforced) { Ok(()) } else { Err(unenforced()) }
}

/// Tries to pass the limit. Linux before 4.7 and emulators accept one, and then ignore it.
fn is_enforced(limit: u64) -> bool {
    let Ok(len) = usize::try_from(limit) else { return true };
    let before = getrlimit(Resource::Data);
    set(limit);
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::NORESERVE);
    // SAFETY: the mapping is new, and is removed untouched.
    let passed = unsafe {
        rustix::mm::mmap_anonymous(ptr::null_mut(), len, access, flags | MapFlags::PRIVATE)
            .map(|start| rustix::mm::munmap(start, len))
    };
    let _ = setrlimit(Resource::Data, before);
    passed.is_err()
}

fn unenforced() -> io::Error {
    io::Error::other(
        "`memory_limit` cannot hold, because RLIMIT_DATA is ignored here; \
         use Linux 4.7 or later, or set no limit",
    )
}

/// A limit that another process enforces, by looking.
pub(crate) struct Watch {
    /// The limit, and what an emulator had used before the sink began.
    allowed: u64,
}

impl Watch {
    /// For a child that this process is about to fork. It fails if looking does not work either.
    pub(crate) fn if_needed(limit: Option<u64>) -> io::Result<Option<Self>> {
        let Some(limit) = limit.filter(|&limit| !is_enforced(limit)) else { return Ok(None) };
        let used = private_memory(getpid()).ok_or_else(unenforced)?;
        Ok(Some(Self { allowed: limit.saturating_add(used) }))
    }

    pub(crate) fn is_exceeded_by(&self, sink: Pid) -> bool {
        private_memory(sink).is_some_and(|used| used > self.allowed)
    }
}

/// The bytes of private memory that a process has touched.
fn private_memory(pid: Pid) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    let kib = |name: &str| {
        let size = status.lines().find_map(|line| line.strip_prefix(name))?;
        size.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    Some((kib("RssAnon:")? + kib("VmSwap:").unwrap_or(0)) << 10)
}
