//! A range of an open file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

/// The bytes of an image. They stay those of one build when its file is replaced, and each clone
/// reads on from its own position.
#[derive(Clone, Debug)]
pub(crate) struct Contents {
    file: Arc<File>,
    start: u64,
    len: u64,
    position: u64,
}

/// Equal only for the same range of a file that has not changed in between.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Stamp([u64; 4], [i64; 2]);

impl Contents {
    pub(super) fn new(file: Arc<File>, start: u64, len: u64) -> Self {
        Self { file, start, len, position: 0 }
    }

    pub(crate) fn whole(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self::new(Arc::new(file), 0, len))
    }

    /// The whole size, however much has been read.
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn stamp(&self) -> io::Result<Stamp> {
        let file = self.file.metadata()?;
        Ok(Stamp([file.dev(), file.ino(), self.start, self.len], [file.ctime(), file.ctime_nsec()]))
    }

    /// Reads a range, which must lie inside.
    pub(super) fn range(&self, at: u64, len: u64) -> io::Result<Vec<u8>> {
        if at.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file is cut short"));
        }
        let mut bytes = vec![0; usize::try_from(len).map_err(io::Error::other)?];
        self.file.read_exact_at(&mut bytes, self.start + at)?;
        Ok(bytes)
    }
}

impl Read for Contents {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.len - self.position).min(into.len() as u64) as usize;
        let count = self.file.read_at(&mut into[..wanted], self.start + self.position)?;
        if count == 0 && wanted > 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file has shrunk"));
        }
        self.position += count as u64;
        Ok(count)
    }
}
