//! Guessing which field a name means, where a type reads it in another spelling than it writes.

use std::collections::BTreeSet;

use super::super::Fault;

/// Each guess costs a further reading of the value, and a damaged one could hold any number.
const MAX_GUESSES: usize = 256;

/// Names of fields, as they were written.
pub(crate) type Written<'de> = BTreeSet<&'de str>;

/// The guesses of one reading.
#[derive(Default)]
pub(crate) struct Spelling<'de> {
    /// The names that must be taken as they are.
    pub(crate) exact: Written<'de>,
    /// The names that were taken for others.
    pub(crate) guessed: Written<'de>,
}

impl<'de> Spelling<'de> {
    /// The visitor's spelling of `name`. Under `rename_all(serialize = "..")` it has another, and
    /// would pass over the field and leave an `Option` empty.
    pub(super) fn as_known(
        &mut self,
        name: &'de str,
        known: &[&'static str],
    ) -> Result<&'de str, Fault> {
        if known.contains(&name) || self.exact.contains(name) {
            return Ok(name);
        }
        let mut alike = known.iter().filter(|known| letters(known).eq(letters(name)));
        let (Some(only), None) = (alike.next(), alike.next()) else { return Ok(name) };
        self.guessed.insert(name);
        if self.guessed.len() + self.exact.len() > MAX_GUESSES {
            return Err(Fault::new("too many of its fields are renamed one way only"));
        }
        Ok(only)
    }
}

/// What all spellings of a name have in common.
pub(super) fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}
