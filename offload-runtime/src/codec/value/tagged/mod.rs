//! The reader of data with tags. It serves the receiver, and the sender's rehearsal.

mod access;
mod deserializer;
mod ledger;
mod spelling;

use std::collections::BTreeSet;
use std::mem;

use serde::de::{Deserialize, Error as _, Expected, IgnoredAny, Unexpected, Visitor};

use self::access::{Parts, VariantAsMap};
pub(super) use self::ledger::Ledger;
use self::spelling::Spelling;
pub(super) use self::spelling::Written;
use super::Fault;
use super::depth::Depth;
use super::run::Data;
use super::tags::{Tag, TagReader};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    /// Makes the calls that the plain reader would, and fails wherever that would misread.
    Strict,
    /// Gives the visitor what was written, and finds fields and variants by name.
    ByName,
}

pub(super) struct TaggedReader<'de> {
    tags: TagReader<'de>,
    data: Data<'de>,
    depth: Depth,
    manner: Manner,
    /// Kept here because user code may ignore a `Fault`.
    needs_tags: bool,
    pub(super) spelling: Spelling<'de>,
    is_limited: bool,
    /// For a sample: how many tags are left at each element that it may not pass over.
    wanted: Option<BTreeSet<usize>>,
}

impl<'de> TaggedReader<'de> {
    pub(super) fn new(tags: &'de [u8], data: Data<'de>, manner: Manner) -> Self {
        Self {
            tags: TagReader::new(tags),
            data,
            depth: Depth::default(),
            manner,
            needs_tags: false,
            spelling: Spelling::default(),
            is_limited: false,
            wanted: None,
        }
    }

    /// Makes it stop, with a fault, before it has built more than about so many bytes.
    pub(super) fn limit(&mut self, bytes: usize) {
        self.data.allow(Some(bytes));
        self.is_limited = true;
    }

    pub(super) fn has_run_out(&self) -> bool {
        self.data.has_run_out()
    }

    /// Makes it leave out the later elements of the outermost collection, unless their tags start at one of the
    /// `wanted` positions.
    pub(super) fn sample(&mut self, wanted: &[usize]) {
        self.wanted =
            Some(wanted.iter().map(|position| self.tags.remaining() - position).collect());
    }

    /// Steps to the next element that is wanted. Each is made of so many `values`.
    #[cold]
    fn skip_unwanted(&mut self, values: usize) -> Result<(), Fault> {
        let is_unwanted = |this: &Self| {
            let wanted = this.wanted.as_ref();
            !this.tags.is_at(Tag::End)
                && wanted.is_some_and(|it| !it.contains(&this.tags.remaining()))
        };
        let (manner, mut outcome) = (mem::replace(&mut self.manner, Manner::ByName), Ok(()));
        let allowance = self.data.allow(Some(usize::MAX));
        self.is_limited = false;
        while outcome.is_ok() && is_unwanted(self) {
            outcome = (0..values).try_for_each(|_| IgnoredAny::deserialize(&mut *self).map(drop));
        }
        self.data.allow(allowance);
        (self.manner, self.is_limited) = (manner, true);
        outcome
    }

