//! The sink's copies of the user's buffers, each a COI buffer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::buffer::Buffer;
use super::process::Process;
use crate::Result;
use crate::link::{BufferUse, RemoteMemory};
use crate::sync::Lock;

/// How many zeros are written at a time.
const ZEROS: u64 = 1 << 20;

/// Empty until the copy has been made. Its lock spares other buffers the wait for that.
type Slot = Mutex<Option<Arc<Buffer>>>;

pub(super) struct Memory {
    process: Arc<Process>,
    copies: Mutex<HashMap<u64, Arc<Slot>>>,
}

impl Memory {
    pub(super) fn new(process: Arc<Process>) -> Self {
        Self { process, copies: Mutex::default() }
    }

    /// The copy of a buffer that is not empty.
    pub(super) fn copy_of(&self, buffer: BufferUse) -> Result<Arc<Buffer>> {
        self.copy_filled_from(buffer, 0)
    }

    /// If the copy is new, it has zeros from byte `start` on.
    fn copy_filled_from(&self, buffer: BufferUse, start: u64) -> Result<Arc<Buffer>> {
        let slot = self.copies.locked().entry(buffer.id).or_default().clone();
        let mut slot = slot.locked();
        if let Some(copy) = &*slot {
            return Ok(copy.clone());
        }
        let copy = Buffer::new(&self.process, buffer.len)?;
        let zeros = vec![0; ZEROS.min(buffer.len - start) as usize];
        for at in (start..buffer.len).step_by(ZEROS as usize) {
            copy.write(at, &zeros[..ZEROS.min(buffer.len - at) as usize])?;
        }
        Ok(slot.insert(Arc::new(copy)).clone())
    }

    pub(super) fn forget(&self, id: u64) {
        self.copies.locked().remove(&id);
    }
}

impl RemoteMemory for Memory {
    fn write(&self, buffer: BufferUse, at: u64, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let copy = self.copy_filled_from(buffer, if at == 0 { data.len() as u64 } else { 0 });
        copy.and_then(|copy| copy.write(at, data)).map_err(|error| self.process.explain(error))
    }

    fn read(&self, buffer: BufferUse, at: u64, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        let read = self.copy_of(buffer).and_then(|copy| copy.read(at, into));
        read.map_err(|error| self.process.explain(error))
    }
}
