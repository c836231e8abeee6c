//! Where a value's runs go.

use offload_sink::wire::message::MOST_SPOOLED;

use super::super::bytes::{NoMemory, Output};
use super::super::tags::Tag;
use super::{ESCAPE, INLINE, NEW_PART, SAME_PART};
use crate::link::PartWriter;

/// Up to this size of a value, copying its runs through misc data is cheaper than giving them a part.
const LARGEST_INLINE: usize = 32 << 10;

/// The parts of one value.
pub(crate) struct RunWriter {
    pub(crate) parts: Vec<PartWriter>,
    /// The index of the first in its message. `None` if there is no message.
    pub(crate) first: Option<usize>,
}

/// Room for a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reserved {
    Inline,
    /// In the last part, from this byte.
    InPart(usize),
}

impl RunWriter {
    #[inline]
    pub(crate) fn new(first: Option<usize>) -> Self {
        Self { parts: Vec::new(), first }
    }

    /// How many bytes the parts hold.
    pub(crate) fn size(&self) -> usize {
        self.parts.iter().map(|part| part.bytes().len()).sum()
    }

    /// Finds room for `size` bytes, in a value that has `written` so many to misc data.
    pub(crate) fn reserve(&mut self, size: usize, written: usize) -> Result<Reserved, NoMemory> {
        if let Some(last) = self.parts.last().filter(|last| last.room() >= size) {
            return Ok(Reserved::InPart(last.bytes().len()));
        }
        let may_add = self.first.is_some_and(|first| first + self.parts.len() < MOST_SPOOLED);
        if !may_add || size.saturating_add(written) < LARGEST_INLINE {
            return Ok(Reserved::Inline);
        }
        // Many short runs take few parts, and a few long ones waste nothing.
        let capacity = size.max(self.size() / 4).max(LARGEST_INLINE);
        self.parts.push(PartWriter::with_capacity(capacity).ok_or(NoMemory(capacity))?);
        Ok(Reserved::InPart(0))
    }

    /// Writes what stands in the data for a run that has its room.
    pub(crate) fn announce(&self, out: &mut Output<'_>, tag: Tag, count: usize, room: Reserved) {
        let place = match (room, self.first) {
            (Reserved::InPart(0), Some(first)) => NEW_PART + first + self.parts.len() - 1,
            (Reserved::InPart(_), _) => SAME_PART,
            (Reserved::Inline, _) => INLINE,
        };
        out.array(ESCAPE);
        out.byte(tag as u8);
        out.varint(count as u64);
        out.varint(place as u64);
    }

    /// Adds to the run that has its room in the last part.
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.parts.last_mut().expect("room was reserved").extend(bytes);
    }

    /// Takes back all of the last run that is in a part.
    pub(crate) fn take_back(&mut self, room: Reserved) -> Vec<u8> {
        let (Reserved::InPart(start), Some(last)) = (room, self.parts.last_mut()) else {
            return Vec::new();
        };
        let bytes = last.bytes()[start..].to_vec();
        last.truncate(start);
        self.parts.pop_if(|_| start == 0);
        bytes
    }
}
