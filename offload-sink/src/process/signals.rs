//! The signal settings that Rust's start-up code would have made.

use std::ffi::c_int;

/// Makes a write to a closed pipe an error, as it is under `main`.
///
/// A handler, unlike ignoring the signal, is not inherited by the programs that a function starts.
pub(super) fn survive_broken_pipes() {
    extern "C" fn do_nothing(_: c_int) {}
    // In qemu-i386 7.2, a thread that returns from a handler gets the newest thread's thread-locals.
    let ignore = cfg!(target_arch = "x86");
    let action = if ignore { libc::SIG_IGN } else { do_nothing as *const () as libc::sighandler_t };
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::signal(libc::SIGPIPE, action) };
}
