//! A sink's arguments and variables.
//!
//! COI takes them as parameters, but Intel's emulator aborts on any. There they follow the image.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// The arguments after the program's name, and the variables as `NAME=value`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Startup {
    /// The arguments.
    pub args: Vec<Vec<u8>>,
    /// The variables.
    pub env: Vec<Vec<u8>>,
}

impl Startup {
    /// Appends this to an executable, whose loader will not look there.
    pub fn append_to(&self, image: &mut Vec<u8>) {
        let start = image.len() as u64;
        postcard::to_io(&(&self.args, &self.env), &mut *image).expect("postcard encodes bytes");
        image.extend(start.to_le_bytes());
    }

    /// What [`append_to`](Self::append_to) put in `image`.
    pub(crate) fn read_from(image: &File) -> io::Result<Self> {
        let end = image.metadata()?.len().saturating_sub(8);
        let mut start = [0; 8];
        image.read_exact_at(&mut start, end)?;
        let start = u64::from_le_bytes(start);
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        image.read_exact_at(&mut bytes, start)?;
        let (args, env) = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        Ok(Self { args, env })
    }
}
