//! Getting a function's output out of the sink's buffers before its reply.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{out_of_memory, relay};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn __fpending(stream: *mut libc::FILE) -> usize;
}

/// How many calls are running.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Set in a sink that has more to do around a call, so that any other tests only this.
pub(super) static WATCHES_CALLS: AtomicBool = AtomicBool::new(false);

/// Flushes Rust's and C's standard output.
#[inline]
pub fn flush() {
    flush_c();
    let _ = io::stdout().flush();
}

#[inline]
fn flush_c() {
    // SAFETY: `stdout` is a valid stream for the life of the process.
    unsafe {
        if __fpending(stdout) != 0 {
            libc::fflush(stdout);
        }
    }
}

/// Inside a call: flushes as its end would.
pub fn flush_unless_shared() {
    if RUNNING.load(Relaxed) == 1 { flush() } else { flush_c() }
}

/// Runs a call, and flushes after it.
///
/// Rust writes whole lines by itself. An unfinished one is left to the last running call, because
/// another call may hold the lock on standard output for as long as it likes.
#[inline(always)]
pub(crate) fn flushing<T>(call: impl FnOnce() -> T) -> T {
    RUNNING.fetch_add(1, Relaxed);
    let start = WATCHES_CALLS.load(Relaxed).then(|| {
        out_of_memory::begin_call();
        relay::ticks()
    });
    let result = call();
    if RUNNING.fetch_sub(1, Relaxed) == 1 {
        flush()
    } else {
        flush_c()
    }
    if let Some(start) = start {
        relay::wait_after_call(start);
    }
    result
}
