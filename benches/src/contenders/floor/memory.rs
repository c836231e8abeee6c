//! Shared memory, and all of this package's `unsafe`. Mappings last until the trial's process ends.

use std::fs::File;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{ptr, slice};

use anyhow::{Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::helper::{self, Helper};
use crate::measure::calls::IN_FLIGHT;

/// A counter that one side advances and the other awaits.
#[repr(C)]
pub struct Signal {
    pub count: AtomicU32,
    pub asleep: AtomicU32,
}

/// One call's state, in one cache line.
#[repr(C, align(64))]
pub struct Line {
    pub request: Signal,
    pub reply: Signal,
    pub arguments: [AtomicU64; 2],
    pub sum: AtomicU64,
}

/// Two cache lines, since CPUs fetch them in pairs.
#[repr(C, align(128))]
pub struct Padded<T>(pub T);

#[repr(C)]
pub struct Ring {
    pub sent: Padded<AtomicU64>,
    pub done: Padded<AtomicU64>,
    pub arguments: [[AtomicU64; 2]; IN_FLIGHT],
    pub sums: [AtomicU64; IN_FLIGHT],
}

/// # Safety
/// The type holds only atomic integers, and is aligned to at most a page.
pub unsafe trait Atomics: 'static {}
// SAFETY: see its fields.
unsafe impl Atomics for Line {}
// SAFETY: see its fields.
unsafe impl Atomics for Ring {}

/// A zeroed `T`, and a helper in this role that gets it from [`inherited`].
pub fn share<T: Atomics>(role: &str) -> Result<(&'static T, Helper)> {
    let file = create(size_of::<T>())?;
    Ok((atomics(&file)?, Helper::start(&["floor", role], file)?))
}

pub fn inherited<T: Atomics>() -> Result<&'static T> {
    atomics(&helper::inherited()?)
}

/// Pages of the kind that processes share, which only this one uses.
pub fn floats(len: usize) -> Result<&'static mut [f32]> {
    let bytes = len * size_of::<f32>();
    let start = map(&create(bytes)?, bytes)?;
    // SAFETY: the mapping is that long, zeroed and never unmapped, and its file has no other user.
    Ok(unsafe { slice::from_raw_parts_mut(start.cast(), len) })
}

fn atomics<T: Atomics>(file: &File) -> Result<&'static T> {
    let start = map(file, size_of::<T>())?;
    // SAFETY: the mapping is that long and never unmapped, and any bytes are valid atomics.
    Ok(unsafe { &*start.cast() })
}

fn create(len: usize) -> Result<File> {
    let file = File::from(memfd_create(c"floor", MemfdFlags::CLOEXEC)?);
    file.set_len(len as u64)?;
    Ok(file)
}

fn map(file: &File, len: usize) -> Result<*mut u8> {
    ensure!(file.metadata()?.len() == len as u64, "the shared memory has the wrong size");
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::POPULATE);
    // SAFETY: the kernel picks an address that nothing uses.
    Ok(unsafe { mmap(ptr::null_mut(), len, access, flags, file, 0) }?.cast())
}
