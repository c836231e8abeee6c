//! The shared-memory transport.
//!
//! A lane is a [`ring`] of cache lines. A request takes the next line, and its reply overwrites it,
//! so a small call moves one line each way. What does not fit goes into the lane's [`annex`], or else
//! into an [`arena`], as a [`packet`], which may also name parts in the [`spool`]. Each side allocates
//! only in a [`SharedFile`] of its own. A socket carries the handshake, the files, and the few
//! [`control`] messages that belong to no lane.
//!
//! The source trusts nothing that it reads here: a crashing C library can write anywhere.

pub mod annex;
pub mod arena;
mod chunk;
pub mod control;
pub mod copy;
pub mod courier;
mod extents;
mod file;
mod mapping;
pub mod packet;
pub mod pipe;
pub mod ring;
pub mod sleep;
pub mod spin;
pub mod spool;
pub mod views;
mod words;

pub use chunk::Block;
pub use file::{Lease, SharedFile};
pub use mapping::{Atomics, Mapping};
