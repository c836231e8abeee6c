//! The sink's end of each link.

pub(crate) mod coi;
mod shm;
pub(crate) mod stream;

use std::ffi::OsStr;

/// Serves the link that the marker names, after calling `initialize` to finish the program's
/// constructors.
pub(crate) fn serve(link: &OsStr, initialize: &dyn Fn()) -> ! {
    if link == crate::wire::shm::control::LINK_NAME {
        shm::serve(initialize);
    }
    if link == crate::wire::stream::LINK_NAME {
        stream::serve(initialize);
    }
    if link == coi::LINK_NAME {
        coi::serve(initialize);
    }
    eprintln!("offload: unknown link {link:?} in OFFLOAD_SINK; unset that variable");
    std::process::exit(2)
}
