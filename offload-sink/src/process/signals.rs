//! The signal settings that Rust's start-up code would have made.

use std::ffi::c_int;

/// Makes a write to a closed pipe an error, as it is under `main`.
///
/// A handler, unlike ignoring the signal, is not inherited by the programs that a function starts.
pub(super) fn survive_broken_pipes() {
    extern "C" fn do_nothing(_: c_int) {}
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::signal(libc::SIGPIPE, do_nothing as *const () as libc::sighandler_t) };
}
