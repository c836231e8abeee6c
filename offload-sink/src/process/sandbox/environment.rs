//! Erasing the variables that a confined sink was started with.

use std::ffi::{CStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Removes every variable but these. It must run on the main thread, with no other.
///
/// `unsetenv` would leave a value where the kernel put it, for an exploit to read.
pub(super) fn keep_only(names: &[OsString]) {
    let is_kept = |entry: &[u8]| {
        let name = entry.split(|&byte| byte == b'=').next();
        names.iter().any(|kept| Some(kept.as_bytes()) == name)
    };
    // SAFETY: `environ` is null, or a list of C strings that ends with a null, and no other thread uses
    // it. Only the kernel's own strings are written: those lie above every frame of this thread.
    unsafe {
        let (mut from, mut to) = (environ, environ);
        let frame = (&raw const from).addr();
        while let Some(&entry) = from.as_ref().filter(|entry| !entry.is_null()) {
            let text = CStr::from_ptr(entry).to_bytes();
            if is_kept(text) {
                to.write(entry);
                to = to.add(1);
            } else if entry.addr() > frame {
                entry.write_bytes(0, text.len());
            }
            from = from.add(1);
        }
        while to != from {
            to.write(ptr::null_mut());
            to = to.add(1);
        }
    }
}
