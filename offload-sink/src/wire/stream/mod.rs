//! What both ends of a byte stream share: the format, and the way to read and write it.
//!
//! The stream is the standard input and output of a *transport*: `ssh`, `srun`, an emulator or any
//! other command. Under `srun` it moves to a [direct](super::direct) connection. After the handshake, each direction is a series of frames.
//!
//! # Frames
//!
//! A header is six little-endian `u64` words:
//!
//! | Word | Content |
//! |---|---|
//! | 0 | the kind (bits 0 to 7), a flag or status (8 to 15), and a lane or transfer (32 to 63) |
//! | 1 | the length of the body, in bytes |
//! | 2 to 4 | numbers whose meaning [`Frame`] gives, or zero |
//! | 5 | a hash of the other five |
//!
//! A body that is not empty is followed by an end mark. The hash keeps stray bytes from being taken
//! for a length, and the mark keeps a body that gained or lost bytes from being taken for a value.
//!
//! The body of a call or a reply is a table of `u64`s (each part's length, then two for each
//! object), the misc data, and the parts, with no padding.
//!
//! # Silence
//!
//! Each side sends [`Frame::Beat`] four times in every link timeout, whatever its calls are doing.
//! The source gives up on a sink that is silent for one timeout. The sink gives up on a source that
//! is silent for `SINK_PATIENCE` of them, which is half an hour by default: long enough for a stop
//! in a debugger, and needed only where a transport can vanish without ending the sink's input.
//!
//! # The end
//!
//! A sink may die in the middle of a frame, and transports lose signals. So its supervisor sends the
//! exit status and the last output on the transport's standard error, as a [`Trailer`].

mod frame;
mod inlet;
mod memory;
mod payload;
mod port;
mod trailer;

use std::time::Duration;

pub use frame::{END_MARK, Frame, Header, Stdio, malformed, read_body, read_end_mark, skip};
pub use inlet::{Inlet, Reader};
pub use memory::{Allocator, Mapping};
pub use payload::{BufferName, Outgoing, Parts, Payload};
pub use port::{Intake, Stop, poll_until, write_all};
pub use trailer::{Ending, Trailer};

/// The value of the handshake's marker for this link.
pub const LINK_NAME: &str = "stream";

/// The most bytes of a buffer in one frame. Other frames pass between the pieces.
pub const PIECE: usize = 256 << 10;

/// The most ranges in one [`Frame::Read`].
pub const MOST_RANGES: usize = 1 << 16;

/// The most bytes in one [`Frame::Output`].
pub const OUTPUT_PIECE: usize = 64 << 10;

/// For how many link timeouts a sink bears a silent source.
pub(crate) const SINK_PATIENCE: u32 = 60;

/// The time between two beats.
pub fn beat_interval(link_timeout: Duration) -> Duration {
    (link_timeout / 4).clamp(Duration::from_millis(1), Duration::from_secs(3600))
}
