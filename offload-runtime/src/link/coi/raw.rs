//! What goes to COI's C functions, and what comes from them.

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr;

use offload_sink::wire::coi::abi::Code;
use offload_sink::wire::coi::startup::Startup;

/// One of COI's handles, which any thread may use.
pub(super) struct Handle<T>(pub(super) usize, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    pub(super) fn new(pointer: *mut T) -> Self {
        Self(pointer.expose_provenance(), PhantomData)
    }

    pub(super) fn get(self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.0)
    }

    pub(super) fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }
}

impl<T> Copy for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// What a process is made from.
pub(super) struct Recipe {
    pub(super) card: u32,
    pub(super) image: Vec<u8>,
    /// It holds no NUL.
    pub(super) startup: Startup,
    pub(super) library_path: CString,
}

/// How a run function ended, and its return area.
pub(super) type Completion = (Code, Vec<u8>);

/// COI wants a null pointer for an empty array.
pub(super) fn pointer_to<T>(items: &[T]) -> *const T {
    if items.is_empty() { ptr::null() } else { items.as_ptr() }
}

/// COI writes a sink's output to C's `stdout`, and leaves it in the buffer there.
pub(super) fn flush_output() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is a valid stream for the life of the process.
    unsafe { libc::fflush(stdout) };
}
