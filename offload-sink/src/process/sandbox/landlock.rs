//! The files that a confined sink may open. See `landlock(7)`.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};

use super::{check, failure};
use crate::process::loaded;
use crate::wire::handshake::Policy;

const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const REMOVE_DIR: u64 = 1 << 4;
const REMOVE_FILE: u64 = 1 << 5;
const MAKE_DIR: u64 = 1 << 7;
const MAKE_REG: u64 = 1 << 8;
const REFER: u64 = 1 << 13;
const TRUNCATE: u64 = 1 << 14;

const READ: u64 = READ_FILE | READ_DIR;
/// No symbolic link, pipe or device, with which a sink could mislead whoever reads the folder next.
const WRITE: u64 =
    READ | WRITE_FILE | TRUNCATE | REMOVE_DIR | REMOVE_FILE | MAKE_DIR | MAKE_REG | REFER;
/// A rule for anything but a folder may name only these.
const OF_A_FILE: u64 = READ_FILE | WRITE_FILE | TRUNCATE;

/// What ordinary code expects. A backtrace takes its names from the executable.
const ALWAYS: [(&str, u64); 3] =
    [("/dev/null", WRITE), ("/dev/urandom", READ), ("/proc/self/exe", READ)];

/// Abstract Unix sockets and signals.
const ALL_SCOPES: u64 = 0b11;

#[repr(C)]
struct RulesetAttributes {
    handled_access_fs: u64,
    handled_access_net: u64,
    scoped: u64,
}

#[repr(C, packed)]
struct PathBeneath {
    allowed_access: u64,
    parent_fd: RawFd,
}

pub(super) struct Ruleset {
    fd: OwnedFd,
    /// The rights that it refuses wherever no rule grants them.
    handled: u64,
}

impl Ruleset {
    pub(super) fn new(policy: &Policy) -> io::Result<Self> {
        const MISSING: &str = "it needs Landlock, which comes with Linux 5.13, must be among the \
            kernel's `lsm=`, and is not offered by an emulator";
        let empty = Self::empty(policy.newest_landlock).map_err(|error| failure(MISSING, error))?;
        for (path, rights) in ALWAYS {
            // A container may lack a device, and an executable may be a file in memory.
            let _ = empty.grant(path.as_ref(), rights);
        }
        if let Some(library) = loaded::find_own().filter(|ours| !ours.is_executable) {
            let _ = empty.grant(library.name.as_ref(), READ);
        }
        for (paths, rights) in [(&policy.read, READ), (&policy.write, WRITE)] {
            for path in paths {
                empty.grant(path, rights).map_err(|error| {
                    let path = path.display();
                    failure(&format!("it cannot be granted {path}, which must exist there"), error)
                })?;
            }
        }
        Ok(empty)
    }

    fn empty(newest: Option<u32>) -> io::Result<Self> {
        const ASK_VERSION: usize = 1;
        let create = libc::SYS_landlock_create_ruleset;
        // SAFETY: this form reads no memory.
        let version = check(unsafe { libc::syscall(create, 0usize, 0usize, ASK_VERSION) })?;
        let (rights, scoped) = match newest.unwrap_or(u32::MAX).min(version as u32) {
            0 => return Err(io::ErrorKind::Unsupported.into()),
            1 => (13, 0),
            2 => (14, 0),
            3 | 4 => (15, 0),
            5 => (16, 0),
            6.. => (16, ALL_SCOPES),
        };
        let handled = (1 << rights) - 1;
        let attributes =
            RulesetAttributes { handled_access_fs: handled, handled_access_net: 0, scoped };
        // SAFETY: the attributes have this size, and an older kernel accepts the zeros that it does not
        // know. The result is a new descriptor.
        let fd = unsafe {
            let fd = check(libc::syscall(create, &attributes, size_of_val(&attributes), 0usize))?;
            OwnedFd::from_raw_fd(fd as RawFd)
        };
        Ok(Self { fd, handled })
    }

    fn grant(&self, path: &Path, rights: u64) -> io::Result<()> {
        const PATH_BENEATH: usize = 1;
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir();
        let allowed_access = rights & self.handled & if is_folder { u64::MAX } else { OF_A_FILE };
        let rule = PathBeneath { allowed_access, parent_fd: file.as_raw_fd() };
        let (add, ruleset) = (libc::SYS_landlock_add_rule, self.fd.as_raw_fd());
        // SAFETY: the rule has the layout that its kind asks for.
        check(unsafe { libc::syscall(add, ruleset, PATH_BENEATH, &rule, 0usize) }).map(drop)
    }

    /// For this thread, and those that it starts.
    pub(super) fn enforce(self) -> io::Result<()> {
        // SAFETY: it reads no memory.
        let result =
            unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.fd.as_raw_fd(), 0usize) };
        check(result).map(drop).map_err(|error| failure("Landlock refuses to confine it", error))
    }
}
