//! Giving a run to a visitor: with one copy to serde's own for a `Vec`, and number by number to any other.

use std::any::{Any, TypeId};
use std::fmt::{self, Display};

use bytemuck::Pod;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use super::super::Fault;
use super::super::depth::MAX_DEPTH;
use super::super::tags::Tag;
use super::bits;
use super::read::{Data, Run};
use crate::Result;
use crate::codec::span::Span;
use crate::element::Element;

/// So many bytes are copied out of a part at a time. Every width divides it.
const CHUNK: usize = 4096;

impl<'de> Data<'de> {
    /// Gives `run` to `visitor` as a sequence.
    #[inline(never)]
    pub(crate) fn visit_run<V: Visitor<'de>>(
        &mut self,
        run: Run<'de>,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if let Some(vector) = vector_for(typeid::of::<V>(), run) {
            let vector = self.allocated(vector)?;
            assert!((*vector).type_id() == typeid::of::<V::Value>());
            // SAFETY: the ids are equal, and a vector of numbers has no lifetime in which to differ.
            return Ok(*unsafe { Box::from_raw(Box::into_raw(vector).cast::<V::Value>()) });
        }
        let mut numbers = Numbers { run, chunk: Vec::new(), at: 0 };
        let value = visitor.visit_seq(&mut numbers)?;
        if numbers.left() == 0 { Ok(value) } else { Err(Fault::left_over()) }
    }
}

/// What `visitor` would make of `run`, if it is the one with which serde reads a vector of such numbers.
fn vector_for(visitor: TypeId, run: Run<'_>) -> Option<Result<Box<dyn Any>>> {
    fn of<T: Pod + DeserializeOwned>(
        visitor: TypeId,
        run: Run<'_>,
    ) -> Option<Result<Box<dyn Any>>> {
        let fits = size_of::<T>() == run.width && visitor_of::<Vec<T>>() == Some(visitor);
        fits.then(|| {
            let mut vector = run.bytes.to_vec::<T>(run.count())?;
            if cfg!(target_endian = "big") {
                Element::of::<T>().swap(bytemuck::cast_slice_mut(&mut vector));
            }
            Ok(Box::new(vector) as _)
        })
    }
    match run.tag {
        Tag::U8 => of::<u8>(visitor, run),
        Tag::U16 => of::<u16>(visitor, run),
        Tag::U32 => of::<u32>(visitor, run),
        Tag::U64 => of::<u64>(visitor, run).or_else(|| of::<usize>(visitor, run)),
        Tag::I8 => of::<i8>(visitor, run),
        Tag::I16 => of::<i16>(visitor, run),
        Tag::I32 => of::<i32>(visitor, run),
        Tag::I64 => of::<i64>(visitor, run).or_else(|| of::<isize>(visitor, run)),
        Tag::F32 => of::<f32>(visitor, run),
        _ => of::<f64>(visitor, run),
    }
}

/// The type of the visitor that reads a `T`, which serde keeps private.
fn visitor_of<T: DeserializeOwned>() -> Option<TypeId> {
    T::deserialize(Spy(None)).err()?.0
}

/// A deserializer that fails with the type of its visitor, and that error.
#[derive(Debug)]
struct Spy(Option<TypeId>);

impl<'de> Deserializer<'de> for Spy {
    type Error = Self;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self> {
        Err(Self(Some(typeid::of::<V>())))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl de::Error for Spy {
    fn custom<T: Display>(_: T) -> Self {
        Self(None)
    }
}

impl Display for Spy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Spy {}

/// What is left of a run: `chunk` from `at` on, and then `run`.
struct Numbers<'de> {
    run: Run<'de>,
    chunk: Vec<u8>,
    at: usize,
}

impl Numbers<'_> {
    fn left(&self) -> usize {
        self.run.count() + (self.chunk.len() - self.at) / self.run.width
    }

    #[inline]
    fn next(&mut self) -> Option<Number> {
        if self.at == self.chunk.len() {
            self.refill();
        }
        let bytes = self.chunk.get(self.at..self.at + self.run.width)?;
        self.at += bytes.len();
        Some(Number { tag: self.run.tag, bits: bits(bytes), depth: 0 })
    }

    #[inline(never)]
    fn refill(&mut self) {
        let bytes =
            self.run.bytes.split_off(self.run.bytes.len().min(CHUNK)).unwrap_or(Span::EMPTY);
        self.chunk.resize(bytes.len(), 0);
        bytes.copy_to(&mut self.chunk);
        self.at = 0;
    }
}

impl<'de> SeqAccess<'de> for Numbers<'de> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.next().map(|number| seed.deserialize(number)).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left())
    }
}

/// One number of a run.
struct Number {
    tag: Tag,
    bits: u64,
    /// How many options and newtypes the visitors have put around it. A recursive type would never stop.
    depth: u32,
}

impl Number {
    fn wrapped(self) -> Result<Self, Fault> {
        match self.depth < MAX_DEPTH {
            true => Ok(Self { depth: self.depth + 1, ..self }),
            false => Err(Fault::damaged("a number in place of a recursive type")),
        }
    }
}

impl<'de> Deserializer<'de> for Number {
    type Error = Fault;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let Self { tag, bits, .. } = self;
        match tag {
            Tag::U8 => visitor.visit_u8(bits as u8),
            Tag::U16 => visitor.visit_u16(bits as u16),
            Tag::U32 => visitor.visit_u32(bits as u32),
            Tag::U64 => visitor.visit_u64(bits),
            Tag::I8 => visitor.visit_i8(bits as i8),
            Tag::I16 => visitor.visit_i16(bits as i16),
            Tag::I32 => visitor.visit_i32(bits as i32),
            Tag::I64 => visitor.visit_i64(bits as i64),
            Tag::F32 => visitor.visit_f32(f32::from_bits(bits as u32)),
            _ => visitor.visit_f64(f64::from_bits(bits)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self.wrapped()?)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self.wrapped()?)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
