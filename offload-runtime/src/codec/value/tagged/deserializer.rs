//! What the tagged reader makes of each thing that a `Deserialize` asks for.

use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, Visitor};

use super::super::Fault;
use super::super::tags::Tag;
use super::TaggedReader;
use super::access::{Parts, Variant};

/// `serde_json`'s `RawValue` writes a struct of this name, and asks for a newtype.
const RAW_JSON: &str = "$serde_json::private::RawValue";

macro_rules! leaves {
    ($($method:ident => $tag:ident, $visit:ident($read:ident $(, $convert:expr)?);)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            if self.tags.eat(Tag::$tag) {
                return visitor.$visit($($convert)?(self.data.$read()?));
            }
            let tag = self.next_other()?;
            self.visit_leaf(tag, visitor)
        }
    )*};
}

impl TaggedReader<'_> {
    fn eat_run_of_bytes(&mut self) -> bool {
        self.data.peek_run() == Some(Tag::U8) && self.tags.eat(Tag::Run)
    }
}

impl<'de> Deserializer<'de> for &mut TaggedReader<'de> {
    type Error = Fault;

    leaves! {
        deserialize_bool => Bool, visit_bool(bool);
        deserialize_i8 => I8, visit_i8(array, i8::from_le_bytes);
        deserialize_i16 => I16, visit_i16(signed);
        deserialize_i32 => I32, visit_i32(signed);
        deserialize_i64 => I64, visit_i64(signed);
        deserialize_i128 => I128, visit_i128(wide_signed);
        deserialize_u8 => U8, visit_u8(byte);
        deserialize_u16 => U16, visit_u16(unsigned);
        deserialize_u32 => U32, visit_u32(unsigned);
        deserialize_u64 => U64, visit_u64(unsigned);
        deserialize_u128 => U128, visit_u128(wide_unsigned);
        deserialize_f32 => F32, visit_f32(array, f32::from_le_bytes);
        deserialize_f64 => F64, visit_f64(array, f64::from_le_bytes);
        deserialize_char => Char, visit_char(char);
        deserialize_str => Str, visit_borrowed_str(str);
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.tags.eat(Tag::Str) {
            self.data.visit_string(visitor)
        } else {
            self.deserialize_str(visitor)
        }
    }

    /// serde may buffer what it reads this way, and walk the buffer with larger frames and out of
    /// this reader's sight. So each level counts twice.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.insist(false)?;
        let tag = self.tags.next()?;
        if tag != Tag::Run && !tag.has_parts() {
            return self.visit_leaf(tag, visitor);
        }
        self.depth.enter()?;
        let outcome = self.visit(tag, visitor);
        self.depth.leave();
        outcome
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.insist(false)?;
        match self.tags.next()? {
            Tag::Run => self.data.run().and_then(|_| visitor.visit_unit()),
            tag => self.visit(tag, visitor),
        }
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let tag = self.next_other()?;
        self.visit_leaf(tag, visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        // A `&[u8]` writes a sequence and asks for bytes. Their data is the same.
        if let Some(count) = self.tags.eat_byte_seq() {
            self.data.unsigned::<u64>()?;
            return visitor.visit_borrowed_bytes(self.data.take(count)?);
        }
        if self.eat_run_of_bytes() {
            return visitor.visit_borrowed_bytes(self.data.bytes()?);
        }
        let tag = self.next(Tag::Bytes)?;
        self.visit(tag, visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.eat_run_of_bytes() || self.tags.eat(Tag::Bytes) {
            true => self.data.visit_byte_buf(visitor),
            false => self.deserialize_bytes(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.tags.eat(Tag::None) {
            self.data.byte()?;
            return visitor.visit_none();
        }
        if self.tags.eat(Tag::Some) {
            self.data.byte()?;
        } else {
            self.insist(false)?;
            if self.tags.eat(Tag::Unit) {
                return visitor.visit_none();
            }
        }
        self.nested(|reader| visitor.visit_some(reader))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.next(Tag::Unit)? {
            Tag::Unit => visitor.visit_unit(),
            tag => Err(self.unexpected(tag, &visitor)),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if name == RAW_JSON {
            return self.deserialize_map(visitor);
        }
        self.nested(|reader| visitor.visit_newtype_struct(reader))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.next(if self.tags.is_at(Tag::Run) { Tag::Run } else { Tag::Seq })? {
            Tag::Run => self.visit_run(None, visitor),
            Tag::Bytes if self.data.is_at_run() => self.visit_run(None, visitor),
            tag @ (Tag::Seq | Tag::Tuple) => Parts::open(self, tag)?.visit_seq(visitor),
            Tag::Bytes => {
                SeqDeserializer::new(self.data.bytes()?.iter().copied()).deserialize_any(visitor)
            }
            tag => Err(self.unexpected(tag, &visitor)),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        count: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match self.next(Tag::Tuple)? {
            Tag::Run => self.visit_run(Some(count), visitor),
            tag @ (Tag::Seq | Tag::Tuple) => {
                Parts::open(self, tag)?.exactly(count).visit_seq(visitor)
            }
            tag => Err(self.unexpected(tag, &visitor)),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        count: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_tuple(count, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.next(Tag::Map)? {
            tag @ (Tag::Map | Tag::UncountedMap | Tag::Struct) => {
                Parts::open(self, tag)?.visit_map(visitor)
            }
            tag => Err(self.unexpected(tag, &visitor)),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let tag = self.next(Tag::Struct)?;
        if self.is_strict() || matches!(tag, Tag::Seq | Tag::Tuple) {
            Parts::open(self, tag)?.of_struct(fields).exactly(fields.len()).visit_seq(visitor)
        } else if tag == Tag::Run {
            self.visit_run(Some(fields.len()), visitor)
        } else if matches!(tag, Tag::Struct | Tag::Map | Tag::UncountedMap) {
            Parts::open(self, tag)?.of_struct(fields).visit_map(visitor)
        } else {
            Err(self.unexpected(tag, &visitor))
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let variant = Variant::open(self, variants, &visitor)?;
        let form = variant.form;
        let outcome = visitor.visit_enum(variant);
        form.close(self, outcome.is_ok())?;
        outcome
    }
}
