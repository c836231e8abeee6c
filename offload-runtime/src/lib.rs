//! Call a Rust function in another process, on a card or on another machine.

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
mod api;
mod codec;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod link;
mod sync;

pub use bytemuck::Pod;

pub use api::attributes::{is_sink, offload, on_start, on_stop};
pub use api::engine::Engine;
pub use error::{Error, ErrorKind, Result};
