//! Reading the values that have parts, with tags.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error as _, Expected, MapAccess,
    SeqAccess, Unexpected, VariantAccess, Visitor,
};

use super::super::Fault;
use super::super::tags::Tag;
use super::TaggedReader;

type Names = &'static [&'static str];

/// What a limited reading reckons for an element, a pair or a field.
const TYPICAL_SIZE: usize = 16;

/// The elements, pairs or fields of one value.
pub(super) struct Parts<'a, 'de> {
    reader: &'a mut TaggedReader<'de>,
    /// Whether a name comes before each.
    named: bool,
    /// The fields that the visitor knows.
    fields: Names,
    /// How many the visitor must get.
    exactly: Option<usize>,
    /// How many there seem to be.
    hint: Option<usize>,
    taken: usize,
}

impl<'a, 'de> Parts<'a, 'de> {
    pub(super) fn open(reader: &'a mut TaggedReader<'de>, tag: Tag) -> Result<Self, Fault> {
        reader.depth.enter()?;
        let hint = match tag {
            Tag::Seq | Tag::Map => Some(reader.data.unsigned::<u64>()?),
            _ => None,
        };
        let hint = hint.map(|count| count.min(reader.tags.remaining() as u64) as usize);
        Ok(Self { reader, named: tag == Tag::Struct, fields: &[], exactly: None, hint, taken: 0 })
    }

    #[inline]
    pub(super) fn of_struct(self, fields: Names) -> Self {
        Self { fields, ..self }
    }

    #[inline]
    pub(super) fn exactly(self, count: usize) -> Self {
        let hint = Some(count.min(self.reader.tags.remaining()));
        Self { exactly: Some(count), hint, ..self }
    }

    pub(super) fn visit_seq<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Fault> {
        let outcome = visitor.visit_seq(&mut *self);
        self.close(outcome.is_ok())?;
        outcome
    }

    pub(super) fn visit_map<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Fault> {
        let outcome = visitor.visit_map(&mut *self);
        self.close(outcome.is_ok())?;
        outcome
    }

    fn close(&mut self, succeeded: bool) -> Result<(), Fault> {
        if !succeeded {
            // A struct whose visitor takes only maps, such as a TOML date, refuses at once.
            return self.reader.insist(!self.named || self.taken > 0);
        }
        let ended = self.reader.tags.eat(Tag::End);
        let missing = self.exactly.is_some_and(|count| count != self.taken);
        self.reader.insist(ended && !missing)?;
        if !ended {
            return Err(Fault::left_over());
        }
        if missing {
            // Nothing tells which one is missing, so the later ones may have moved up.
            return Err(Fault::new(
                "a tuple's `Serialize` and `Deserialize` disagree on how many fields it has; \
                 use `#[serde(skip)]`, or give the fields names",
            ));
        }
        self.reader.depth.leave();
        Ok(())
    }

    /// Steps to the next element, if there is one.
    #[inline]
    fn advance(&mut self) -> Result<bool, Fault> {
        self.economize(1)?;
        if self.reader.tags.is_at(Tag::End) {
            self.reader.insist(self.exactly.is_none_or(|count| count == self.taken))?;
            return Ok(false);
        }
        if self.named {
            self.check_name()?;
        }
        self.taken += 1;
        Ok(true)
    }

    #[inline]
    fn economize(&mut self, values: usize) -> Result<(), Fault> {
        if !self.reader.is_limited {
            return Ok(());
        }
        if self.reader.wanted.is_some() && self.taken > 0 && self.reader.depth.is_outermost() {
            self.reader.skip_unwanted(values)?;
        }
        self.reader.data.spend(TYPICAL_SIZE)
    }

    /// Only a strict reading takes a struct as a sequence.
    fn check_name(&mut self) -> Result<(), Fault> {
        let name = self.reader.tags.name()?;
        self.reader.insist(self.fields.get(self.taken) == Some(&name))
    }

    fn field_name(&mut self) -> Result<&'de str, Fault> {
        let name = self.reader.tags.name()?;
        let in_place = self.fields.get(self.taken - 1) == Some(&name);
        if in_place { Ok(name) } else { self.reader.spelling.as_known(name, self.fields) }
    }

    fn left(&self) -> Option<usize> {
        self.hint.map(|count| count.saturating_sub(self.taken))
    }
}

