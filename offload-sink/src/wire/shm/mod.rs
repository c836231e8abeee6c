//! The shared-memory transport.
//!
//! A lane is a [`ring`] of cache lines. A request takes the next line, and its reply overwrites it,
//! so a small call moves one line each way. What does not fit goes into the lane's [`annex`], or else
//! into an [arena](super::memfd::arena), as a [`packet`], which may also name parts in the
//! [spool](super::memfd::spool). A socket carries the handshake, the files, and the few [`control`]
//! messages that belong to no lane.
//!
//! The source trusts nothing that it reads here: a crashing C library can write anywhere.

pub mod annex;
pub mod control;
pub mod courier;
pub mod packet;
pub mod pipe;
pub mod ring;
pub mod sleep;
pub mod spin;
mod words;
