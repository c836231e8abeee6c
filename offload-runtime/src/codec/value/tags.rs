//! The tags: the kinds and names that postcard's format leaves out.
//!
//! They are a stream of their own beside the data, so a value that turns out not to need them is
//! ready to send.

use super::Fault;
use super::bytes::{Input, Output, cut_short};
use super::hash::{identity, mix};

/// How many names are remembered at a time. A byte below this repeats the name in that slot. A byte
/// below twice this fills a slot with the string that follows.
const NAME_SLOTS: u8 = 96;

macro_rules! tags {
    ($first:ident, $($(#[$doc:meta])* $tag:ident,)*) => {
        /// What comes next in the data.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum Tag {
            $first = 2 * NAME_SLOTS,
            $($(#[$doc])* $tag,)*
        }

        impl Tag {
            #[inline]
            pub(super) fn from_byte(byte: u8) -> Option<Self> {
                let index = byte.wrapping_sub(Self::$first as u8);
                [Self::$first, $(Self::$tag),*].get(usize::from(index)).copied()
            }
        }
    };
}

tags! {
    Bool, I8, I16, I32, I64, I128, U8, U16, U32, U64, U128, F32, F64, Char, Str, Bytes, Unit, None,
    /// Then a value.
    Some,
    /// Then a name.
    UnitVariant,
    /// Then a name and a value.
    Variant,
    /// Then values, and `End`. The data starts with their number.
    Seq,
    /// Then values, and `End`.
    Tuple,
    /// Then keys and values by turns, and `End`. The data starts with the number of pairs.
    Map,
    /// The same, where `Serialize` gave no number.
    UncountedMap,
    /// Then names and values by turns, and `End`.
    Struct,
    /// A sequence whose data is a [run](super::run).
    Run,
    End,
}

impl Tag {
    /// Whether other values lie inside the one that starts with this.
    #[inline]
    pub(super) fn has_parts(self) -> bool {
        use Tag::*;
        matches!(self, Some | Variant | Seq | Tuple | Map | UncountedMap | Struct)
    }
}

pub(super) struct TagWriter {
    bytes: Vec<u8>,
    /// The identity of the name in each slot.
    names: [u64; NAME_SLOTS as usize],
}

impl TagWriter {
    pub(super) fn new() -> Self {
        Self { bytes: Vec::with_capacity(256), names: [0; _] }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub(super) fn tag(&mut self, tag: Tag) {
        self.bytes.push(tag as u8);
    }

    pub(super) fn replace_last(&mut self, tag: Tag) {
        self.bytes.pop();
        self.tag(tag);
    }

    pub(super) fn repeat(&mut self, tag: Tag, count: usize) {
        self.bytes.resize(self.bytes.len() + count, tag as u8);
    }

    pub(super) fn name(&mut self, name: &'static str) {
        let identity = identity(name);
        let slot = (mix(0, identity) % u64::from(NAME_SLOTS)) as u8;
        let known = &mut self.names[usize::from(slot)];
        if *known == identity {
            return self.bytes.push(slot);
        }
        *known = identity;
        let mut out = Output::new(&mut self.bytes);
        out.byte(NAME_SLOTS + slot);
        out.bytes(name.as_bytes());
        out.keep();
    }
}

pub(super) struct TagReader<'de> {
    input: Input<'de>,
    names: [Option<&'de str>; NAME_SLOTS as usize],
}

impl<'de> TagReader<'de> {
    pub(super) fn new(tags: &'de [u8]) -> Self {
        Self { input: Input::new(tags), names: [None; _] }
    }

    #[inline]
    pub(super) fn remaining(&self) -> usize {
        self.input.rest().len()
    }

    #[inline]
    pub(super) fn peek(&self) -> Result<Tag, Fault> {
        let byte = *self.input.rest().first().ok_or_else(cut_short)?;
        Tag::from_byte(byte).ok_or_else(|| Fault::damaged("an unknown tag"))
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<Tag, Fault> {
        let tag = self.peek()?;
        self.input.byte()?;
        Ok(tag)
    }

    #[inline]
    pub(super) fn is_at(&self, tag: Tag) -> bool {
        self.input.rest().first() == Some(&(tag as u8))
    }

    /// Takes `tag`, if it is next.
    #[inline]
    pub(super) fn eat(&mut self, tag: Tag) -> bool {
        self.is_at(tag) && self.input.byte().is_ok()
    }

    /// Takes a whole sequence of `u8`, if one is next, and returns its length.
    pub(super) fn eat_byte_seq(&mut self) -> Option<usize> {
        let elements = self.input.rest().strip_prefix(&[Tag::Seq as u8])?;
        let count = elements.iter().position(|&tag| tag != Tag::U8 as u8)?;
        self.input = Input::new(elements[count..].strip_prefix(&[Tag::End as u8])?);
        Some(count)
    }

    pub(super) fn name(&mut self) -> Result<&'de str, Fault> {
        let byte = self.input.byte()?;
        let slot = &mut self.names[usize::from(byte % NAME_SLOTS)];
        match byte / NAME_SLOTS {
            0 => slot.ok_or_else(|| Fault::damaged("an unknown name")),
            1 => Ok(slot.insert(self.input.str()?)),
            _ => Err(Fault::damaged("a tag in place of a name")),
        }
    }
}
