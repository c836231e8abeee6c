//! How a message names an object: something that stays where it is, and crosses by handle.

use std::ops::Range;

/// What a call does with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It takes `&T`.
    Read,
    /// It takes `&mut T`.
    Write,
    /// It takes `T`, or returns it.
    Move,
}

/// An object's kind, and which one of that kind it is. Only the source decides ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum ObjectId {
    /// A `Buffer` of `len` bytes.
    Buffer { id: u64, len: u64 },
    /// The bytes that the call uses of the buffer in the entry before. Without it, the call uses all.
    Range { at: u64, len: u64 },
    /// A `Shared`.
    Shared(u64),
    /// The `Shared` that the call's result is to become, by the function with the index `encoder`.
    Output { id: u64, encoder: u32 },
    /// A `UserEvent`.
    UserEvent(u64),
    /// A `Resident`. With its number in its lane, a `call` gets the ids of all that it may return, which
    /// it uses in the order of their `index`.
    Resident { call: u64, index: u32 },
    /// The caller's mailbox, which its stand-ins and its iterator write to on the channel. A reply names it if
    /// the call has left an iterator.
    Mailbox(u64),
}

/// An entry of a message's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectName {
    /// Which object it is.
    pub id: ObjectId,
    /// What the call does with it.
    pub access: Access,
}

impl ObjectName {
    /// How many words it takes on every link.
    pub(crate) const WORDS: usize = 2;

    /// The words to send. They are never all zeros.
    #[inline]
    pub fn to_words(self) -> [u64; Self::WORDS] {
        let (kind, id, extra) = match self.id {
            ObjectId::Buffer { id, len } => (1, id, len),
            ObjectId::Shared(id) => (2, id, 0),
            ObjectId::UserEvent(id) => (3, id, 0),
            ObjectId::Resident { call, index } => (4, call, index.into()),
            ObjectId::Range { at, len } => (5, at, len),
            ObjectId::Mailbox(id) => (6, id, 0),
            ObjectId::Output { id, encoder } => (7, id, encoder.into()),
        };
        [id, extra << 8 | (self.access as u64) << 4 | kind]
    }

    /// The inverse of [`to_words`](Self::to_words).
    #[inline]
    pub fn from_words([id, rest]: [u64; Self::WORDS]) -> Option<Self> {
        let access = match rest >> 4 & 15 {
            0 => Access::Read,
            1 => Access::Write,
            2 => Access::Move,
            _ => return None,
        };
        let id = match (rest & 15, rest >> 8) {
            (1, len) => ObjectId::Buffer { id, len },
            (2, 0) => ObjectId::Shared(id),
            (3, 0) => ObjectId::UserEvent(id),
            (4, index) => ObjectId::Resident { call: id, index: index.try_into().ok()? },
            (5, len) => ObjectId::Range { at: id, len },
            (6, 0) => ObjectId::Mailbox(id),
            (7, encoder) => ObjectId::Output { id, encoder: encoder.try_into().ok()? },
            _ => return None,
        };
        Some(Self { id, access })
    }
}

/// The bytes that the call uses of the buffer at `index` in `table`, if that is a buffer.
pub fn bytes_in_use(table: &[ObjectName], index: usize) -> Option<Range<u64>> {
    match (table.get(index)?.id, table.get(index + 1).map(|next| next.id)) {
        (ObjectId::Buffer { .. }, Some(ObjectId::Range { at, len })) => {
            Some(at..at.checked_add(len)?)
        }
        (ObjectId::Buffer { len, .. }, _) => Some(0..len),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_comes_back_and_zeros_are_none() {
        let ids = [
            ObjectId::Buffer { id: u64::MAX, len: 1 << 55 },
            ObjectId::Range { at: 1 << 55, len: 0 },
            ObjectId::Shared(0),
            ObjectId::Output { id: 1, encoder: u32::MAX },
            ObjectId::UserEvent(7),
            ObjectId::Mailbox(8),
            ObjectId::Resident { call: u64::MAX, index: u32::MAX },
        ];
        for (id, access) in
            ids.into_iter().zip([Access::Write, Access::Read, Access::Move].repeat(3))
        {
            let name = ObjectName { id, access };
            assert_eq!(ObjectName::from_words(name.to_words()), Some(name));
        }
        assert_eq!(ObjectName::from_words([0; 2]), None);
    }
}
