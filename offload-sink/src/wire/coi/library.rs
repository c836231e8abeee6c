//! A shared library that is loaded at run time.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::NonNull;

/// A library, which stays loaded unless it is [closed](Self::close).
pub struct Library(NonNull<c_void>);

// SAFETY: the loader's handles belong to no thread, and its functions lock for themselves.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// Loads a library, or gives the loader's reason.
    ///
    /// # Safety
    /// Its initializers are sound to run.
    pub unsafe fn open(name: &CStr) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { Self::with_flags(name, libc::RTLD_NOW) }
    }

    /// Whether this process has a library of that name.
    pub(crate) fn is_loaded(name: &CStr) -> bool {
        // SAFETY: with this flag, nothing is loaded.
        unsafe { Self::with_flags(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
    }

    unsafe fn with_flags(name: &CStr, flags: c_int) -> Result<Self, String> {
        // SAFETY: the caller vouches for the library. The reason is null, or this thread's own string.
        unsafe {
            NonNull::new(libc::dlopen(name.as_ptr(), flags)).map(Self).ok_or_else(|| {
                let reason =
                    NonNull::new(libc::dlerror()).map(|text| CStr::from_ptr(text.as_ptr()));
                reason.unwrap_or_default().to_string_lossy().into_owned()
            })
        }
    }

    /// The address of one of its symbols.
    pub fn address(&self, symbol: &str) -> Option<NonNull<c_void>> {
        let symbol = CString::new(symbol).ok()?;
        // SAFETY: the handle is open.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), symbol.as_ptr()) })
    }

    /// The file that defines one of its symbols.
    pub fn file_of(&self, symbol: &str) -> Option<PathBuf> {
        let address = self.address(symbol)?;
        // SAFETY: all zeros is a valid `Dl_info`, and its name lives as long as the library.
        unsafe {
            let mut info: libc::Dl_info = mem::zeroed();
            let found = libc::dladdr(address.as_ptr(), &mut info) != 0 && !info.dli_fname.is_null();
            found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
        }
    }

    /// Unloads it.
    ///
    /// # Safety
    /// None of its code runs, or is called later.
    pub unsafe fn close(self) {
        // SAFETY: the caller's promise.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}
