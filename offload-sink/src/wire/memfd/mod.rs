//! Memory that two processes share: a [`SharedFile`], and the blocks that are cut from it.
//!
//! Each side allocates only in a file of its own, through an [`arena`], and reads the other's through
//! [`views`].

pub mod arena;
pub(super) mod chunk;
pub mod copy;
mod extents;
mod file;
mod mapping;
pub mod spool;
pub mod views;

pub use chunk::{BLOCK_ALIGN, Block};
pub use file::{Lease, SharedFile};
pub use mapping::{Atomics, Mapping};
