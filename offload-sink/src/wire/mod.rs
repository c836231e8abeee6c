//! What crosses between source and sink, and the transports that carry it.

pub mod coi;
pub mod handshake;
pub mod message;
pub mod residents;
pub mod scratch;
pub mod shm;
pub mod stream;
