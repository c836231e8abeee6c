//! The first message in each direction, which is the same on every link.
//!
//! Each is a magic string, a little-endian `u32` length, and a postcard tuple. Whatever comes before
//! the magic string is noise from a shell, a loader or a program that is not a sink.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::direct::{Contact, Invitation, Key};
use super::message::Layout;

/// The variable that makes an executable a sink. Its value names the link.
pub const MARKER: &str = "OFFLOAD_SINK";

/// Set with it, if the sink is a shared library: the path by which that is preloaded.
pub const LIBRARY_MARKER: &str = "OFFLOAD_SINK_LIBRARY";

/// The loader's variable, which then starts with that path.
pub const PRELOAD: &str = "LD_PRELOAD";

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
    /// Set if the sink must confine itself.
    pub sandbox: Option<Policy>,
    /// Set if the sink is to listen for a direct connection. It then sends an [`Offer`] before its welcome.
    pub invitation: Option<Invitation>,
}

/// From a sink that has an invitation: where it listens, or why it cannot.
pub struct Offer(pub Result<Contact, String>);

impl Offer {
    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        seal(Layout::NATIVE, &self.0)
    }

    /// Like [`Welcome::read`].
    pub fn read(from: &mut impl Read, noise: &mut Vec<u8>) -> io::Result<Self> {
        open(from, noise).map(|(_, offer)| Self(offer))
    }
}

/// What a confined sink keeps.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The files and folders that it may read.
    pub read: Vec<PathBuf>,
    /// Those that it may also change.
    pub write: Vec<PathBuf>,
    /// Whether it may use TCP and UDP.
    pub network: bool,
    /// The names of its variables.
    pub variables: Vec<OsString>,
    /// The newest version of Landlock that it may rely on.
    pub newest_landlock: Option<u32>,
}

/// serde refuses a path that is not UTF-8, but not an `OsString`.
type PolicyFields = ([Vec<OsString>; 2], bool, Vec<OsString>, Option<u32>);

impl Policy {
    fn to_fields(&self) -> PolicyFields {
        let paths = [&self.read, &self.write].map(|paths| paths.iter().map(Into::into).collect());
        (paths, self.network, self.variables.clone(), self.newest_landlock)
    }

    fn from_fields((paths, network, variables, newest_landlock): PolicyFields) -> Self {
        let [read, write] = paths.map(|paths| paths.into_iter().map(Into::into).collect());
        Self { read, write, network, variables, newest_landlock }
    }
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
    /// Whether it is confined, or else why it could not be, in which case it ends.
    pub is_confined: Result<bool, String>,
}

impl Hello {
    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        let sandbox = self.sandbox.as_ref().map(Policy::to_fields);
        let invitation = self.invitation.as_ref().map(|it| (it.key.0, &it.interfaces));
        seal(self.layout, &(self.wants_functions, self.memory_limit, sandbox, invitation))
    }

    /// Reads exactly one hello.
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let (layout, (wants_functions, memory_limit, sandbox, invitation)) =
            open(from, &mut Vec::new())?;
        let sandbox = Option::map(sandbox, Policy::from_fields);
        let invitation =
            Option::map(invitation, |(key, interfaces)| Invitation { key: Key(key), interfaces });
        Ok(Self { layout, wants_functions, memory_limit, sandbox, invitation })
    }
}

impl Welcome {
    /// That of a sink that will not serve.
    pub(crate) fn refusal(reason: &io::Error) -> Self {
        let is_confined = Err(reason.to_string());
        Self { layout: Layout::NATIVE, pid: 0, functions: Vec::new(), is_confined }
    }

    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        seal(self.layout, &(self.pid, &self.functions, &self.is_confined))
    }

    /// Reads exactly one welcome, and appends what came before it to `noise`.
    ///
    /// A sink with another version of this crate gives [`io::ErrorKind::Unsupported`].
    pub fn read(from: &mut impl Read, noise: &mut Vec<u8>) -> io::Result<Self> {
        let (layout, (pid, functions, is_confined)) = open(from, noise)?;
        Ok(Self { layout, pid, functions, is_confined })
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
