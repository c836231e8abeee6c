//! What both ends of the COI link share: Intel's interface, and what we put in its run functions.

pub mod abi;
mod library;
mod message;
pub mod startup;

pub use library::Library;
pub use message::{Answer, Body, Head, Order, Packed, RETURN_AREA};

/// The one run function that a sink exports.
pub const RUN_FUNCTION: &std::ffi::CStr = c"offload_run";

/// The name under which COI starts the image, and by which the sink knows itself.
pub const IMAGE_NAME: &std::ffi::CStr = c"offload-coi-sink";
