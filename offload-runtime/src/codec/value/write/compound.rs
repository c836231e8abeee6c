//! Writing the values that have parts.

use serde::Serialize;
use serde::ser::{
    SerializeMap, SerializeSeq, SerializeStruct, SerializeStructVariant, SerializeTuple,
    SerializeTupleStruct, SerializeTupleVariant,
};

use super::super::Fault;
use super::super::run::SHORTEST_RUN;
use super::super::shape::{Shape, Site};
use super::super::tags::Tag;
use super::numbers::{Number, Numbers};
use super::runs::Progress;
use super::{ENUM, Notes, Place, Writer};

/// A sequence or a map. Each element's shape is proven apart.
pub(super) struct Collection<'a, 'out, N: Notes> {
    writer: &'a mut Writer<'out, N>,
    site: Site,
    /// The shapes of the last element or key, and of the last value. A repeat needs no check.
    last: [Shape; 2],
    promised: Option<usize>,
    count: usize,
    start: usize,
    /// That of the element, or of the pair's key.
    mark: N::Mark,
    /// Whether it is long enough, and all its elements so far are one kind of number.
    may_be_run: bool,
}

impl<'a, 'out, N: Notes> Collection<'a, 'out, N> {
    #[inline]
    pub(super) fn begin(
        Place { writer, site, .. }: Place<'a, 'out, N>,
        tag: Tag,
        promised: Option<usize>,
    ) -> Result<Self, Fault> {
        writer.depth.enter()?;
        writer.notes.tag(tag);
        if let Some(length) = promised {
            writer.out.varint(length as u64);
        }
        let (last, start) = ([Shape::of(Tag::End); 2], writer.out.position());
        let may_be_run = tag == Tag::Seq && promised >= Some(SHORTEST_RUN / size_of::<u64>());
        Ok(Self {
            writer,
            site,
            last,
            promised,
            count: 0,
            start,
            mark: Default::default(),
            may_be_run,
        })
    }

    #[inline]
    fn part<T: Serialize + ?Sized>(&mut self, side: usize, value: &T) -> Result<(), Fault> {
        let site = self.site.numbered(side);
        if side == 0 {
            self.mark = self.writer.notes.mark();
        }
        let shape = self.writer.child(site, value)?;
        if shape != self.last[side] {
            self.last[side] = shape;
            self.writer.check(site, shape);
        }
        self.writer.notes.element(self.mark);
        Ok(())
    }

    #[inline]
    fn progress(&self) -> Progress {
        Progress { site: self.site, promised: self.promised.unwrap_or(0), count: self.count }
    }

    /// Writes all the elements at once, given their data.
    pub(super) fn fill(
        mut self,
        Numbers { tag, count, data }: Numbers<'_>,
    ) -> Result<Shape, Fault> {
        self.writer.out.raw(data);
        self.writer.notes.repeat(tag, count);
        if count > 0 {
            self.writer.check(self.site.numbered(0), Shape::of(tag));
        }
        self.count = count;
        self.finish(Tag::Seq)
    }

    #[inline]
    fn finish(self, kind: Tag) -> Result<Shape, Fault> {
        // The plain reader refuses more elements than bytes, or a damaged length could keep it
        // reading empty elements for years.
        let bytes = self.writer.out.position() - self.start;
        if self.promised != Some(self.count) || bytes < self.count {
            self.writer.notes.irregular();
        }
        self.writer.notes.tag(Tag::End);
        self.writer.depth.leave();
        Ok(Shape::of(kind))
    }
}

impl<N: Notes> SerializeSeq for Collection<'_, '_, N> {
    type Ok = Shape;
    type Error = Fault;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        if self.may_be_run {
            let number = Number::of(value);
            if !number.is_some_and(|number| self.writer.gather_in_batch(number, self.count)) {
                self.may_be_run = self.writer.gather(number, self.progress());
            }
        }
        self.count += 1;
        if self.may_be_run { Ok(()) } else { self.part(0, value) }
    }

    #[inline]
    fn end(self) -> Result<Shape, Fault> {
        if self.may_be_run && self.writer.finish_gathering(self.progress()) {
            self.writer.depth.leave();
            return Ok(Shape::of(Tag::Seq));
        }
        self.finish(Tag::Seq)
    }
}

impl<N: Notes> SerializeMap for Collection<'_, '_, N> {
    type Ok = Shape;
    type Error = Fault;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Fault> {
        self.count += 1;
        self.part(0, key)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        self.part(1, value)
    }

    #[inline]
    fn end(self) -> Result<Shape, Fault> {
        self.finish(Tag::Map)
    }
}

/// A tuple, a struct, or a variant like either. Its fields make one shape together.
///
/// A release build always inlines the fields, so that the hashing folds away. In a debug build that
/// would only make the frames larger.
pub(super) struct Record<'a, 'out, N> {
    writer: &'a mut Writer<'out, N>,
    /// The site from which those of the fields are derived.
    fields: Site,
    count: usize,
    shape: Shape,
    /// Where the enum is, for a variant.
    enum_site: Site,
}

impl<'a, 'out, N: Notes> Record<'a, 'out, N> {
    #[inline]
    pub(super) fn begin(
        writer: &'a mut Writer<'out, N>,
        tag: Tag,
        fields: Site,
    ) -> Result<Self, Fault> {
        writer.depth.enter()?;
        writer.notes.tag(tag);
        Ok(Self { writer, fields, count: 0, shape: Shape::of(tag), enum_site: Site::ROOT })
    }

    #[inline]
    pub(super) fn begin_variant(
        Place { writer, site, owner }: Place<'a, 'out, N>,
        tag: Tag,
        index: u32,
        name: &'static str,
    ) -> Result<Self, Fault> {
        // The extra step sets it apart from a newtype variant.
        let shape = writer.variant(Tag::Variant, index, name).then(ENUM).then(Shape::of(tag));
        Ok(Self { shape, enum_site: site, ..Self::begin(writer, tag, owner.named(name))? })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn unnamed<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        let field = self.writer.child(self.fields.numbered(self.count), value)?;
        self.shape = self.shape.then(field);
        self.count += 1;
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn named<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Fault> {
        self.writer.notes.name(name);
        let field = self.writer.child(self.fields.named(name), value)?;
        self.shape = self.shape.then_named(name, field);
        Ok(())
    }

    #[inline]
    fn finish(&mut self) -> Shape {
        self.writer.notes.tag(Tag::End);
        self.writer.depth.leave();
        self.shape
    }

    #[inline]
    fn finish_variant(&mut self) -> Shape {
        let shape = self.finish();
        self.writer.check(self.enum_site, shape);
        ENUM
    }
}

macro_rules! records {
    ($($trait:ident::$method:ident($($name:ident)?) => $field:ident, $finish:ident;)*) => {$(
        impl<N: Notes> $trait for Record<'_, '_, N> {
            type Ok = Shape;
            type Error = Fault;

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: &'static str,)?
                value: &T,
            ) -> Result<(), Fault> {
                self.$field($($name,)? value)
            }

            #[inline]
            fn end(mut self) -> Result<Shape, Fault> {
                Ok(self.$finish())
            }
        }
    )*};
}

records! {
    SerializeTuple::serialize_element() => unnamed, finish;
    SerializeTupleStruct::serialize_field() => unnamed, finish;
    SerializeTupleVariant::serialize_field() => unnamed, finish_variant;
    SerializeStruct::serialize_field(name) => named, finish;
    SerializeStructVariant::serialize_field(name) => named, finish_variant;
}
