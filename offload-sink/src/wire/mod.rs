//! What crosses between source and sink, and the transports that carry it.

pub mod channel;
pub mod coi;
pub mod direct;
pub mod handshake;
pub mod memfd;
pub mod message;
pub mod object;
mod quick_lock;
pub mod scratch;
pub mod shm;
pub mod stream;
