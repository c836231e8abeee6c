//! Trying the receiver's `Deserialize` in the sender.

use std::any::type_name;

use serde::Deserialize;

use super::Fault;
use super::tagged::TaggedReader;

/// Reads the type that the receiver will decode, such as `Vec<T>` for a `[T]`.
pub type Rehearse = fn(&mut Rehearsal<'_>) -> Result<(), Fault>;

/// One such trial.
pub struct Rehearsal<'de> {
    pub(super) reader: TaggedReader<'de>,
    /// Whether the reader leaves elements out.
    pub(super) is_sample: bool,
}

/// Where the collections live that any of their elements make up. Another type may check their number.
const COLLECTIONS: [&str; 3] = ["alloc::vec::", "alloc::collections::", "std::collections::"];

impl<'de> Rehearsal<'de> {
    /// Reads the value as a `T`, and drops it.
    pub fn read<T: Deserialize<'de>>(&mut self) -> Result<(), Fault> {
        self.check_sample(type_name::<T>())?;
        T::deserialize(&mut self.reader).map(drop)
    }

    fn check_sample(&self, name: &str) -> Result<(), Fault> {
        let is_valid = !self.is_sample || COLLECTIONS.iter().any(|path| name.starts_with(path));
        is_valid.then_some(()).ok_or_else(|| Fault::new("a sample may not be a value of its type"))
    }
}
