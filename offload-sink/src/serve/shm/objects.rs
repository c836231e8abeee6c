//! The objects of the call that a lane is running, with the memory of those that are buffers.

use std::sync::Arc;

use super::buffers::Buffers;
use crate::function::Object;
use crate::wire::memfd::Mapping;
use crate::wire::message::{Failure, Status};
use crate::wire::object::{ObjectId, ObjectName};

/// Room for so many is kept from one call to the next.
const KEPT_ROOM: usize = 64;

#[derive(Default)]
pub(super) struct Objects {
    table: Vec<Object>,
    mappings: Vec<Arc<Mapping>>,
}

impl Objects {
    /// The table that has these names.
    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        names: impl IntoIterator<Item = ObjectName>,
        buffers: &Buffers,
    ) -> Result<&mut [Object], Failure> {
        for name in names {
            match name.id {
                ObjectId::Buffer { id, len } => self.add_buffer(name, (id, len), buffers)?,
                _ => self.table.push(Object::new(name)),
            }
        }
        Ok(&mut self.table)
    }

    /// Ends a call. Nothing uses its memory by now, so this can wait until the reply has gone.
    #[inline]
    pub(super) fn clear(&mut self) {
        if self.table.capacity() > KEPT_ROOM {
            *self = Self::default();
        } else if !self.table.is_empty() {
            self.table.clear();
            self.mappings.clear();
        }
    }

    #[inline]
    fn add_buffer(
        &mut self,
        name: ObjectName,
        (id, len): (u64, u64),
        buffers: &Buffers,
    ) -> Result<(), Failure> {
        let mapping = buffers.map(id, len).map_err(|error| {
            Failure::new(Status::Limit, format!("the sink cannot map a buffer: {error}"))
        })?;
        let memory = self.mappings.push_mut(mapping).range(0..len as usize);
        // SAFETY: the mapping lives as long as the entry. The source sends a call only while it holds the
        // claims on its buffers, so a writer is alone, and readers meet no writer.
        self.table.push(unsafe { Object::with_memory(name, memory) });
        Ok(())
    }
}
