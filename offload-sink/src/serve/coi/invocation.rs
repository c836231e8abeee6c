//! One call of the run function: the request in its arguments, and the reply in its return area.

use std::ops::Range;
use std::{mem, ptr};

use crate::function::{Incoming, Object};
use crate::wire::coi::{Answer, Body, Head, Packed};
use crate::wire::message::{Layout, Message, PART_ALIGN, Part, Status};
use crate::wire::object::{ObjectId, ObjectName};

/// Stands for a buffer of no bytes, which COI does not have. Buffers begin at a page.
const NO_BYTES: *mut [u8] = ptr::slice_from_raw_parts_mut(ptr::without_provenance_mut(4096), 0);

/// A reply.
pub(super) struct Outcome {
    pub(super) status: Status,
    pub(super) message: Message<'static>,
}

pub(super) struct Invocation {
    pub(super) head: Head,
    /// The body if it came in misc data, from `inline_start` on, where it is aligned.
    inline: Vec<u8>,
    inline_start: usize,
    buffers: Vec<*mut [u8]>,
    objects: Vec<Object>,
    area: &'static mut [u8],
}

// SAFETY: the buffers are plain memory, which belongs to no thread.
unsafe impl Send for Invocation {}

impl Invocation {
    /// # Safety
    /// The buffers and the area are valid while the result lives. Nobody else writes a buffer that
    /// the request reads, or uses one that it writes.
    pub(super) unsafe fn new(
        buffers: Vec<*mut [u8]>,
        misc: &[u8],
        area: &'static mut [u8],
    ) -> Option<Self> {
        let (head, body) = Head::decode(misc)?;
        let mut inline = Vec::<u8>::with_capacity(body.len() + PART_ALIGN);
        let inline_start = inline.as_ptr().addr().wrapping_neg() % PART_ALIGN;
        inline.resize(inline_start, 0);
        inline.extend_from_slice(body);
        Some(Self { head, inline, inline_start, buffers, objects: Vec::new(), area })
    }

    pub(super) fn request(&mut self) -> Option<Incoming<'_>> {
        let bytes = match self.head.in_buffer {
            true => *self.buffers.last()?,
            false => ptr::from_mut(&mut self.inline[self.inline_start..]),
        };
        let piece = |range: Range<usize>| {
            ptr::slice_from_raw_parts_mut(bytes.cast::<u8>().wrapping_add(range.start), range.len())
        };
        // SAFETY: the promise made to `new`. `Body::read` has checked that the pieces lie inside, and
        // they do not overlap. A buffer that is written is named only once.
        unsafe {
            let body = Body::read(&*bytes)?;
            let objects = body.objects.iter().map(|&(words, index)| {
                let name = ObjectName::from_words(words)?;
                let ObjectId::Buffer { len, .. } = name.id else { return Some(Object::new(name)) };
                let whole = index.map_or(Some(&NO_BYTES), |at| self.buffers.get(at as usize))?;
                // COI may have rounded the length up.
                let len = usize::try_from(len).ok().filter(|&len| len <= whole.len())?;
                let memory = ptr::slice_from_raw_parts_mut(whole.cast(), len);
                Some(Object::with_transient_memory(name, memory))
            });
            self.objects = objects.collect::<Option<_>>()?;
            Some(Incoming {
                objects: &mut self.objects,
                parts: body.parts.into_iter().map(|part| &*piece(part)).collect(),
                returning: body.returning.into_iter().map(|part| &mut *piece(part)).collect(),
                ..Incoming::new(Layout::NATIVE, &*piece(body.misc))
            })
        }
    }

    /// Fills the return area. Gives the reply back if its body must be fetched.
    pub(super) fn answer(mut self, mut outcome: Outcome) -> Option<Outcome> {
        if outcome.status == Status::Done && !self.head.in_buffer {
            let returning = self.request().map(|request| request.returning).unwrap_or_default();
            let copies = returning.into_iter().map(|part| Part::Borrowed(part).into_owned());
            outcome.message.parts = copies.chain(mem::take(&mut outcome.message.parts)).collect();
        }
        let packed = pack(&outcome.message);
        let (start, rest) = self.area.split_at_mut(Answer::LEN);
        let (status, len) = (outcome.status, packed.body.len);
        start.copy_from_slice(&Answer { status, len: len as u64 }.encode());
        if len > rest.len() {
            return Some(outcome);
        }
        packed.write(rest);
        None
    }

    /// Puts the body of `outcome` into the last buffer.
    pub(super) fn deliver(&mut self, outcome: &Outcome) -> Option<()> {
        // SAFETY: the promise made to `new`; a fetch writes this buffer.
        let buffer = unsafe { &mut **self.buffers.last()? };
        let packed = pack(&outcome.message);
        packed.write(buffer.get_mut(..packed.body.len)?);
        Some(())
    }
}

fn pack<'a>(message: &'a Message<'_>) -> Packed<'a> {
    let objects = message.objects.iter().map(|object| (object.to_words(), None));
    Packed::new(&message.misc, &message.part_bytes(), &[], objects.collect())
}
