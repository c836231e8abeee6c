//! Measuring and limiting the memory of this process.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::proc_field;

/// The bytes in the files that this process shares with its local sinks, mapped or not.
pub fn shared_memory() -> u64 {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
    let ours = descriptors.filter(|path| {
        fs::read_link(path).is_ok_and(|name| name.to_string_lossy().contains("memfd:offload"))
    });
    ours.filter_map(|path| fs::metadata(path).ok()).map(|file| file.blocks() * 512).sum()
}

/// In bytes.
pub fn private_memory() -> u64 {
    proc_field("/proc/self/status", "RssAnon") << 10
}

/// Sets the soft limit of address space or of data to so many bytes more than are in use.
pub fn leave_room(resource: Resource, bytes: u64) {
    let field = if resource == Resource::As { "VmSize" } else { "VmData" };
    let current = Some((proc_field("/proc/self/status", field) << 10) + bytes);
    setrlimit(resource, Rlimit { current, ..getrlimit(resource) }).unwrap();
}

pub fn lift_limit(resource: Resource) {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: maximum, maximum }).unwrap();
}
