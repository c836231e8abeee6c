//! Call a Rust function in another process, on a card or on another machine.

mod api;
mod codec;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod link;
mod sync;

pub use bytemuck::Pod;

pub use api::engine::Engine;
pub use error::{Error, ErrorKind, Result};
