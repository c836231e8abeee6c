//! Becoming the sink without touching `main`.
//!
//! An entry in `.init_array` sees the marker in the environment, runs the entries after its own so
//! that `inventory` and C++ initializers are complete, serves, and never returns. Asking for a late
//! slot by priority instead does not work with GNU ld. A shared library does the same when it is preloaded.

use std::arch::global_asm;
use std::ffi::{OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, ptr};

use super::{ROLE, Role, cpus, descriptors, loaded};
use crate::serve::coi;
use crate::wire::handshake::{LIBRARY_MARKER, MARKER, PRELOAD};

type Initializer = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);

#[used]
#[unsafe(link_section = ".init_array")]
static ENTRY: Initializer = enter;

// A cdylib has no such symbols, and would not load if they were strong.
global_asm!(".weak __init_array_end", ".hidden __init_array_end",);

unsafe extern "C" {
    static __init_array_end: [Initializer; 0];
}

unsafe extern "C" fn enter(argc: c_int, argv: *const *const c_char, envp: *const *const c_char) {
    cpus::remember_those_of_the_process();
    let by_coi = || coi::was_started_by_coi().then(|| coi::LINK_NAME.into());
    let Some(link) = env::var_os(MARKER).or_else(by_coi) else { return };
    // SAFETY: `getauxval` has no precondition.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    let Some(end) = end_of_initializers().filter(|_| !privileged) else { return };
    // SAFETY: `main` has not started, so no thread of the program reads the environment.
    unsafe { restore_environment() };
    ROLE.store(Role::Sink as u8, Relaxed);
    descriptors::fill_standard();
    let run_later_initializers = || {
        let first = (&raw const ENTRY).expose_provenance() + size_of::<Initializer>();
        for slot in (first..end).step_by(size_of::<Initializer>()) {
            // SAFETY: these are the entries that the C library would call next, with these arguments.
            unsafe { (*ptr::with_exposed_provenance::<Initializer>(slot))(argc, argv, envp) };
        }
    };
    crate::serve::serve(&link, &run_later_initializers)
}

/// The address after the last entry, if this code's executable or library is the one that is to serve.
fn end_of_initializers() -> Option<usize> {
    let ours = loaded::find_own()?;
    match env::var_os(LIBRARY_MARKER) {
        None => ours.is_executable.then(|| (&raw const __init_array_end).addr()),
        Some(wanted) => ours.end_of_initializers.filter(|_| ours.name == wanted),
    }
}

/// Removes what has made this process a sink, so that its children are none.
///
/// # Safety
/// No other thread uses the environment.
unsafe fn restore_environment() {
    let (library, preloaded) = (env::var_os(LIBRARY_MARKER), env::var_os(PRELOAD));
    let others = library
        .as_ref()
        .zip(preloaded.as_ref())
        .and_then(|(ours, all)| all.as_bytes().strip_prefix(ours.as_bytes()));
    // SAFETY: the caller's promise.
    unsafe {
        [MARKER, LIBRARY_MARKER].into_iter().for_each(|name| env::remove_var(name));
        match others {
            Some([]) => env::remove_var(PRELOAD),
            Some([_separator, others @ ..]) => env::set_var(PRELOAD, OsStr::from_bytes(others)),
            None => {}
        }
    }
}

/// Has `handler`, which must be async-signal-safe, run in the child of every later `fork`.
pub(crate) fn in_forked_children(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function that lives as long as this code.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}
