//! The `Deserializer` for data without tags.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::Fault;
use super::bytes::cut_short;
use super::depth::Depth;
use super::run::Data;

pub(super) struct PlainReader<'de> {
    input: Data<'de>,
    depth: Depth,
}

impl<'de> PlainReader<'de> {
    #[inline]
    pub(super) fn new(input: Data<'de>) -> Self {
        Self { input, depth: Depth::default() }
    }

    #[inline]
    pub(super) fn rest(&self) -> &'de [u8] {
        self.input.rest()
    }

    #[inline]
    pub(super) fn conclude<T>(&self, outcome: Result<T, Fault>) -> crate::Result<T> {
        self.input.conclude(self.depth.conclude(outcome, "deserialized"))
    }

    /// Reads the one value inside another.
    #[inline]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        self.depth.enter()?;
        let outcome = read(self);
        self.depth.leave();
        outcome
    }

    /// Reads `count` elements or pairs.
    #[inline]
    fn elements<T>(
        &mut self,
        count: usize,
        visit: impl FnOnce(Elements<'_, 'de>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.depth.enter()?;
        let mut finished = false;
        let outcome = visit(Elements { reader: self, left: count, finished: &mut finished });
        match outcome {
            Ok(_) if !finished => return Err(Fault::left_over()),
            Ok(_) => self.depth.leave(),
            Err(_) => {}
        }
        outcome
    }

    /// Reads a sequence or a map. No sender writes more elements than bytes, and so the work that a
    /// damaged length can cause is bounded by the input.
    #[inline]
    fn collection<T>(
        &mut self,
        visit: impl FnOnce(Elements<'_, 'de>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let count = self.input.unsigned()?;
        let most_left = self.rest().len().checked_sub(count).ok_or_else(cut_short)?;
        let outcome = self.elements(count, visit);
        if outcome.is_ok() && self.rest().len() > most_left {
            return Err(self.depth.spoil(Fault::damaged("more elements than bytes")));
        }
        outcome
    }
}

macro_rules! scalars {
    ($($method:ident => $visit:ident($read:ident $(, $convert:expr)?);)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            visitor.$visit($($convert)?(self.input.$read()?))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut PlainReader<'de> {
    type Error = Fault;

    scalars! {
        deserialize_bool => visit_bool(bool);
        deserialize_i8 => visit_i8(array, i8::from_le_bytes);
        deserialize_i16 => visit_i16(signed);
        deserialize_i32 => visit_i32(signed);
        deserialize_i64 => visit_i64(signed);
        deserialize_i128 => visit_i128(wide_signed);
        deserialize_u8 => visit_u8(byte);
        deserialize_u16 => visit_u16(unsigned);
        deserialize_u32 => visit_u32(unsigned);
        deserialize_u64 => visit_u64(unsigned);
        deserialize_u128 => visit_u128(wide_unsigned);
        deserialize_f32 => visit_f32(array, f32::from_le_bytes);
        deserialize_f64 => visit_f64(array, f64::from_le_bytes);
        deserialize_char => visit_char(char);
        deserialize_str => visit_borrowed_str(str);
        deserialize_bytes => visit_borrowed_bytes(bytes);
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.input.visit_string(visitor)
    }

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.input.visit_byte_buf(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Fault> {
        Err(self.depth.spoil(Fault::damaged("no tags for a type that needs them")))
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.input.bool()? {
            self.nested(|reader| visitor.visit_some(reader))
        } else {
            visitor.visit_none()
        }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.nested(|reader| visitor.visit_newtype_struct(reader))
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.input.is_at_run() {
            let run = self.input.run()?;
            return self.input.visit_run(run, visitor);
        }
        self.collection(|elements| visitor.visit_seq(elements))
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.collection(|pairs| visitor.visit_map(pairs))
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        count: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.elements(count, |elements| visitor.visit_seq(elements))
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        count: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_tuple(count, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    /// Gives the visitor the variant's name. With `skip` and `alias`, derived code may mean another
    /// variant by an index than its own list does, and only the list can be checked.
    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let index: usize = self.input.unsigned()?;
        let name = variants.get(index).ok_or_else(|| Fault::damaged("an unknown variant"))?;
        visitor.visit_enum(Variant { reader: self, name })
    }
}

struct Elements<'a, 'de> {
    reader: &'a mut PlainReader<'de>,
    /// Held by value, so that it can stay in a register while the visitor runs.
    left: usize,
    finished: &'a mut bool,
}

impl Drop for Elements<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        *self.finished = self.left == 0;
    }
}

impl<'de> SeqAccess<'de> for Elements<'_, 'de> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> MapAccess<'de> for Elements<'_, 'de> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.next_element_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(&mut *self.reader)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

struct Variant<'a, 'de> {
    reader: &'a mut PlainReader<'de>,
    name: &'static str,
}

impl<'a, 'de> EnumAccess<'de> for Variant<'a, 'de> {
    type Error = Fault;
    type Variant = &'a mut PlainReader<'de>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), Fault> {
        Ok((seed.deserialize(BorrowedStrDeserializer::<Fault>::new(self.name))?, self.reader))
    }
}

impl<'de> VariantAccess<'de> for &mut PlainReader<'de> {
    type Error = Fault;

    #[inline]
    fn unit_variant(self) -> Result<(), Fault> {
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        self.nested(|reader| seed.deserialize(reader))
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_tuple(count, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_tuple(fields.len(), visitor)
    }
}
