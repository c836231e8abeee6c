//! Writes that fail with an error, and not with a signal.

use std::{io, mem, ptr};

/// Runs `write`, which must stop at its first error. A broken pipe raises no signal, and neither does
/// a file that has reached `ulimit -f`.
pub(crate) fn without_sigpipe<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    use io::ErrorKind::{BrokenPipe, FileTooLarge};
    // SAFETY: all zeros is a valid signal set and time, and each pointer is null or to a local.
    unsafe {
        let (mut signals, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGPIPE);
        libc::sigaddset(&mut signals, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, &mut before);
        let result = write();
        if result.as_ref().is_err_and(|error| matches!(error.kind(), BrokenPipe | FileTooLarge)) {
            libc::sigtimedwait(&signals, ptr::null_mut(), &mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}
