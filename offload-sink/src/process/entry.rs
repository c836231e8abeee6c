//! Becoming the sink without touching `main`.
//!
//! An entry in `.init_array` sees the marker in the environment, runs the entries after its own so
//! that `inventory` and C++ initializers are complete, serves, and never returns. Asking for a late
//! slot by priority instead does not work with GNU ld.

use std::arch::global_asm;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::{env, ptr, slice};

use super::{ROLE, Role, cpus, descriptors};
use crate::serve::coi;
use crate::wire::handshake::MARKER;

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
    if privileged || !is_in_main_executable() {
        return;
    }
    // SAFETY: `main` has not started, so no thread of the program reads the environment.
    unsafe { env::remove_var(MARKER) };
    ROLE.store(Role::Sink as u8, Relaxed);
    descriptors::fill_standard();
    let run_later_initializers = || {
        let first = (&raw const ENTRY).expose_provenance() + size_of::<Initializer>();
        let end = (&raw const __init_array_end).addr();
        for slot in (first..end).step_by(size_of::<Initializer>()) {
            // SAFETY: these are the entries that the C library would call next, with these arguments.
            unsafe { (*ptr::with_exposed_provenance::<Initializer>(slot))(argc, argv, envp) };
        }
    };
    crate::serve::serve(&link, &run_later_initializers)
}

/// Whether this code is part of the executable, and not of a library that it loaded.
pub fn is_in_main_executable() -> bool {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid description, with that many program headers.
        let (base, headers) = unsafe {
            let object = &*object;
            (object.dlpi_addr, slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()))
        };
        let ours = (&raw const ENTRY).addr().wrapping_sub(base as usize);
        let holds_ours = headers.iter().any(|header| {
            header.p_type == libc::PT_LOAD
                && ours.wrapping_sub(header.p_vaddr as usize) < header.p_memsz as usize
        });
        // Any value but zero ends the walk, and the first object is the executable.
        if holds_ours { 1 } else { 2 }
    }
    // SAFETY: `visit` ignores the data pointer.
    unsafe { libc::dl_iterate_phdr(Some(visit), ptr::null_mut()) == 1 }
}

/// Has `handler`, which must be async-signal-safe, run in the child of every later `fork`.
pub(crate) fn in_forked_children(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function that lives as long as this code.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}
