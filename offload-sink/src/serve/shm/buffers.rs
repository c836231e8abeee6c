//! The source's buffers, mapped when a call first names them.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use crate::wire::shm::{Mapping, SharedFile};

pub(super) struct Buffers {
    file: SharedFile,
    mapped: Mutex<HashMap<u64, Arc<Mapping>>>,
}

impl Buffers {
    pub(super) fn new(file: SharedFile) -> Self {
        Self { file, mapped: Mutex::default() }
    }

    pub(super) fn map(&self, offset: u64, len: u64) -> io::Result<Arc<Mapping>> {
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(mapping) = mapped.get(&offset) {
            return Ok(mapping.clone());
        }
        let mapping = Arc::new(self.file.map(offset, len.max(1))?);
        mapped.insert(offset, mapping.clone());
        Ok(mapping)
    }

    pub(super) fn forget(&self, offset: u64) {
        self.mapped.lock().unwrap_or_else(PoisonError::into_inner).remove(&offset);
    }
}
