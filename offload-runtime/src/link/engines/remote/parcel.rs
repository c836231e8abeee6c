//! A file that the far side needs, and its key in the cache.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use super::digest::{Digest, WORD};
use super::refusal;
use crate::link::image::{Contents, Image, Library, Stamp};
use crate::sync::Lock;
use crate::{Error, Result};

/// Pieces of a parcel are multiples of this, but for the last.
pub(super) const BLOCK: usize = 256 * WORD;

/// An executable or a library.
pub(super) struct Parcel {
    /// The name of its file on the far side.
    pub(super) name: OsString,
    pub(super) key: Digest,
    contents: Contents,
}

impl Parcel {
    pub(super) fn of_image(image: &Image) -> Result<Self> {
        // The name only labels the sink in `ps` and in backtraces, so a plain part of it will do.
        let full = image.name();
        let last = full.rsplit('/').next().unwrap_or_default().trim_start_matches('.');
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
        let name: String = last.chars().take_while(is_plain).take(100).collect();
        Self::new(if name.is_empty() { "sink" } else { &name }.as_ref(), image.open()?)
    }

    pub(super) fn of_library(Library { name, path }: &Library) -> Result<Self> {
        let contents = File::open(path).and_then(Contents::whole);
        Self::new(name, contents.map_err(|error| unreadable(path, &error))?)
    }

    /// Reads the contents only if this process has not seen them before.
    fn new(name: &OsStr, contents: Contents) -> Result<Self> {
        static KEYS: LazyLock<Mutex<HashMap<(OsString, Stamp), Digest>>> =
            LazyLock::new(Mutex::default);
        let seen_as = (name.to_owned(), contents.stamp().map_err(|e| unreadable(name, &e))?);
        // The lock is held while reading, so that the sinks of a pool wait for one reader.
        let mut keys = KEYS.locked();
        if let Some(&key) = keys.get(&seen_as) {
            return Ok(Self { name: name.to_owned(), key, contents });
        }
        let mut reader = Reader::new(name, &contents);
        while reader.left > 0 {
            reader.next_piece(64 * BLOCK)?;
        }
        keys.insert(seen_as, reader.digest);
        Ok(Self { name: name.to_owned(), key: reader.digest, contents })
    }

    pub(super) fn size(&self) -> u64 {
        self.contents.len()
    }

    pub(super) fn reader(&self) -> Reader<'_> {
        Reader::new(&self.name, &self.contents)
    }
}

/// Reads a parcel from its start, and digests what it has read.
pub(super) struct Reader<'a> {
    name: &'a OsStr,
    contents: Contents,
    piece: Vec<u8>,
    pub(super) left: u64,
    pub(super) digest: Digest,
}

impl<'a> Reader<'a> {
    fn new(name: &'a OsStr, contents: &Contents) -> Self {
        let (left, contents) = (contents.len(), contents.clone());
        Self { name, contents, piece: Vec::new(), left, digest: Digest::new(name.as_bytes(), left) }
    }

    /// The next bytes: `most` of them, which is a multiple of [`BLOCK`], or else all that are left.
    pub(super) fn next_piece(&mut self, most: usize) -> Result<&[u8]> {
        self.piece.resize(self.left.min(most as u64) as usize, 0);
        self.contents.read_exact(&mut self.piece).map_err(|e| unreadable(self.name, &e))?;
        self.left -= self.piece.len() as u64;
        self.digest.add(&self.piece);
        Ok(&self.piece)
    }
}

fn unreadable(file: impl AsRef<Path>, cause: &io::Error) -> Error {
    refusal(format!("cannot read {}: {cause}", file.as_ref().display()))
}
