//! Frame headers.

use std::io::{self, Read};
use std::time::Duration;

use super::{BufferName, MOST_RANGES, OUTPUT_PIECE, PIECE};
use crate::process::suspects::Suspects;
use crate::wire::channel;
use crate::wire::message::Status;

/// What follows every body that is not empty.
pub const END_MARK: [u8; 4] = *b"\xfe\xf5\0\xfb";

/// The most bytes in the description of a lane's thread.
const LONGEST_SPEC: u64 = 64 << 20;

/// One of the two streams that a function prints to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stdio {
    /// Standard output.
    Out,
    /// Standard error.
    Err,
}

/// What a frame says, apart from its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Frame {
    /// From either side: it is still there.
    Beat,
    /// From either side: the body is the next bytes of the channel, and `credit` is for the other way.
    Channel { credit: u32 },

    /// The source's first frame. `one_output` says that its two outputs are the same file, so that
    /// the order between them shows.
    Setup { link_timeout: Duration, one_output: bool },
    /// Start a lane. The body is a `ThreadSpec`.
    Open,
    /// End a lane's thread.
    Close { lane: u32 },
    /// Run a function. The last `returning` of the `parts` come back in the reply.
    Call { lane: u32, function: u32, cancellable: bool, parts: u32, returning: u32, objects: u32 },
    /// Store the body in a buffer, from byte `at`. The `last` piece of a transfer is answered.
    Write { transfer: u32, buffer: BufferName, at: u64, last: bool },
    /// Send ranges of a buffer. The body is each one's offset and length, as `u64`s.
    Read { transfer: u32, buffer: BufferName },
    /// Find memory for ranges of a buffer, which are given as for `Read`, or else refuse.
    Commit { transfer: u32, buffer: BufferName },
    /// Release a buffer.
    Forget { id: u64 },
    /// Release the memory that was kept for large requests: `all`, or what has not been needed lately.
    Trim { all: bool },
    /// Exit with code zero.
    Exit,
    /// The source cannot write this output: it `is_full`, or else its reader has left.
    Unwritable { output: Stdio, is_full: bool },

    /// The answer to a lane's oldest call. Output with a number above `after_output` may be the call's.
    Reply { lane: u32, status: Status, parts: u32, objects: u32, after_output: u64 },
    /// The body was printed. These frames are numbered from one.
    Output { to: Stdio, number: u64 },
    /// The body is the next bytes that a `Read` asked for, which may be of several ranges.
    Data { transfer: u32 },
    /// A transfer has ended, or is `refused` because the sink has no memory for the buffer.
    Done { transfer: u32, refused: bool },
    /// The end of the trailer, with the sink's `wait` status.
    Ended { status: i32, over_memory_limit: bool, suspects: Suspects },
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the frame says.
    pub frame: Frame,
    /// The length of its body.
    pub len: u64,
}

