//! The sink's copies of the user's buffers, each a COI buffer.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::buffer::Buffer;
use super::process::Process;
use crate::Result;
use crate::link::{BufferUse, RemoteMemory};
use crate::sync::Lock;

/// How many zeros are written at a time.
const ZEROS: u64 = 1 << 20;

/// COI copies one range at a time, so ranges travel together with the bytes between them where those
/// are fewer than this, which cost less than a round trip.
const WIDEST_GAP: u64 = 64 << 10;

/// The most bytes that travel together.
const LONGEST_SPAN: u64 = 4 << 20;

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
    fn write(&self, buffer: BufferUse, ranges: &[(u64, &[u8])]) -> Result<()> {
        let write = |(span, members): (Range<u64>, Range<usize>)| {
            let is_filled = span.start == 0 && members.len() == 1;
            let copy = self.copy_filled_from(buffer, if is_filled { span.end } else { 0 })?;
            let _alone = copy.writing.write();
            if let [(at, data)] = ranges[members.clone()] {
                return copy.write(at, data);
            }
            let mut bytes = copy.read_to_vec(span.clone())?;
            for (at, data) in &ranges[members] {
                bytes[(at - span.start) as usize..][..data.len()].copy_from_slice(data);
            }
            copy.write(span.start, &bytes)
        };
        spans(ranges).into_iter().try_for_each(write).map_err(|error| self.process.explain(error))
    }

    fn read(&self, buffer: BufferUse, ranges: &mut [(u64, &mut [u8])]) -> Result<()> {
        let spans = spans(ranges);
        let read = |(span, members): (Range<u64>, Range<usize>)| {
            let copy = self.copy_of(buffer)?;
            let _alone = copy.writing.write();
            if let [(at, into)] = &mut ranges[members.clone()] {
                return copy.read(*at, into);
            }
            let bytes = copy.read_to_vec(span.clone())?;
            for (at, into) in &mut ranges[members] {
                into.copy_from_slice(&bytes[(*at - span.start) as usize..][..into.len()]);
            }
            Ok(())
        };
        spans.into_iter().try_for_each(read).map_err(|error| self.process.explain(error))
    }
}

/// Groups ranges that are close. Gives the bytes that each group covers, and its members' indices.
fn spans(ranges: &[(u64, impl AsRef<[u8]>)]) -> Vec<(Range<u64>, Range<usize>)> {
    let mut spans = Vec::<(Range<u64>, Range<usize>)>::new();
    for (index, (at, bytes)) in ranges.iter().enumerate() {
        let end = at + bytes.as_ref().len() as u64;
        match spans.last_mut() {
            Some((span, members))
                if (span.end..span.end + WIDEST_GAP).contains(at)
                    && end - span.start <= LONGEST_SPAN =>
            {
                (span.end, members.end) = (end, index + 1);
            }
            _ => spans.push((*at..end, index..index + 1)),
        }
    }
    spans.retain(|(span, _)| !span.is_empty());
    spans
}
