//! Confining this process for good, with no privilege and no namespace.
//!
//! [`landlock`] decides which files it may open. A [`seccomp`] filter lets only the listed
//! [`syscalls`] through, and so also covers all that an old Landlock does not.

mod environment;
mod landlock;
mod seccomp;
mod syscalls;

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use crate::wire::handshake::Policy;

/// Confines this process, which must have one thread. After an error, it must run nothing of the user's.
pub(super) fn enter(policy: &Policy, memory_limit: Option<u64>) -> io::Result<()> {
    let files = landlock::Ruleset::new(policy)?;
    check_is_alone()?;
    environment::keep_only(&policy.variables);
    // A core file would be written for it, or be handed to a program that runs as root.
    lower_for_good(Resource::Core, 0)?;
    memory_limit.map_or(Ok(()), |limit| lower_for_good(Resource::Data, limit))?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .and_then(|()| set_no_new_privs(true))
        .map_err(|error| failure("it cannot give up its privileges", error))?;
    files.enforce()?;
    seccomp::install(syscalls::rules(policy.network)).map_err(|error| {
        failure("it needs seccomp filters, which this kernel or emulator does not offer", error)
    })
}

/// Landlock and capabilities hold for one thread, and for those that it starts.
fn check_is_alone() -> io::Result<()> {
    let tasks = rustix::fs::stat(c"/proc/self/task")
        .map_err(|error| failure("it needs /proc, to count its threads", error))?;
    // The folder has a link for each thread, beside the usual two.
    if tasks.st_nlink == 3 {
        return Ok(());
    }
    Err(io::Error::other(
        "the constructor of a library has started threads, which would stay unconfined; for OpenBLAS \
         use `ProcessBuilder::threads(1)`, or else load the library in `on_start`",
    ))
}

fn lower_for_good(resource: Resource, limit: u64) -> io::Result<()> {
    let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
    setrlimit(resource, Rlimit { current: limit, maximum: limit })
        .map_err(|error| failure("it cannot lower its limits", error))
}

fn failure(what: &str, cause: impl Into<io::Error>) -> io::Error {
    io::Error::other(format!("{what}: {}", cause.into()))
}

/// The result of `libc::syscall`.
fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