impl Frame {
    /// The header of this frame with a body of `len` bytes.
    pub fn header(self, len: u64) -> [u8; Header::SIZE] {
        let (kind, code, id, [a, b, c]): (u8, u8, u32, [u64; 3]) = match self {
            Self::Beat => (1, 0, 0, [0; 3]),
            Self::Setup { link_timeout: limit, one_output } => {
                (2, one_output.into(), limit.subsec_nanos(), [limit.as_secs(), 0, 0])
            }
            Self::Open => (3, 0, 0, [0; 3]),
            Self::Close { lane } => (4, 0, lane, [0; 3]),
            Self::Call { lane, function, cancellable, parts, returning, objects } => {
                let counts = u64::from(parts) | u64::from(returning) << 32;
                (5, cancellable.into(), lane, [function.into(), counts, objects.into()])
            }
            Self::Write { transfer, buffer, at, last } => {
                (6, last.into(), transfer, [buffer.id, buffer.len, at])
            }
            Self::Read { transfer, buffer } => (7, 0, transfer, [buffer.id, buffer.len, 0]),
            Self::Commit { transfer, buffer } => (7, 1, transfer, [buffer.id, buffer.len, 0]),
            Self::Forget { id } => (8, 0, 0, [id, 0, 0]),
            Self::Trim { all } => (9, all.into(), 0, [0; 3]),
            Self::Exit => (10, 0, 0, [0; 3]),
            Self::Reply { lane, status, parts, objects, after_output } => {
                (11, status as u8, lane, [parts.into(), after_output, objects.into()])
            }
            Self::Output { to, number } => (12, to as u8, 0, [number, 0, 0]),
            Self::Data { transfer } => (13, 0, transfer, [0; 3]),
            Self::Done { transfer, refused } => (14, refused.into(), transfer, [0; 3]),
            Self::Ended { status, over_memory_limit, suspects } => {
                let pair = |at: usize| u64::from(suspects[at]) | u64::from(suspects[at + 1]) << 32;
                (15, over_memory_limit.into(), status.cast_unsigned(), [0, 2, 4].map(pair))
            }
            Self::Channel { credit } => (17, 0, credit, [0; 3]),
            Self::Unwritable { output, is_full } => (16, is_full.into(), 0, [output as u64, 0, 0]),
        };
        let words = [u64::from(kind) | u64::from(code) << 8 | u64::from(id) << 32, len, a, b, c];
        let mut header = [0; Header::SIZE];
        for (to, word) in
            header.as_chunks_mut().0.iter_mut().zip(words.iter().chain([&hash(&words)]))
        {
            *to = word.to_le_bytes();
        }
        header
    }

    /// This frame and its body, as bytes.
    pub fn with_body(self, body: &[u8]) -> Vec<u8> {
        let end_mark: &[u8] = if body.is_empty() { &[] } else { &END_MARK };
        [&self.header(body.len() as u64), body, end_mark].concat()
    }

    fn allows_body(self, len: u64) -> bool {
        match self {
            Self::Call { parts, returning, .. } => returning <= parts,
            Self::Reply { .. } => true,
            Self::Open => len <= LONGEST_SPEC,
            Self::Write { .. } | Self::Data { .. } => len <= PIECE as u64,
            Self::Read { .. } | Self::Commit { .. } => {
                len.is_multiple_of(16) && len / 16 <= MOST_RANGES as u64
            }
            Self::Output { .. } => len <= OUTPUT_PIECE as u64,
            Self::Channel { .. } => len <= channel::PIECE as u64,
            _ => len == 0,
        }
    }
}

impl Header {
    /// The length of every header.
    pub(crate) const SIZE: usize = 48;

    /// The inverse of [`Frame::header`]. Any other bytes give `None`.
    pub(crate) fn parse(bytes: &[u8; Self::SIZE]) -> Option<Self> {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let (kind, code, id) = (bytes[0], bytes[1], (word(0) >> 32) as u32);
        let (flag, len, a, b, c) = (code != 0, word(1), word(2), word(3), word(4));
        let buffer = BufferName { id: a, len: b };
        let frame = match kind {
            1 => Frame::Beat,
            2 if id < 1_000_000_000 => {
                Frame::Setup { link_timeout: Duration::new(a, id), one_output: flag }
            }
            3 => Frame::Open,
            4 => Frame::Close { lane: id },
            5 => Frame::Call {
                lane: id,
                function: a as u32,
                cancellable: flag,
                parts: b as u32,
                returning: (b >> 32) as u32,
                objects: c as u32,
            },
            6 => Frame::Write { transfer: id, buffer, at: c, last: flag },
            7 if flag => Frame::Commit { transfer: id, buffer },
            7 => Frame::Read { transfer: id, buffer },
            8 => Frame::Forget { id: a },
            9 => Frame::Trim { all: flag },
            10 => Frame::Exit,
            11 => Frame::Reply {
                lane: id,
                status: Status::from_code(code)?,
                parts: a as u32,
                objects: c as u32,
                after_output: b,
            },
            12 => Frame::Output { to: if flag { Stdio::Err } else { Stdio::Out }, number: a },
            13 => Frame::Data { transfer: id },
            14 => Frame::Done { transfer: id, refused: flag },
            15 => Frame::Ended {
                status: id.cast_signed(),
                over_memory_limit: flag,
                suspects: [a, a >> 32, b, b >> 32, c, c >> 32].map(|half| half as u32),
            },
            16 => Frame::Unwritable {
                output: if a == 0 { Stdio::Out } else { Stdio::Err },
                is_full: flag,
            },
            17 => Frame::Channel { credit: id },
            _ => return None,
        };
        // Encoding it again checks the hash, and every bit that was dropped above.
        (frame.allows_body(len) && frame.header(len) == *bytes).then_some(Self { frame, len })
    }

