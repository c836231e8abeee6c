//! Cards appended to a host executable: the host, each card, an index in text, and a trailer.
//!
//! `docs/cards.md` describes the format.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

const MAGIC: &[u8; 16] = b"\0offload-cards-1";
/// The index's length as a little-endian `u64`, and the magic string.
const TRAILER: u64 = 8 + MAGIC.len() as u64;
const LONGEST_INDEX: u64 = 1 << 20;

/// What an executable was built for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Build {
    /// The Rust target.
    pub triple: String,
    /// The value of `-Ctarget-cpu`, if the card names one.
    pub cpu: Option<String>,
    /// The target features that it uses beyond the target's own.
    pub features: Vec<String>,
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.triple)?;
        self.cpu.iter().try_for_each(|cpu| write!(f, "@{cpu}"))
    }
}

/// One executable of a bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub(super) build: Build,
    pub(super) start: u64,
    pub(super) len: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Bundle {
    pub(super) host: Part,
    pub(super) cards: Vec<Part>,
}

impl Bundle {
    /// Reads the index of a file of `len` bytes. A plain executable costs one small read.
    pub(super) fn read(file: &File, len: u64) -> io::Result<Option<Self>> {
        let Some(index_end) = len.checked_sub(TRAILER) else { return Ok(None) };
        let mut trailer = [0; TRAILER as usize];
        file.read_exact_at(&mut trailer, index_end)?;
        let Some(index_len) = trailer.strip_suffix(MAGIC).and_then(<[u8]>::first_chunk) else {
            return Ok(None);
        };
        let damaged = || {
            let text = "its bundled cards are damaged; run `cargo offload build` again";
            io::Error::new(io::ErrorKind::InvalidData, text)
        };
        let index_len = u64::from_le_bytes(*index_len);
        if index_len > LONGEST_INDEX.min(index_end) {
            return Err(damaged());
        }
        let mut index = vec![0; index_len as usize];
        file.read_exact_at(&mut index, index_end - index_len)?;
        Self::parse(&index, index_end - index_len).map(Some).ok_or_else(damaged)
    }

    fn parse(index: &[u8], total: u64) -> Option<Self> {
        let (mut parts, mut start) = (Vec::new(), 0u64);
        for line in str::from_utf8(index).ok()?.lines() {
            let mut words = line.split(' ');
            let (len, name) = (words.next()?.parse().ok()?, words.next()?);
            let (triple, cpu) = name.split_once('@').map_or((name, None), |(t, c)| (t, Some(c)));
            let features = words.map(str::to_owned).collect();
            let build = Build { triple: triple.to_owned(), cpu: cpu.map(str::to_owned), features };
            parts.push(Part { build, start, len });
            start = start.checked_add(len)?;
        }
        let mut parts = parts.into_iter();
        (start == total).then_some(Self { host: parts.next()?, cards: parts.collect() })
    }
}

/// Writes a bundle of executables, of which the first is the host. Cards that they already carry
/// are left out.
///
/// # Errors
///
/// If reading or writing fails.
pub fn write_bundle(to: &mut File, executables: &[(Build, File)]) -> io::Result<()> {
    let mut index = Vec::new();
    for (build, file) in executables {
        let whole = file.metadata()?.len();
        let len = Bundle::read(file, whole)?.map_or(whole, |bundle| bundle.host.len);
        write!(index, "{} {build}", io::copy(&mut file.take(len), to)?)?;
        build.features.iter().try_for_each(|feature| write!(index, " {feature}"))?;
        writeln!(index)?;
    }
    to.write_all(&[&index[..], &(index.len() as u64).to_le_bytes(), MAGIC].concat())
}
