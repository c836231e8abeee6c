//! What a value holds under each name of a field, in a form that can be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde::de::IgnoredAny;

use super::super::Fault;
use super::super::hash::mix;
use super::super::run::{Data, Run, bits};
use super::super::tags::Tag;
use super::spelling::letters;
use super::{Manner, TaggedReader};

/// Two hashes of the same content.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Digest {
    ordered: u64,
    /// Equal for two copies of a `HashSet`, which write their elements in different orders.
    pub(crate) unordered: u64,
}

impl Digest {
    fn of(content: impl Hash) -> Self {
        let hash = hash(content);
        Self { ordered: hash, unordered: hash }
    }

    fn then(self, next: Self) -> Self {
        let unordered = mix(self.unordered, next.unordered);
        Self { ordered: mix(self.ordered, next.ordered), unordered }
    }

    fn beside(self, other: Self) -> Self {
        Self { unordered: self.unordered.wrapping_add(other.unordered), ..self.then(other) }
    }
}

fn hash(content: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(content)
}

/// It knows names by their hashes, so that it outlives the value's bytes.
#[derive(Default)]
pub(crate) struct Ledger {
    fields: BTreeMap<u64, Digest>,
    twins: BTreeSet<u64>,
}

impl Ledger {
    pub(crate) fn of<'de>(tags: &'de [u8], data: Data<'de>) -> Result<Self, Fault> {
        let mut ledger = Self::default();
        ledger.value(&mut TaggedReader::new(tags, data, Manner::ByName))?;
        Ok(ledger)
    }

    /// All that is written under `name`, in any struct.
    pub(crate) fn under(&self, name: &str) -> Digest {
        self.fields.get(&hash(name)).copied().unwrap_or_default()
    }

    /// Whether some struct has both `name` and another spelling of it.
    pub(crate) fn has_twin(&self, name: &str) -> bool {
        self.twins.contains(&hash(name))
    }

    fn value(&mut self, reader: &mut TaggedReader<'_>) -> Result<Digest, Fault> {
        let (tag, before) = (reader.tags.next()?, reader.rest());
        // Where a run lies is no part of its content.
        match tag {
            Tag::Str | Tag::Bytes => return Ok(Digest::of((tag as u8, reader.data.bytes()?))),
            Tag::Run => return Self::run(&mut reader.data),
            _ => {}
        }
        if !tag.has_parts() {
            reader.visit_leaf(tag, IgnoredAny)?;
            return Ok(Digest::of((tag as u8, &before[..before.len() - reader.rest().len()])));
        }
        reader.depth.enter()?;
        let content = match tag {
            Tag::Some => reader.data.byte().and_then(|_| self.value(reader))?,
            Tag::Variant => Digest::of(reader.variant()?.1).then(self.value(reader)?),
            Tag::Struct => self.fields(reader)?,
            _ => self.elements(tag, reader)?,
        };
        reader.depth.leave();
        Ok(Digest::of(tag as u8).then(content))
    }

    fn run(data: &mut Data<'_>) -> Result<Digest, Fault> {
        let Run { tag, width, bytes } = data.run()?;
        let numbers = data.allocated(bytes.borrow())?.chunks_exact(width);
        let digests = numbers.map(|number| mix(tag as u64, bits(number)));
        Ok(digests
            .map(|it| Digest { ordered: it, unordered: it })
            .fold(Digest::default(), Digest::beside))
    }

    fn elements(&mut self, tag: Tag, reader: &mut TaggedReader<'_>) -> Result<Digest, Fault> {
        if matches!(tag, Tag::Seq | Tag::Map) {
            reader.data.unsigned::<u64>()?;
        }
        let mut all = Digest::default();
        while !reader.tags.eat(Tag::End) {
            let mut element = self.value(reader)?;
            if matches!(tag, Tag::Map | Tag::UncountedMap) {
                element = element.then(self.value(reader)?);
            }
            all = all.beside(element);
        }
        Ok(all)
    }

    fn fields(&mut self, reader: &mut TaggedReader<'_>) -> Result<Digest, Fault> {
        let (mut all, mut spellings) = (Digest::default(), BTreeMap::new());
        while !reader.tags.eat(Tag::End) {
            let (name, content) = (reader.tags.name()?, self.value(reader)?);
            if let Some(twin) = spellings.insert(Vec::from_iter(letters(name)), name) {
                self.twins.extend([twin, name].map(hash));
            }
            // The structs themselves may come in any order, as the values of a `HashMap` do.
            let sum = self.fields.entry(hash(name)).or_default();
            sum.ordered = sum.ordered.wrapping_add(content.ordered);
            sum.unordered = sum.unordered.wrapping_add(content.unordered);
            all = all.then(Digest::of(name)).then(content);
        }
        Ok(all)
    }
}
