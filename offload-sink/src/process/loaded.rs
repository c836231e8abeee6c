//! The executable or the shared library that holds this code, as the loader has it.

use std::ffi::{CStr, OsStr, OsString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

const DT_NULL: usize = 0;
const DT_INIT_ARRAY: usize = 25;
const DT_INIT_ARRAYSZ: usize = 27;

pub(super) struct Loaded {
    pub(super) is_executable: bool,
    /// The path by which a library was loaded.
    pub(super) name: OsString,
    /// The address after a library's `.init_array`.
    pub(super) end_of_initializers: Option<usize>,
}

/// Whether this code is part of the executable, and not of a library that it loaded.
pub fn is_in_main_executable() -> bool {
    find_own().is_some_and(|ours| ours.is_executable)
}

pub(super) fn find_own() -> Option<Loaded> {
    struct Walk {
        is_first: bool,
        found: Option<Loaded>,
    }
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        walk: *mut c_void,
    ) -> c_int {
        // SAFETY: the C library passes a valid description, and the pointer that it was given.
        let (object, walk) = unsafe { (&*object, &mut *walk.cast::<Walk>()) };
        // SAFETY: it describes an object that is loaded.
        walk.found = unsafe { read_if_ours(object, std::mem::take(&mut walk.is_first)) };
        walk.found.is_some().into()
    }
    let mut walk = Walk { is_first: true, found: None };
    // SAFETY: `visit` takes this type.
    unsafe { libc::dl_iterate_phdr(Some(visit), ptr::from_mut(&mut walk).cast()) };
    walk.found
}

/// # Safety
/// `object` comes from `dl_iterate_phdr`, and is still loaded.
unsafe fn read_if_ours(object: &libc::dl_phdr_info, is_executable: bool) -> Option<Loaded> {
    // SAFETY: it has that many program headers.
    let headers = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let base = object.dlpi_addr as usize;
    let ours = (find_own as *const ()).addr().wrapping_sub(base);
    let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
    of_type(libc::PT_LOAD)
        .find(|it| ours.wrapping_sub(it.p_vaddr as usize) < it.p_memsz as usize)?;
    if is_executable {
        return Some(Loaded { is_executable, name: OsString::new(), end_of_initializers: None });
    }
    let dynamic = of_type(libc::PT_DYNAMIC).next()?;
    let (start, count) =
        (base + dynamic.p_vaddr as usize, dynamic.p_memsz as usize / size_of::<[usize; 2]>());
    // SAFETY: a library has a name, and its dynamic section is mapped, and made of pairs of words.
    let (name, entries) = unsafe {
        (
            CStr::from_ptr(object.dlpi_name),
            slice::from_raw_parts(ptr::with_exposed_provenance::<[usize; 2]>(start), count),
        )
    };
    let value = |tag| {
        entries
            .iter()
            .take_while(|entry| entry[0] != DT_NULL)
            .find(|entry| entry[0] == tag)
            .map(|entry| entry[1])
    };
    let end_of_initializers =
        value(DT_INIT_ARRAY).zip(value(DT_INIT_ARRAYSZ)).map(|(at, len)| base + at + len);
    Some(Loaded {
        is_executable,
        name: OsStr::from_bytes(name.to_bytes()).into(),
        end_of_initializers,
    })
}
