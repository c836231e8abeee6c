//! A call that has been read from the stream, and waits for its lane.

use std::ops::Range;

use super::buffers::Buffer;
use crate::function::{Incoming, Object};
use crate::wire::message::{Failure, Layout};
use crate::wire::object::{ObjectId, bytes_in_use};
use crate::wire::stream::{BufferName, Payload};

pub(super) struct Call {
    pub(super) function: u32,
    pub(super) cancellable: bool,
    pub(super) arguments: Result<Arguments, Failure>,
}

pub(super) struct Arguments {
    pub(super) payload: Payload,
    /// The indices of the parts that go back.
    pub(super) returning: Range<usize>,
    objects: Vec<Object>,
    /// The memory of those that are buffers.
    _buffers: Vec<Buffer>,
}

impl Arguments {
    /// `buffer` finds the memory of a buffer, and commits a range of it.
    pub(super) fn new(
        payload: Payload,
        returning: Range<usize>,
        buffer: impl Fn(BufferName, Range<u64>) -> Result<Buffer, Failure>,
    ) -> Result<Self, Failure> {
        let mut buffers = Vec::new();
        let objects = payload.objects.iter().enumerate().map(|(index, &name)| {
            let (ObjectId::Buffer { id, len }, Some(used)) =
                (name.id, bytes_in_use(&payload.objects, index))
            else {
                return Ok(Object::new(name));
            };
            let memory = buffers.push_mut(buffer(BufferName { id, len }, used)?).memory();
            // SAFETY: the buffer lives as long as the entry. The source starts a call only when its
            // buffers are free for this access, and keeps them so until the reply.
            Ok(unsafe { Object::with_memory(name, memory) })
        });
        let objects = objects.collect::<Result<_, Failure>>()?;
        Ok(Self { payload, returning, objects, _buffers: buffers })
    }

    pub(super) fn lend(&mut self, caller: Layout) -> Incoming<'_> {
        let mut request = Incoming::new(caller, &self.payload.misc);
        let mut parts = self.payload.parts.iter_mut();
        request.parts.extend(parts.by_ref().take(self.returning.start).map(|part| &*part));
        request.returning.extend(parts);
        request.objects = &mut self.objects;
        request
    }
}
