//! A buffer's memory in the source.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use offload_sink::wire::shm::{Lease, Mapping, packet};

use crate::link::shm::allocate_buffer;
use crate::{Error, ErrorKind, Result};

/// Page-aligned shared memory, which starts as zeros.
///
/// A later buffer gets its range, so every sink must be told to forget it before it is dropped.
pub(super) struct Home {
    mapping: Mapping,
    _lease: Lease,
    id: u64,
}

impl Home {
    pub(super) fn zeroed(len: usize) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (mapping, _lease) = allocate_buffer(len).map_err(|error| {
            Error::new(ErrorKind::Limit, format!("cannot make a buffer of {len} bytes: {error}"))
        })?;
        let id = packet::buffer_id(mapping.offset(), SERIAL.fetch_add(1, Relaxed));
        Ok(Self { mapping, _lease, id })
    }

    /// No other live buffer has it.
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn bytes(&self, range: Range<usize>) -> *mut [u8] {
        self.mapping.range(range)
    }

    /// # Safety
    /// Nothing else uses those bytes.
    pub(super) unsafe fn write(&self, at: usize, data: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.mapping.write(at, data) }
    }
}
