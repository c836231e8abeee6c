//! Shared libraries that the source has sent, and the COI run functions in them.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::{mem, ptr};

use offload_sink::function::{CoiFunction, Incoming, Object};
use offload_sink::wire::message::{Failure, Message, Status};
use rustix::fs::MemfdFlags;

use crate::builtin::{Served, builtin, put, take};
use crate::sync::Lock;

/// A loaded library. Its file stays open, since the loader knows it by the descriptor's path.
struct Library {
    handle: usize,
    _file: File,
}

static LIBRARIES: Mutex<Vec<Library>> = Mutex::new(Vec::new());
static FUNCTIONS: Mutex<Vec<CoiFunction>> = Mutex::new(Vec::new());

builtin!(pub(crate) LOAD, "Process::load_library", serve_load);

fn serve_load(request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let failure = |text: String| Failure::new(Status::Launch, text);
    let store = || {
        let mut file = File::from(offload_sink::process::descriptors::make(|| {
            rustix::fs::memfd_create(c"offload-library", MemfdFlags::CLOEXEC)
        })?);
        request.parts.iter().try_for_each(|part| file.write_all(part)).map(|()| file)
    };
    let file = store().map_err(|error| failure(format!("the sink cannot store it: {error}")))?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let name = CString::new(path.clone()).expect("it has no NUL");
    // SAFETY: the caller of `load_library` vouched for the library. Only this thread loads any, so the
    // loader's message is about this one.
    let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
    if handle.is_null() {
        // SAFETY: after a failure, the loader has a message.
        let text =
            unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().replace(&path, "it");
        let remedy = match cfg!(target_feature = "crt-static") {
            true => {
                "a static executable loads no library, so build the card for glibc, or link the code in"
            }
            false => {
                "it must be built for the sink's target, and what it needs must be loaded first"
            }
        };
        return Err(failure(format!("{text}; {remedy}")));
    }
    LIBRARIES.locked().push(Library { handle: handle.expose_provenance(), _file: file });
    Ok(())
}

builtin!(pub(crate) FIND, "Process::function", serve_find);

fn serve_find(mut request: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    let name: &str = take(&mut request.misc)?;
    let in_library = |library: &Library| own_symbol(library, &CString::new(name).ok()?);
    let Some(address) = LIBRARIES.locked().iter().rev().find_map(in_library) else {
        let text = format!(
            "no loaded library exports `{name}`; call `load_library` first, and declare the function `extern \"C\"`"
        );
        return Err(Failure::new(Status::Misuse, text));
    };
    let mut functions = FUNCTIONS.locked();
    // SAFETY: the caller of `load_library` promised that what is looked up is a run function.
    functions.push(unsafe { mem::transmute::<*mut c_void, CoiFunction>(address) });
    put(reply, &(functions.len() - 1));
    Ok(())
}

/// A symbol of the library itself. `dlsym` alone would also find those of the C library.
fn own_symbol(library: &Library, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the handle is never closed, and `dladdr` fills `owner` before its name is read.
    unsafe {
        let address = libc::dlsym(ptr::with_exposed_provenance_mut(library.handle), name.as_ptr());
        let mut owner: libc::Dl_info = mem::zeroed();
        let known = !address.is_null() && libc::dladdr(address, &mut owner) != 0;
        (known && CStr::from_ptr(owner.dli_fname).to_bytes().starts_with(b"/proc/self/fd/"))
            .then_some(address)
    }
}

builtin!(pub(crate) CALL, "RunFunction::call", serve_call);

fn serve_call(mut request: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    let (index, return_len): (usize, u16) = take(&mut request.misc)?;
    let function = FUNCTIONS.locked()[index];
    let indices = 0..request.objects.len();
    let buffers = indices.filter_map(|index| Object::take_memory(request.objects, index));
    let (mut pointers, mut lengths): (Vec<*mut c_void>, Vec<u64>) =
        buffers.map(|bytes| (bytes.cast(), bytes.len() as u64)).unzip();
    // C code casts these to its own structures, so they are aligned as `malloc` would.
    let aligned = |len: usize| vec![0u128; len.div_ceil(size_of::<u128>())];
    let (mut misc, mut returned) = (aligned(request.misc.len()), aligned(return_len.into()));
    bytemuck::cast_slice_mut(&mut misc)[..request.misc.len()].copy_from_slice(request.misc);
    // SAFETY: the caller of `load_library` promised that it keeps within these arguments.
    unsafe {
        function(
            pointers.len() as u32,
            start_or_null(&mut pointers),
            start_or_null(&mut lengths),
            start_or_null(&mut misc).cast(),
            request.misc.len() as u16,
            start_or_null(&mut returned).cast(),
            return_len,
        );
    }
    reply.misc.extend_from_slice(&bytemuck::cast_slice(&returned)[..return_len.into()]);
    Ok(())
}

/// COI passes a null pointer for whatever is empty.
fn start_or_null<T>(items: &mut [T]) -> *mut T {
    if items.is_empty() { ptr::null_mut() } else { items.as_mut_ptr() }
}
