//! The sink's end of the COI link. COI's own threads call [`offload_run`], and the main thread waits.

mod channel;
mod emulator;
mod invocation;
mod lane;

use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use self::invocation::Invocation;
use crate::process;
use crate::wire::coi::abi::{self, COI_SUCCESS, DEVICE_LIBRARY, Device, Proxy};
use crate::wire::coi::{IMAGE_NAME, Library};

pub(crate) const LINK_NAME: &str = "coi";

static PROXY: OnceLock<Proxy> = OnceLock::new();

/// Whether COI has started this process as our sink.
///
/// A card's daemon sets a variable and preloads its library. Children inherit only the variable.
pub(crate) fn was_started_by_coi() -> bool {
    let on_a_card =
        || env::var_os("COI_ENGINE_INDEX").is_some() && Library::is_loaded(DEVICE_LIBRARY);
    let name = Some(OsStr::from_bytes(IMAGE_NAME.to_bytes()));
    (emulator::is_running() || on_a_card())
        && env::args_os().next().is_some_and(|path| Path::new(&path).file_name() == name)
}

pub(super) fn serve(initialize: &dyn Fn()) -> ! {
    let Err(error) = try_serve(initialize);
    let _ = writeln!(io::stderr(), "offload: the sink cannot serve: {error}");
    std::process::exit(2)
}

fn try_serve(initialize: &dyn Fn()) -> io::Result<Infallible> {
    // Nothing else refers to the run function, and the linker can export only what it has kept.
    std::hint::black_box::<abi::RunFunction>(offload_run);
    let emulated = emulator::start()?;
    // SAFETY: this is Intel's library, and these are its functions.
    let (device, proxy) = unsafe {
        let library = Library::open(DEVICE_LIBRARY).map_err(io::Error::other)?;
        (Device::find(|name| library.address(name)), Proxy::find(|name| library.address(name)))
    };
    let device = device.map_err(|name| io::Error::other(format!("COI's library lacks {name}")))?;
    if let Ok(proxy) = proxy {
        PROXY.get_or_init(|| proxy);
    }
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    initialize();
    channel::install();
    // SAFETY: both take nothing, and are called once each, in the order that COI asks for.
    let code = unsafe {
        match (device.COIPipelineStartExecutingRunFunctions)() {
            COI_SUCCESS => (device.COIProcessWaitForShutdown)(),
            failure => failure,
        }
    };
    drop(emulated);
    if code != COI_SUCCESS {
        let name = abi::CODE_NAMES.get(code as usize).unwrap_or(&"an unknown result");
        return Err(io::Error::other(format!("COI gave {name}")));
    }
    process::exit()
}

/// Returns once what has been written to stdout and stderr is in the source.
fn forward_output() {
    if let Some(proxy) = PROXY.get() {
        // SAFETY: it takes nothing, and is called from a run function, so before the shutdown.
        unsafe { (proxy.COIProcessProxyFlush)() };
    }
}

/// The run function that COI finds by name.
///
/// # Safety
/// COI calls it, for a request of our own source.
#[unsafe(no_mangle)]
unsafe extern "C" fn offload_run(
    buffer_count: u32,
    buffers: *mut *mut c_void,
    buffer_lengths: *mut u64,
    misc: *mut c_void,
    misc_len: u16,
    return_area: *mut c_void,
    return_len: u16,
) {
    // SAFETY: COI keeps all of it valid until this returns, and `run` returns when it is done with it.
    let invocation = unsafe {
        let buffers = (0..buffer_count as usize).map(|index| {
            // On a card these arrays follow the misc data, however long that is.
            let start = buffers.add(index).read_unaligned().cast::<u8>();
            let len = buffer_lengths.add(index).read_unaligned();
            std::ptr::slice_from_raw_parts_mut(start, len as usize)
        });
        return_area.write_bytes(0, return_len.into());
        Invocation::new(
            buffers.collect(),
            std::slice::from_raw_parts(misc.cast(), misc_len.into()),
            std::slice::from_raw_parts_mut(return_area.cast(), return_len.into()),
        )
    };
    // Only a wild write in this process can have made garbage of a request.
    if invocation.and_then(lane::run).is_none() {
        process::abandon();
    }
}
