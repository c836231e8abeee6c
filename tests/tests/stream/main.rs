//! What only a byte stream can get wrong, tested on `emulate` for this machine's own target.
//!
//! That engine needs no emulator, and a script as its runner stands in for any transport.

mod death;
mod pools;
mod rig;
mod round_trips;
mod silence;
mod start;
mod traffic;
