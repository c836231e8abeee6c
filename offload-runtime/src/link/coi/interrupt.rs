//! Keeping Ctrl-C the program's own.
//!
//! With a card's first process, Intel's library puts in a SIGINT handler that calls `exit`. That
//! would replace the program's handler, and run exit hooks on a thread that may hold their locks.

use std::ffi::c_void;
use std::{mem, ptr};

use offload_sink::wire::coi::abi::Host;

/// Runs `create`, and takes out again a handler that the library behind `host` has put in.
pub(super) fn keeping_the_handler<T>(host: &Host, create: impl FnOnce() -> T) -> T {
    let before = action();
    let created = create();
    let library = file_at(host.COIProcessCreateFromMemory as *const c_void);
    // Any other change was made by another thread of the program, and stays.
    if file_at(ptr::with_exposed_provenance(action().sa_sigaction)) == library {
        // SAFETY: this action was in place a moment ago.
        unsafe { libc::sigaction(libc::SIGINT, &before, ptr::null_mut()) };
    }
    created
}

fn action() -> libc::sigaction {
    // SAFETY: all zeros is a valid action, and with no new one the call only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(libc::SIGINT, ptr::null(), &mut action);
        action
    }
}

/// Where the file that holds `code` is loaded.
fn file_at(code: *const c_void) -> Option<*mut c_void> {
    // SAFETY: all zeros is a valid description, and the address is only compared.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(code, &mut info) != 0).then_some(info.dli_fbase)
    }
}
