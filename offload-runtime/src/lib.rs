//! Call a Rust function in another process, on a card or on another machine.

mod api;
mod codec;
mod error;
mod link;
mod sync;

pub use bytemuck::Pod;

pub use api::engine::Engine;
pub use error::{Error, ErrorKind, Result};
