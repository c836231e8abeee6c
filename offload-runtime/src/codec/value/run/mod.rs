//! Runs: long sequences of one kind of number, and long strings, which travel as raw bytes.
//!
//! ```text
//! run   = ESCAPE tag varint(count) place    where postcard has a length
//! place = INLINE bytes | SAME_PART | varint(NEW_PART + index of a part)
//! ```
//!
//! The numbers are little-endian, and of a fixed width. A run says what kind they are, so it needs no proof.
//! The runs of one value fill its parts in order, and no byte is read twice.

mod read;
mod visit;
mod write;

pub(crate) use read::Parts;
pub(super) use read::{Data, Run};
pub(super) use write::{Reserved, RunWriter};

use super::tags::Tag;

/// A varint of zero with a needless second byte, which postcard never writes.
const ESCAPE: [u8; 2] = [0x80, 0];

const INLINE: usize = 0;
const SAME_PART: usize = 1;
const NEW_PART: usize = 2;

/// In bytes. A shorter sequence stays in postcard's format.
pub(super) const SHORTEST_RUN: usize = 256;

/// The size of a number of this kind, if a run can hold it.
#[inline]
pub(super) fn width(tag: Tag) -> Option<usize> {
    match tag {
        Tag::U8 | Tag::I8 => Some(1),
        Tag::U16 | Tag::I16 => Some(2),
        Tag::U32 | Tag::I32 | Tag::F32 => Some(4),
        Tag::U64 | Tag::I64 | Tag::F64 => Some(8),
        _ => None,
    }
}

/// The bits of the number that a run holds as `bytes`.
#[inline]
pub(super) fn bits(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => u64::from_le_bytes(bytes.try_into().expect("a number has 1, 2, 4 or 8 bytes")),
    }
}