    /// Gives the visitor the run that is next, which must have `count` numbers if that is given.
    fn visit_run<V: Visitor<'de>>(
        &mut self,
        count: Option<usize>,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let run = self.data.run()?;
        if count.is_some_and(|count| count != run.count()) {
            return Err(Fault::invalid_length(run.count(), &visitor));
        }
        self.data.visit_run(run, visitor)
    }

    pub(super) fn rest(&self) -> &'de [u8] {
        self.data.rest()
    }

    /// Whether a strict reading came to something that the plain reader would misread.
    pub(super) fn needs_tags(&self) -> bool {
        self.needs_tags
    }

    /// Whether the outcome rests on a guess at a name. That of a value which is too deep does not.
    pub(super) fn has_guessed(&self) -> bool {
        !self.spelling.guessed.is_empty() && !self.depth.was_exceeded()
    }

    pub(super) fn conclude<T>(&self, mut outcome: Result<T, Fault>) -> crate::Result<T> {
        if outcome.is_ok() && self.tags.remaining() > 0 {
            outcome = Err(Fault::left_over());
        }
        self.data.conclude(self.depth.conclude(outcome, "deserialized"))
    }

    /// Reads one value, and passes over it if `read` does not look at it.
    #[inline]
    pub(super) fn whole<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let before = self.tags.remaining();
        let outcome = read(self);
        if self.tags.remaining() == before {
            self.pass_over(outcome.is_ok())?;
        }
        outcome
    }

    #[cold]
    fn pass_over(&mut self, succeeded: bool) -> Result<(), Fault> {
        if !succeeded {
            // The fault is the visitor's to report, unless it is ignored.
            self.depth.spoil(Fault::left_over());
            return Ok(());
        }
        IgnoredAny::deserialize(&mut *self).map(drop).map_err(|fault| self.depth.spoil(fault))
    }

    /// Reads the one value inside another.
    #[inline]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        self.depth.enter()?;
        let outcome = self.whole(read);
        self.depth.leave();
        outcome
    }

    #[inline]
    fn is_strict(&self) -> bool {
        self.manner == Manner::Strict
    }

    /// Fails a strict reading unless the plain reader would be `right` here.
    #[inline]
    fn insist(&mut self, right: bool) -> Result<(), Fault> {
        if right || !self.is_strict() { Ok(()) } else { Err(self.mismatch()) }
    }

    #[cold]
    fn mismatch(&mut self) -> Fault {
        self.needs_tags = true;
        Fault::new("it needs tags")
    }

    /// Takes the next tag, for a visitor that asked for `wanted`.
    #[inline]
    fn next(&mut self, wanted: Tag) -> Result<Tag, Fault> {
        if self.tags.eat(wanted) { Ok(wanted) } else { self.next_other() }
    }

    fn next_other(&mut self) -> Result<Tag, Fault> {
        self.insist(false)?;
        // As in JSON, `Some(x)` can be read as `x`.
        while self.tags.eat(Tag::Some) {
            self.data.byte()?;
        }
        self.tags.next()
    }

    /// The fault for a value that starts with `tag`, and that the visitor cannot take.
    #[cold]
    fn unexpected(&mut self, tag: Tag, expected: &dyn Expected) -> Fault {
        let found = format!("a value of the kind `{tag:?}`");
        self.depth.spoil(Fault::invalid_type(Unexpected::Other(&found), expected))
    }

    /// Gives the visitor the value that starts with `tag`, whatever it is.
    fn visit<V: Visitor<'de>>(&mut self, tag: Tag, visitor: V) -> Result<V::Value, Fault> {
        match tag {
            Tag::Some => {
                self.data.byte()?;
                self.nested(|reader| visitor.visit_some(reader))
            }
            Tag::Run => self.visit_run(None, visitor),
            Tag::Seq | Tag::Tuple => Parts::open(self, tag)?.visit_seq(visitor),
            Tag::Map | Tag::UncountedMap | Tag::Struct => {
                Parts::open(self, tag)?.visit_map(visitor)
            }
            // serde's buffer takes no enums, but knows them in the form that they have in JSON.
            Tag::Variant => VariantAsMap::visit(self, visitor),
            _ => self.visit_leaf(tag, visitor),
        }
    }

    /// Apart from `visit`, because its frame is large in a debug build and must not recur.
    #[inline(never)]
    fn visit_leaf<V: Visitor<'de>>(&mut self, tag: Tag, visitor: V) -> Result<V::Value, Fault> {
        let data = &mut self.data;
        match tag {
            Tag::Bool => visitor.visit_bool(data.bool()?),
            Tag::I8 => visitor.visit_i8(data.byte()? as i8),
            Tag::I16 => visitor.visit_i16(data.signed()?),
            Tag::I32 => visitor.visit_i32(data.signed()?),
            Tag::I64 => visitor.visit_i64(data.signed()?),
            Tag::I128 => visitor.visit_i128(data.wide_signed()?),
            Tag::U8 => visitor.visit_u8(data.byte()?),
            Tag::U16 => visitor.visit_u16(data.unsigned()?),
            Tag::U32 => visitor.visit_u32(data.unsigned()?),
            Tag::U64 => visitor.visit_u64(data.unsigned()?),
            Tag::U128 => visitor.visit_u128(data.wide_unsigned()?),
            Tag::F32 => visitor.visit_f32(f32::from_le_bytes(data.array()?)),
            Tag::F64 => visitor.visit_f64(f64::from_le_bytes(data.array()?)),
            Tag::Char => visitor.visit_char(data.char()?),
            Tag::Str => visitor.visit_borrowed_str(data.str()?),
            Tag::Bytes => visitor.visit_borrowed_bytes(data.bytes()?),
            Tag::Unit => visitor.visit_unit(),
            Tag::None => data.byte().and_then(|_| visitor.visit_none()),
            Tag::UnitVariant => visitor.visit_borrowed_str(self.variant()?.1),
            _ => Err(self.unexpected(tag, &visitor)),
        }
    }

    /// The index and the name of a variant.
    fn variant(&mut self) -> Result<(usize, &'de str), Fault> {
        Ok((self.data.unsigned()?, self.tags.name()?))
    }
}
