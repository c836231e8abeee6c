//! The first message in each direction, which is the same on every link.
//!
//! Each is a magic string, a little-endian `u32` length, and a postcard tuple. Whatever comes before
//! the magic string is noise from a shell, a loader or a program that is not a sink.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::message::Layout;

/// The variable that makes an executable a sink. Its value names the link.
pub const MARKER: &str = "OFFLOAD_SINK";

const MAGIC: &[u8] = b"\0offload\x01";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const LONGEST_BODY: usize = 64 << 20;
const LONGEST_NOISE: usize = 1 << 20;

/// From the source.
#[derive(Clone, Debug)]
pub struct Hello {
    /// The source's layout.
    pub layout: Layout,
    /// Whether the sink is another executable, and so must list its functions.
    pub wants_functions: bool,
    /// The most private memory that the sink may use, in bytes.
    pub memory_limit: Option<u64>,
}

/// From the sink.
#[derive(Clone, Debug)]
pub struct Welcome {
    /// The sink's layout.
    pub layout: Layout,
    /// The sink's process id, on its own machine.
    pub pid: u32,
    /// The name and signature hash of each run function, by index, if the source asked.
    pub functions: Vec<(String, u64)>,
}

impl Hello {
    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        seal(self.layout, &(self.wants_functions, self.memory_limit))
    }

    /// Reads exactly one hello.
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let (layout, (wants_functions, memory_limit)) = open(from, &mut Vec::new())?;
        Ok(Self { layout, wants_functions, memory_limit })
    }
}

impl Welcome {
    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        seal(self.layout, &(self.pid, &self.functions))
    }

    /// Reads exactly one welcome, and appends what came before it to `noise`.
    ///
    /// A sink with another version of this crate gives [`io::ErrorKind::Unsupported`].
    pub fn read(from: &mut impl Read, noise: &mut Vec<u8>) -> io::Result<Self> {
        let (layout, (pid, functions)) = open(from, noise)?;
        Ok(Self { layout, pid, functions })
    }
}

fn seal(layout: Layout, fields: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(&(VERSION, layout.big_endian, layout.word, fields))
        .expect("postcard encodes numbers and strings");
    [MAGIC, &(body.len() as u32).to_le_bytes(), &body].concat()
}

fn open<T: DeserializeOwned>(from: &mut impl Read, noise: &mut Vec<u8>) -> io::Result<(Layout, T)> {
    let invalid = |what: &str| io::Error::new(io::ErrorKind::InvalidData, what);
    skip_noise(from, noise)?;
    let mut len = [0; 4];
    from.read_exact(&mut len)?;
    let len = u32::from_le_bytes(len) as usize;
    if len > LONGEST_BODY {
        return Err(invalid("the handshake is too long"));
    }
    let mut body = vec![0; len];
    from.read_exact(&mut body)?;
    let malformed = |_| invalid("the handshake is malformed");
    let (version, rest) = postcard::take_from_bytes::<&str>(&body).map_err(malformed)?;
    if version != VERSION {
        let text = format!("it was built with offload {version}, and this side with {VERSION}");
        return Err(io::Error::new(io::ErrorKind::Unsupported, text));
    }
    let (big_endian, word, fields) = postcard::from_bytes(rest).map_err(malformed)?;
    if !matches!(word, 4 | 8) {
        return Err(invalid("the handshake names an impossible pointer width"));
    }
    Ok((Layout { big_endian, word }, fields))
}

/// Reads up to the end of the magic string, and never past it.
fn skip_noise(from: &mut impl Read, noise: &mut Vec<u8>) -> io::Result<()> {
    loop {
        let matched = (0..=MAGIC.len()).rfind(|&n| noise.ends_with(&MAGIC[..n])).unwrap_or(0);
        if matched == MAGIC.len() {
            noise.truncate(noise.len() - matched);
            return Ok(());
        }
        if noise.len() > LONGEST_NOISE {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it sent no handshake"));
        }
        if from.by_ref().take((MAGIC.len() - matched) as u64).read_to_end(noise)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
