//! Call a Rust function in another process, on a card or on another machine.

mod codec;
mod error;
mod link;
mod sync;

pub use bytemuck::Pod;

pub use error::{Error, ErrorKind, Result};
