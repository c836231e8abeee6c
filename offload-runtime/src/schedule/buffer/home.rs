//! A buffer's memory in the source.

use std::ops::Range;

use offload_sink::wire::shm::Mapping;

use crate::link::shm::buffer_file;
use crate::{Error, ErrorKind, Result};

/// Page-aligned shared memory, which starts as zeros.
pub(super) struct Home(Mapping);

impl Home {
    pub(super) fn zeroed(len: usize) -> Result<Self> {
        let allocate = || {
            let file = buffer_file()?;
            let mapping = file.allocate(len)?;
            mapping.free_on_drop();
            file.commit(&mapping, 0..len).map(|_| Self(mapping))
        };
        allocate().map_err(|error| {
            Error::new(ErrorKind::Limit, format!("cannot make a buffer of {len} bytes: {error}"))
        })
    }

    /// Its offset in the file of buffers, which no other buffer ever has.
    pub(super) fn id(&self) -> u64 {
        self.0.offset()
    }

    pub(super) fn bytes(&self, range: Range<usize>) -> *mut [u8] {
        self.0.range(range)
    }

    /// # Safety
    /// Nothing else uses those bytes.
    pub(super) unsafe fn write(&self, at: usize, data: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write(at, data) }
    }
}
