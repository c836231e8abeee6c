//! A confined local sink's own copies of buffers.
//!
//! It gets a file of its own in the place of the file of buffers, with each copy at the offset of the
//! original. The rest is holes. The source never maps that file, so the sink cannot change what the
//! source is reading.

use std::io;

use offload_sink::wire::shm::packet::buffer_offset;

use super::ShmLink;
use crate::link::{BufferUse, RemoteMemory};
use crate::{Error, ErrorKind, Result};

impl RemoteMemory for ShmLink {
    fn write(&self, buffer: BufferUse, ranges: &[(u64, &[u8])]) -> Result<()> {
        let (file, start) = (self.files()?.buffers, buffer_offset(buffer.id));
        let written = ranges.iter().try_for_each(|(at, bytes)| file.write_at(start + at, bytes));
        written.map_err(|error| refusal(buffer, &error))
    }

    fn read(&self, buffer: BufferUse, ranges: &mut [(u64, &mut [u8])]) -> Result<()> {
        let (file, start) = (self.files()?.buffers, buffer_offset(buffer.id));
        let read = ranges.iter_mut().try_for_each(|(at, into)| file.read_at(start + *at, into));
        read.map_err(|error| refusal(buffer, &error))
    }
}

fn refusal(buffer: BufferUse, error: &io::Error) -> Error {
    let text = format!("cannot copy a buffer of {} bytes for a sandbox: {error}", buffer.len);
    Error::new(ErrorKind::Limit, text)
}
