//! Large copies, shared with the cores that are idle while the other side waits for them.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{ptr, thread};

use crate::process::cpus;

/// Each thread must have this much to copy, or starting it costs more than it saves.
const BYTES_PER_THREAD: usize = 4 << 20;

/// Threads take pieces as they go, so one that starts late or not at all holds nobody up.
const PIECE: usize = 256 << 10;

/// A few cores saturate memory.
const MOST_THREADS: usize = 4;

/// Initializes `to`, which must be as long as `from`.
#[inline]
pub fn copy_slice(from: &[u8], to: &mut [MaybeUninit<u8>]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: both are that long, and a `&mut` overlaps nothing.
    unsafe { copy(from.as_ptr(), to.as_mut_ptr().cast(), from.len()) }
}

/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if len < 2 * BYTES_PER_THREAD {
            ptr::copy_nonoverlapping(from, to, len);
        } else {
            copy_in_parallel(from, to, len);
        }
    }
}

/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
unsafe fn copy_in_parallel(from: *const u8, to: *mut u8, len: usize) {
    let cpus = cpus::of_the_process();
    let threads = cpus.len().min(MOST_THREADS).min(len / BYTES_PER_THREAD);
    let (from, to, next) =
        (AtomicPtr::new(from.cast_mut()), AtomicPtr::new(to), AtomicUsize::new(0));
    let work = || {
        while let at = next.fetch_add(PIECE, Relaxed)
            && at < len
        {
            let (from, to) = (from.load(Relaxed), to.load(Relaxed));
            // SAFETY: the piece is within both ranges, and only this thread has taken it.
            unsafe { ptr::copy_nonoverlapping(from.add(at), to.add(at), PIECE.min(len - at)) };
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            let helper = thread::Builder::new().name("offload-copy".into()).stack_size(64 << 10);
            let _ = helper.spawn_scoped(scope, work);
        }
        work();
    });
}
