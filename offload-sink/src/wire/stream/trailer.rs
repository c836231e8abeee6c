//! The supervisor's last words, on the transport's standard error.
//!
//! A trailer is a magic string, any number of `Output` frames, an `Ended` frame, and the count of
//! started calls.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::OUTPUT_PIECE;
use super::frame::{Frame, Header, Stdio, read_body};
use crate::process::suspects::Suspects;

const MAGIC: &[u8] = b"\0offload ended\x01";

/// How a sink ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    /// Its exit status.
    pub status: ExitStatus,
    /// Whether it crashed at its memory limit, or the supervisor killed it for passing that.
    pub over_memory_limit: bool,
    /// The functions that may have caused it.
    pub suspects: Suspects,
    /// No cancellable call with this number, or a higher one, had started.
    pub started: u64,
}

/// What a dead sink could no longer say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trailer {
    /// What it printed last, each with the number of the frame that may have carried it already.
    pub output: Vec<(Stdio, u64, Vec<u8>)>,
    /// How it ended.
    pub ending: Ending,
}

impl Trailer {
    /// The number for output that no frame has carried.
    pub(crate) const UNSENT: u64 = u64::MAX;

    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        for &(to, number, ref output) in &self.output {
            for piece in output.chunks(OUTPUT_PIECE) {
                bytes.extend(Frame::Output { to, number }.with_body(piece));
            }
        }
        let Ending { status, over_memory_limit, suspects, started } = self.ending;
        let status = status.into_raw();
        bytes.extend(Frame::Ended { status, over_memory_limit, suspects }.header(0));
        bytes.extend(started.to_le_bytes());
        // Some transports pass standard error on by the line.
        bytes.push(b'\n');
        bytes
    }

    /// Whether what a transport has printed holds the start of a trailer.
    pub fn has_begun(stderr: &[u8]) -> bool {
        find_start(stderr).is_some()
    }

    /// Removes a whole trailer from what a transport has printed, if one is there.
    pub fn extract(stderr: &mut Vec<u8>) -> Option<Self> {
        let start = find_start(stderr)?;
        let mut rest = &stderr[start + MAGIC.len()..];
        let mut output = Vec::new();
        loop {
            let Header { frame, len } = Header::read(&mut rest).ok()?;
            match frame {
                Frame::Output { to, number } => {
                    output.push((to, number, read_body(&mut rest, len).ok()?));
                }
                Frame::Ended { status, over_memory_limit, suspects } => {
                    let started = u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?);
                    let end = stderr.len() - rest.len();
                    stderr.drain(start..end);
                    let ending = Ending {
                        status: ExitStatus::from_raw(status),
                        over_memory_limit,
                        suspects,
                        started,
                    };
                    return Some(Self { output, ending });
                }
                _ => return None,
            }
        }
    }
}

fn find_start(stderr: &[u8]) -> Option<usize> {
    stderr.windows(MAGIC.len()).position(|window| window == MAGIC)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trailer_is_found_among_noise_once_it_is_whole() {
        let ending = Ending {
            status: ExitStatus::from_raw(11),
            over_memory_limit: false,
            suspects: [3; 6],
            started: 9,
        };
        let trailer = Trailer { output: vec![(Stdio::Err, 3, MAGIC.to_vec())], ending };
        let bytes = [b"before", &trailer.encode()[..]].concat();
        for len in 0..bytes.len() - 1 {
            assert_eq!(Trailer::extract(&mut bytes[..len].to_vec()), None);
        }
        let mut stderr = [&bytes[..], b"after"].concat();
        assert_eq!(Trailer::extract(&mut stderr), Some(trailer));
        assert_eq!(stderr, b"before\nafter");
    }
}
