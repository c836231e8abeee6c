//! Turning an executable into a sink, and what a sink must do for itself because `main` never runs.

pub mod cgroup;
pub mod cpus;
pub mod descriptors;
mod entry;
mod loaded;
pub(crate) mod memory_limit;
pub mod orphans;
mod out_of_memory;
pub mod output;
pub(crate) mod overflow;
pub mod panics;
pub(crate) mod relay;
#[cfg_attr(
    not(all(
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_endian = "little",
        target_pointer_width = "64"
    )),
    path = "sandbox/unsupported.rs"
)]
mod sandbox;
pub(crate) mod setup;
mod signals;
pub mod suspects;
mod terminal;

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use rustix::process::Signal;

pub(crate) use entry::in_forked_children;
pub use loaded::is_in_main_executable;
pub use output::flush;

/// What this process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    /// It makes calls.
    Source,
    /// It runs them.
    Sink,
    /// It was forked from a source that had started a sink, and owns none of its parent's links.
    Forked,
}

static ROLE: AtomicU8 = AtomicU8::new(Role::Source as u8);

/// What this process is.
#[inline]
pub fn role() -> Role {
    match ROLE.load(Relaxed) {
        0 => Role::Source,
        1 => Role::Sink,
        _ => Role::Forked,
    }
}

static IS_CONFINED: AtomicBool = AtomicBool::new(false);

/// Whether this process is a sink in a sandbox.
#[inline]
pub fn is_confined() -> bool {
    IS_CONFINED.load(Relaxed)
}

/// From now on, children that this source forks have [`Role::Forked`].
pub fn watch_forks() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| in_forked_children(mark_forked));
}

extern "C" fn mark_forked() {
    ROLE.store(Role::Forked as u8, Relaxed);
}

/// Ends the sink in order: flushes its output, runs C's exit handlers, and exits with code zero.
pub(crate) fn exit() -> ! {
    std::process::exit(0)
}

/// Ends the sink and its children at once, because the source is gone.
pub(crate) fn abandon() -> ! {
    let pid = rustix::process::getpid();
    // The group exists only if this process leads one, so no stranger is hit.
    let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    let _ = rustix::process::kill_process(pid, Signal::KILL);
    std::process::abort()
}
