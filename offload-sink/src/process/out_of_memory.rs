//! Telling whether a crash comes from an allocation that the memory limit has refused.

use std::alloc::handle_alloc_error;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{env, io};

/// Set under a limit: whether Rust prints a backtrace when an allocation fails.
static PRINTS_BACKTRACE: OnceLock<bool> = OnceLock::new();

/// How far below the signal's handler Rust's own can be.
const MOST_FRAMES: u32 = 32;

/// For a sink that has a memory limit.
pub(super) fn watch() {
    PRINTS_BACKTRACE
        .get_or_init(|| env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0"));
}

/// So that a call is not blamed for an allocation of an earlier one.
#[inline]
pub(super) fn begin_call() {
    if PRINTS_BACKTRACE.get().is_some() {
        // SAFETY: this is the thread's own `errno`.
        unsafe { libc::__errno_location().write(0) };
    }
}

/// For the handler of a fatal `signal`, on the thread that raised it.
pub(super) fn is_the_cause_of(signal: c_int) -> bool {
    PRINTS_BACKTRACE.get().is_some_and(|&prints_backtrace| {
        // Printing a backtrace overwrites `errno`.
        io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
            || prints_backtrace && signal == libc::SIGABRT && is_in_rusts_handler()
    })
}

/// Walks the stack with the unwinder that the standard library links. Unlike a `Backtrace`, it needs no
/// memory.
fn is_in_rusts_handler() -> bool {
    #[repr(C)]
    struct Walk {
        frames: u32,
        is_found: bool,
    }
    type Visit = unsafe extern "C" fn(*mut c_void, &mut Walk) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, walk: &mut Walk) -> c_int;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    }
    unsafe extern "C" fn visit(frame: *mut c_void, Walk { frames, is_found }: &mut Walk) -> c_int {
        // SAFETY: the unwinder passes a valid frame.
        let function = unsafe { _Unwind_GetRegionStart(frame) };
        (*frames, *is_found) = (*frames + 1, function == (handle_alloc_error as *const ()).addr());
        (*is_found || *frames == MOST_FRAMES).into()
    }
    let mut walk = Walk { frames: 0, is_found: false };
    // SAFETY: `visit` takes this type.
    unsafe { _Unwind_Backtrace(visit, &mut walk) };
    walk.is_found
}
