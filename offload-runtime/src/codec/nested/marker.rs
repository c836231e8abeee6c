//! What stands for a handle inside a serde value: a variant of an enum, so that no other value looks like one.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeSeed, EnumAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const HANDLE: &str = "$offload::Handle";

/// The kinds of handle, and what may stand in place of one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Buffer,
    Shared,
    Resident,
    UserEvent,
    /// A `Resident` that the call has made. Its index is in the reply's table, and not in the request's.
    NewResident,
    /// The value of a `Shared` that the call was not lent.
    Value,
}

const KINDS: [Kind; 6] =
    [Kind::Buffer, Kind::Shared, Kind::Resident, Kind::UserEvent, Kind::NewResident, Kind::Value];

const NAMES: [&str; 6] = [
    "$offload::Buffer",
    "$offload::Shared",
    "$offload::Resident",
    "$offload::UserEvent",
    "$offload::NewResident",
    "$offload::Value",
];

impl Kind {
    pub(super) fn serialize<S: Serializer>(
        self,
        content: &impl Serialize,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.serialize_newtype_variant(HANDLE, self as u32, NAMES[self as usize], content)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Marker {
    pub(super) kind: Kind,
    /// In the message's table.
    pub(super) index: usize,
    /// A buffer's number of elements.
    pub(super) len: usize,
    /// Of the handle's type, by which an untagged enum tells its variants apart.
    pub(super) type_hash: u32,
}

/// It is the same in every executable of one program.
pub(super) fn type_hash<H>() -> u32 {
    let fnv = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    type_name::<H>().bytes().fold(0x811c_9dc5, fnv)
}

impl Serialize for Marker {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.kind.serialize(&(self.index, self.len, self.type_hash), serializer)
    }
}

/// What is read where a handle stands.
pub(super) enum Marked<T> {
    Handle(Marker),
    Value(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Marked<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_enum(HANDLE, &NAMES, ReadMarked(PhantomData))
    }
}

struct ReadMarked<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ReadMarked<T> {
    type Value = Marked<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a handle in an offloaded call")
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<Marked<T>, A::Error> {
        match variant.variant_seed(ReadKind)? {
            (Kind::Value, content) => content.newtype_variant().map(Marked::Value),
            (kind, content) => content.newtype_variant().map(|(index, len, type_hash)| {
                Marked::Handle(Marker { kind, index, len, type_hash })
            }),
        }
    }
}

struct ReadKind;

impl<'de> DeserializeSeed<'de> for ReadKind {
    type Value = Kind;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Kind, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl Visitor<'_> for ReadKind {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a kind of handle")
    }

    fn visit_u64<E: de::Error>(self, index: u64) -> Result<Kind, E> {
        let kind = KINDS.into_iter().find(|&kind| kind as u64 == index);
        kind.ok_or_else(|| E::invalid_value(de::Unexpected::Unsigned(index), &self))
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Kind, E> {
        let kind = KINDS.into_iter().find(|&kind| NAMES[kind as usize] == name);
        kind.ok_or_else(|| E::invalid_value(de::Unexpected::Str(name), &self))
    }
}
