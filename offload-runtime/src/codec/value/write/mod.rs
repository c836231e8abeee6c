//! The `Serializer`. It writes postcard's format, and checks each shape against the proofs.

mod compound;
mod notes;
mod numbers;
mod runs;

use std::fmt::Display;

use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

use self::compound::{Collection, Record};
pub(super) use self::notes::{Doubt, Notes, Transcript};
use self::numbers::Numbers;
use self::runs::Gathering;
use super::Fault;
use super::bytes::{Output, wide_zigzag, zigzag};
use super::depth::Depth;
use super::proofs::Receiver;
use super::run::{RunWriter, SHORTEST_RUN};
use super::shape::{Shape, Site};
use super::tags::Tag;

pub(super) struct Writer<'out, N> {
    pub(super) out: Output<'out>,
    pub(super) depth: Depth,
    pub(super) notes: N,
    pub(super) runs: RunWriter,
    gathering: Gathering,
    receiver: Receiver,
}

impl<'out, N: Notes> Writer<'out, N> {
    #[inline]
    pub(super) fn new(
        out: &'out mut Vec<u8>,
        runs: RunWriter,
        receiver: Receiver,
        notes: N,
    ) -> Self {
        let (out, depth) = (Output::new(out), Depth::default());
        Self { out, depth, notes, runs, gathering: Gathering::NONE, receiver }
    }

    pub(super) fn write<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        let shape = self.child(Site::ROOT, value)?;
        self.check(Site::ROOT, shape);
        Ok(())
    }

    #[inline]
    fn child<T: Serialize + ?Sized>(&mut self, site: Site, value: &T) -> Result<Shape, Fault> {
        let outcome = value.serialize(Place { writer: self, site, owner: Site::of::<T>() });
        outcome.map_err(|fault| self.depth.spoil(fault))
    }

    /// Writes a child that is one level down.
    #[inline]
    fn nested<T: Serialize + ?Sized>(&mut self, site: Site, value: &T) -> Result<Shape, Fault> {
        self.depth.enter()?;
        let shape = self.child(site, value)?;
        self.depth.leave();
        Ok(shape)
    }

    #[inline]
    fn check(&mut self, site: Site, shape: Shape) {
        let claim = shape.at(site);
        if !self.receiver.is_plainly_proven(claim) {
            self.check_fully(claim);
        }
    }

    #[cold]
    #[inline(never)]
    fn check_fully(&mut self, claim: u64) {
        if !self.receiver.is_proven(claim) {
            self.notes.unproven(claim);
        }
    }

    /// Writes a string or bytes.
    #[inline]
    fn bytes(&mut self, tag: Tag, bytes: &[u8]) -> Result<Shape, Fault> {
        self.notes.tag(tag);
        if bytes.len() < SHORTEST_RUN {
            self.out.bytes(bytes)
        } else {
            self.long_bytes(bytes)
        }
        Ok(Shape::of(tag))
    }

    /// Starts a variant, and returns its shape so far.
    #[inline]
    fn variant(&mut self, tag: Tag, index: u32, name: &'static str) -> Shape {
        self.notes.tag(tag);
        self.notes.name(name);
        self.out.varint(index.into());
        Shape::variant(index, name)
    }
}

/// Where one value goes.
struct Place<'a, 'out, N> {
    writer: &'a mut Writer<'out, N>,
    site: Site,
    /// The Rust type of the value. Its name is not enough, since types share names.
    owner: Site,
}

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $tag:ident, $write:ident($encoded:expr);)*) => {$(
        #[inline]
        fn $method(self, $value: $type) -> Result<Shape, Fault> {
            self.writer.notes.tag(Tag::$tag);
            self.writer.out.$write($encoded);
            Ok(const { Shape::of(Tag::$tag) })
        }
    )*};
}

/// Both options have one shape, because a reader that takes one takes the other.
const OPTION: Shape = Shape::of(Tag::Some);
const ENUM: Shape = Shape::of(Tag::Variant);

/// `is_human_readable` stays true, here and in the readers. The buffer behind `flatten` and
/// `untagged` claims it whatever the format says, and only the readable form of an IPv6 socket
/// address has its scope.
impl<'a, 'out, N: Notes> Serializer for Place<'a, 'out, N> {
    type Ok = Shape;
    type Error = Fault;
    type SerializeSeq = Collection<'a, 'out, N>;
    type SerializeMap = Collection<'a, 'out, N>;
    type SerializeTuple = Record<'a, 'out, N>;
    type SerializeTupleStruct = Record<'a, 'out, N>;
    type SerializeTupleVariant = Record<'a, 'out, N>;
    type SerializeStruct = Record<'a, 'out, N>;
    type SerializeStructVariant = Record<'a, 'out, N>;

