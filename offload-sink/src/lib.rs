//! The untyped half of offload: becoming a sink, finding and calling run functions, and the wire
//! formats that both sides use.
//!
//! This crate is private to `offload-runtime`, and its interface changes without notice.

#[cfg(not(target_os = "linux"))]
compile_error!(
    "offload needs Linux; build for a Linux target, or put the dependency under \
     `[target.'cfg(target_os = \"linux\")'.dependencies]`"
);

// Elsewhere, that is the only error: Cargo does not start on the crates that depend on this one.
#[cfg(target_os = "linux")]
pub mod channel;
#[cfg(target_os = "linux")]
pub mod function;
#[cfg(target_os = "linux")]
pub mod mpsc;
#[cfg(target_os = "linux")]
pub mod pipeline;
#[cfg(target_os = "linux")]
pub mod process;
#[cfg(target_os = "linux")]
pub mod registry;
#[cfg(target_os = "linux")]
pub mod retained;
#[cfg(target_os = "linux")]
mod serve;
#[cfg(target_os = "linux")]
pub mod sync;
#[cfg(target_os = "linux")]
pub mod wire;

#[cfg(target_os = "linux")]
pub use serve::stream::peers;