    /// Reads exactly one header.
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut bytes = [0; Self::SIZE];
        from.read_exact(&mut bytes)?;
        Self::parse(&bytes).ok_or_else(|| {
            malformed(format!("\"{}\" is not the start of a frame", bytes.escape_ascii()))
        })
    }
}

fn hash(words: &[u64]) -> u64 {
    words.iter().fold(0x6f66_666c_6f61_6421, |hash, word| {
        (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}

/// The error for bytes that break the format.
#[cold]
pub fn malformed(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

/// Reads what ends a body of `len` bytes.
pub fn read_end_mark(from: &mut impl Read, len: u64) -> io::Result<()> {
    let mut mark = END_MARK;
    if len != 0 {
        from.read_exact(&mut mark)?;
    }
    if mark == END_MARK { Ok(()) } else { Err(malformed("a frame does not end where it should")) }
}

/// Reads a whole body. Memory grows only as the bytes arrive.
pub fn read_body(from: &mut impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    from.take(len).read_to_end(&mut body)?;
    read_end_mark(from, len)?;
    Ok(body)
}

/// Reads `len` bytes and drops them.
pub fn skip(from: &mut impl Read, len: u64) -> io::Result<()> {
    let skipped = io::copy(&mut from.take(len), &mut io::sink())?;
    if skipped == len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUFFER: BufferName = BufferName { id: u64::MAX, len: 5 << 30 };

    const EXAMPLES: [(Frame, u64); 18] = [
        (Frame::Beat, 0),
        (Frame::Setup { link_timeout: Duration::MAX, one_output: true }, 0),
        (Frame::Open, 9),
        (Frame::Close { lane: u32::MAX }, 0),
        (
            Frame::Call {
                lane: 1,
                function: 2,
                cancellable: true,
                parts: 5,
                returning: 4,
                objects: 3,
            },
            5 << 30,
        ),
        (Frame::Write { transfer: 7, buffer: BUFFER, at: 1 << 32, last: true }, PIECE as u64),
        (Frame::Read { transfer: 7, buffer: BUFFER }, 32),
        (Frame::Commit { transfer: 7, buffer: BUFFER }, 16),
        (Frame::Forget { id: 1 << 40 }, 0),
        (Frame::Trim { all: true }, 0),
        (Frame::Exit, 0),
        (
            Frame::Reply { lane: 3, status: Status::Limit, parts: 2, objects: 1, after_output: 8 },
            5 << 30,
        ),
        (Frame::Output { to: Stdio::Err, number: 9 }, 1),
        (Frame::Data { transfer: 7 }, 1),
        (Frame::Done { transfer: 7, refused: true }, 0),
        (Frame::Ended { status: -1, over_memory_limit: true, suspects: [1, 2, 3, 4, 5, 6] }, 0),
        (Frame::Channel { credit: 9 }, 1),
        (Frame::Unwritable { output: Stdio::Err, is_full: true }, 0),
    ];

    #[test]
    fn every_header_comes_back() {
        for (frame, len) in EXAMPLES {
            assert_eq!(Header::parse(&frame.header(len)), Some(Header { frame, len }));
        }
    }

    #[test]
    fn a_header_with_any_bit_changed_is_refused() {
        for (frame, len) in EXAMPLES {
            for bit in 0..Header::SIZE * 8 {
                let mut bytes = frame.header(len);
                bytes[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(Header::parse(&bytes), None, "bit {bit} of {frame:?}");
            }
        }
    }

    #[test]
    fn a_body_that_is_too_long_for_its_kind_is_refused() {
        for frame in [Frame::Beat, Frame::Open, Frame::Output { to: Stdio::Out, number: 1 }] {
            assert_eq!(Header::parse(&frame.header(1 << 40)), None);
        }
    }
}