    scalars! {
        serialize_bool(value: bool) => Bool, byte(value.into());
        serialize_i8(value: i8) => I8, byte(value as u8);
        serialize_i16(value: i16) => I16, varint(zigzag(value.into()));
        serialize_i32(value: i32) => I32, varint(zigzag(value.into()));
        serialize_i64(value: i64) => I64, varint(zigzag(value));
        serialize_i128(value: i128) => I128, wide_varint(wide_zigzag(value));
        serialize_u8(value: u8) => U8, byte(value);
        serialize_u16(value: u16) => U16, varint(value.into());
        serialize_u32(value: u32) => U32, varint(value.into());
        serialize_u64(value: u64) => U64, varint(value);
        serialize_u128(value: u128) => U128, wide_varint(value);
        serialize_f32(value: f32) => F32, array(value.to_le_bytes());
        serialize_f64(value: f64) => F64, array(value.to_le_bytes());
        serialize_char(value: char) => Char, bytes(value.encode_utf8(&mut [0; 4]).as_bytes());
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<Shape, Fault> {
        self.writer.bytes(Tag::Str, value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<Shape, Fault> {
        self.writer.bytes(Tag::Bytes, value)
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<Shape, Fault> {
        self.writer.notes.tag(Tag::Str);
        self.writer.out.display(&value).map(|()| Shape::of(Tag::Str))
    }

    #[inline]
    fn serialize_unit(self) -> Result<Shape, Fault> {
        self.writer.notes.tag(Tag::Unit);
        Ok(Shape::of(Tag::Unit))
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Result<Shape, Fault> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_none(self) -> Result<Shape, Fault> {
        self.writer.notes.tag(Tag::None);
        self.writer.out.byte(0);
        Ok(OPTION)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Shape, Fault> {
        self.writer.notes.tag(Tag::Some);
        self.writer.out.byte(1);
        let site = self.site.numbered(0);
        let shape = self.writer.nested(site, value)?;
        self.writer.check(site, shape);
        Ok(OPTION)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<Shape, Fault> {
        self.writer.nested(self.owner.named(name), value)
    }

    #[inline]
    fn serialize_unit_variant(
        self,
        _: &'static str,
        index: u32,
        variant: &'static str,
    ) -> Result<Shape, Fault> {
        let shape = self.writer.variant(Tag::UnitVariant, index, variant);
        self.writer.check(self.site, shape);
        Ok(ENUM)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<Shape, Fault> {
        let start = self.writer.variant(Tag::Variant, index, variant);
        let content = self.writer.nested(self.owner.named(variant), value)?;
        self.writer.check(self.site, start.then(content));
        Ok(ENUM)
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Self::SerializeSeq, Fault> {
        Collection::begin(self, if length.is_some() { Tag::Seq } else { Tag::Tuple }, length)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, elements: I) -> Result<Shape, Fault> {
        match Numbers::of(&elements) {
            Some(numbers) if numbers.data.len() >= SHORTEST_RUN => {
                self.writer.run(numbers);
                return Ok(Shape::of(Tag::Seq));
            }
            Some(numbers) if numbers.is_postcard() => {
                return Collection::begin(self, Tag::Seq, Some(numbers.count))?.fill(numbers);
            }
            _ => {}
        }
        let elements = elements.into_iter();
        let (least, most) = elements.size_hint();
        let mut seq = self.serialize_seq(most.filter(|&most| most == least))?;
        for element in elements {
            seq.serialize_element(&element)?;
        }
        seq.end()
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Self::SerializeMap, Fault> {
        Collection::begin(self, if length.is_some() { Tag::Map } else { Tag::UncountedMap }, length)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self::SerializeTuple, Fault> {
        Record::begin(self.writer, Tag::Tuple, self.site)
    }

    #[inline]
    fn serialize_tuple_struct(
        self,
        name: &'static str,
        _: usize,
    ) -> Result<Self::SerializeTupleStruct, Fault> {
        Record::begin(self.writer, Tag::Tuple, self.owner.named(name))
    }

    #[inline]
    fn serialize_struct(
        self,
        name: &'static str,
        _: usize,
    ) -> Result<Self::SerializeStruct, Fault> {
        Record::begin(self.writer, Tag::Struct, self.owner.named(name))
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &'static str,
        index: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant, Fault> {
        Record::begin_variant(self, Tag::Tuple, index, variant)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        index: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self::SerializeStructVariant, Fault> {
        Record::begin_variant(self, Tag::Struct, index, variant)
    }
}
