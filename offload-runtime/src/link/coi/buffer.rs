//! A COI buffer.

use std::ops::Range;
use std::ptr;
use std::sync::{Arc, RwLock};

use offload_sink::wire::coi::abi::{self, COI_BUFFER_NORMAL, COI_COPY_UNSPECIFIED};

use super::emulator;
use super::process::{Litter, Process};
use super::raw::Handle;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// Memory that COI moves between the source and one sink.
///
/// Reads and writes do not wait for a run function, so the owner must.
pub(super) struct Buffer {
    process: Arc<Process>,
    pub(super) handle: Handle<abi::Buffer>,
    pub(super) len: u64,
    /// Shared by the run functions that write it, and taken whole by a transfer. COI knows no ranges, so
    /// a transfer of one part could undo a call's writes to another.
    pub(super) writing: RwLock<()>,
}

impl Buffer {
    /// A buffer of `len` bytes, which must not be zero. COI does not say what they are.
    pub(super) fn new(process: &Arc<Process>, len: u64) -> Result<Self> {
        let (host, mut buffer) = (process.enter()?, ptr::null_mut());
        if process.emulated.is_some() {
            emulator::check_room(len)?;
        }
        // SAFETY: the pointers are to locals, and there is no initial data.
        process.check("COIBufferCreate", unsafe {
            let users = [process.handle.get()];
            (host.COIBufferCreate)(
                len,
                COI_BUFFER_NORMAL,
                0,
                ptr::null(),
                1,
                users.as_ptr(),
                &mut buffer,
            )
        })?;
        let handle = Handle::new(buffer);
        process.state.locked().buffers.insert(handle.0);
        Ok(Self { process: process.clone(), handle, len, writing: RwLock::new(()) })
    }

    pub(super) fn write(&self, at: u64, data: &[u8]) -> Result<()> {
        let Some(len) = self.length_of(at, data) else { return Ok(()) };
        let (host, data) = (self.process.enter()?, data.as_ptr().cast());
        // SAFETY: the range is inside, and with no completion event COI has copied it on return.
        self.process.check("COIBufferWrite", unsafe {
            let (buffer, copy) = (self.handle.get(), COI_COPY_UNSPECIFIED);
            (host.COIBufferWrite)(buffer, at, data, len, copy, 0, ptr::null(), ptr::null_mut())
        })
    }

    pub(super) fn read(&self, at: u64, into: &mut [u8]) -> Result<()> {
        let Some(len) = self.length_of(at, into) else { return Ok(()) };
        let (host, into) = (self.process.enter()?, into.as_mut_ptr().cast());
        // SAFETY: as in `write`.
        self.process.check("COIBufferRead", unsafe {
            let (buffer, copy) = (self.handle.get(), COI_COPY_UNSPECIFIED);
            (host.COIBufferRead)(buffer, at, into, len, copy, 0, ptr::null(), ptr::null_mut())
        })
    }

    pub(super) fn read_to_vec(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let len = range.end - range.start;
        let bytes = usize::try_from(len).ok().and_then(|len| bytemuck::try_zeroed_vec(len).ok());
        let mut bytes = bytes.ok_or_else(|| {
            Error::new(ErrorKind::Limit, format!("the source has no memory for {len} bytes"))
        })?;
        self.read(range.start, &mut bytes).map(|()| bytes)
    }

    /// `None` for no bytes, which COI refuses to copy.
    fn length_of(&self, at: u64, bytes: &[u8]) -> Option<u64> {
        let len = bytes.len() as u64;
        assert!(at <= self.len && len <= self.len - at, "a copy stays inside its buffer");
        (len > 0).then_some(len)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.process.discard(Litter::Buffer(self.handle));
    }
}