impl<'de> SeqAccess<'de> for Parts<'_, 'de> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        if !self.advance()? {
            return Ok(None);
        }
        self.reader.whole(|reader| seed.deserialize(reader)).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        self.left()
    }
}

impl<'de> MapAccess<'de> for Parts<'_, 'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.economize(2)?;
        if self.reader.tags.is_at(Tag::End) {
            return Ok(None);
        }
        self.taken += 1;
        if self.named {
            seed.deserialize(BorrowedStrDeserializer::new(self.field_name()?)).map(Some)
        } else {
            self.next_value_seed(seed).map(Some)
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.reader.whole(|reader| seed.deserialize(reader))
    }

    fn size_hint(&self) -> Option<usize> {
        self.left()
    }
}

/// How a variant was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// As a unit variant, or a string.
    Bare,
    WithContent,
    /// As a map from its name to its content.
    Map,
}

impl Form {
    pub(super) fn close(self, reader: &mut TaggedReader<'_>, succeeded: bool) -> Result<(), Fault> {
        if !succeeded && self != Self::Bare {
            // The content may be unread, so the value must fail even if the fault is ignored.
            reader.depth.spoil(Fault::left_over());
        } else if self == Self::Map && !reader.tags.eat(Tag::End) {
            return Err(reader.depth.spoil(Fault::left_over()));
        }
        Ok(())
    }
}

pub(super) struct Variant<'a, 'de> {
    reader: &'a mut TaggedReader<'de>,
    name: &'de str,
    pub(super) form: Form,
}

impl<'a, 'de> Variant<'a, 'de> {
    pub(super) fn open(
        reader: &'a mut TaggedReader<'de>,
        variants: Names,
        expected: &dyn Expected,
    ) -> Result<Self, Fault> {
        let wanted = if reader.tags.is_at(Tag::Variant) { Tag::Variant } else { Tag::UnitVariant };
        let (name, form) = match reader.next(wanted)? {
            tag @ (Tag::Variant | Tag::UnitVariant) => {
                let (index, name) = reader.variant()?;
                reader.insist(variants.get(index) == Some(&name))?;
                (name, if tag == Tag::Variant { Form::WithContent } else { Form::Bare })
            }
            Tag::Str => (reader.data.str()?, Form::Bare),
            tag @ (Tag::Map | Tag::UncountedMap) => {
                if tag == Tag::Map {
                    reader.data.unsigned::<u64>()?;
                }
                let name = <&str>::deserialize(&mut *reader);
                (name.map_err(|fault| reader.depth.spoil(fault))?, Form::Map)
            }
            tag => return Err(reader.unexpected(tag, expected)),
        };
        Ok(Self { reader, name, form })
    }

    fn content(self) -> Result<&'a mut TaggedReader<'de>, Fault> {
        self.reader.insist(self.form != Form::Bare)?;
        if self.form == Form::Bare {
            return Err(Fault::invalid_type(Unexpected::UnitVariant, &"a variant with content"));
        }
        Ok(self.reader)
    }
}

impl<'de> EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Fault> {
        Ok((seed.deserialize(BorrowedStrDeserializer::<Fault>::new(self.name))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        if self.form == Form::Bare { Ok(()) } else { <()>::deserialize(self.reader) }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        self.content()?.nested(|reader| seed.deserialize(reader))
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Fault> {
        self.content()?.deserialize_tuple(count, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Fault> {
        self.content()?.deserialize_struct("", fields, visitor)
    }
}

/// A variant with content, as a map of one pair.
pub(super) struct VariantAsMap<'a, 'de> {
    reader: &'a mut TaggedReader<'de>,
    name: Option<&'de str>,
    content_read: bool,
}

impl<'a, 'de> VariantAsMap<'a, 'de> {
    pub(super) fn visit<V: Visitor<'de>>(
        reader: &'a mut TaggedReader<'de>,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        reader.depth.enter()?;
        let mut map = Self { name: Some(reader.variant()?.1), reader, content_read: false };
        let value = visitor.visit_map(&mut map)?;
        if !map.content_read {
            return Err(Fault::left_over());
        }
        map.reader.depth.leave();
        Ok(value)
    }
}

impl<'de> MapAccess<'de> for VariantAsMap<'_, 'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.name
            .take()
            .map(|name| seed.deserialize(BorrowedStrDeserializer::new(name)))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.content_read = true;
        self.reader.whole(|reader| seed.deserialize(reader))
    }
}
