//! Hashes of the serde calls that a value makes, apart from its data.
//!
//! They are plain values that each `serialize` returns, so for most types the compiler works them
//! out in advance.

use std::hash::{Hash, Hasher};

use super::hash::{identity, mix};
use super::tags::Tag;

/// The kinds and names in a value, down to the next option, variant, sequence or map.
///
/// What lies inside those depends on the data, so it is proven apart, at its own [`Site`]. A type
/// therefore has about as many shapes as it has such parts, however they are combined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape(u64);

/// A place in a type: a field of a named type, and the way from there through unnamed ones.
///
/// It starts afresh at each named type, so that a recursive type has few sites.
#[derive(Clone, Copy)]
pub(super) struct Site(u64);

impl Shape {
    #[inline]
    pub(super) const fn of(tag: Tag) -> Self {
        Self(mix(0, tag as u64))
    }

    #[inline]
    pub(super) fn then(self, next: Self) -> Self {
        Self(mix(self.0, next.0))
    }

    #[inline]
    pub(super) fn then_named(self, name: &'static str, next: Self) -> Self {
        Self(mix(self.0 ^ identity(name), next.0))
    }

    /// The start of a variant's shape.
    #[inline]
    pub(super) fn variant(index: u32, name: &'static str) -> Self {
        Self(mix(identity(name), index.into()))
    }

    /// Stands for the claim that this shape is read rightly at `site`.
    #[inline]
    pub(super) fn at(self, site: Site) -> u64 {
        mix(site.0, self.0)
    }
}

impl Site {
    pub(super) const ROOT: Self = Self(0);

    /// The site from which the fields of a `T` are counted.
    #[inline]
    pub(super) fn of<T: ?Sized>() -> Self {
        let mut bits = TypeBits(0);
        typeid::of::<T>().hash(&mut bits);
        Self(bits.0)
    }

    #[inline]
    pub(super) fn named(self, name: &'static str) -> Self {
        Self(mix(self.0, identity(name)))
    }

    #[inline]
    pub(super) fn numbered(self, index: usize) -> Self {
        Self(mix(self.0, index as u64))
    }
}

/// Collects a `TypeId`, which is a hash already.
struct TypeBits(u64);

impl Hasher for TypeBits {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, bits: u64) {
        self.0 = mix(self.0, bits);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
