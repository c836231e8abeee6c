//! The source's buffers, mapped when a call first names them.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use crate::sync::Lock;
use crate::wire::memfd::{Mapping, SharedFile};
use crate::wire::shm::packet::buffer_offset;

pub(super) struct Buffers {
    pub(super) file: Arc<SharedFile>,
    mapped: Mutex<BTreeMap<u64, Arc<Mapping>>>,
}

impl Buffers {
    pub(super) fn new(file: SharedFile) -> Self {
        Self { file: Arc::new(file), mapped: Mutex::default() }
    }

    pub(super) fn map(&self, id: u64, len: u64) -> io::Result<Arc<Mapping>> {
        let mut mapped = self.mapped.locked();
        if let Some(mapping) = mapped.get(&id) {
            return Ok(mapping.clone());
        }
        if crate::process::is_confined() {
            // The file is this sink's own, and the source has written only the ranges that were not zeros.
            self.file.grow_to(buffer_offset(id) + len.max(1))?;
        }
        let mapping = Arc::new(self.file.map(buffer_offset(id), len.max(1))?);
        mapped.insert(id, mapping.clone());
        Ok(mapping)
    }

    pub(super) fn forget(&self, id: u64) {
        self.mapped.locked().remove(&id);
    }
}
