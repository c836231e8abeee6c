//! Checking the reader's guesses at fields that are renamed one way only.
//!
//! A type that writes `userName` and reads `user_name` may have one field with two names, or two
//! fields that are each skipped one way. No call of serde's tells these apart. But only in the first
//! does reading `userName` as `user_name` change what the new value writes as `userName`.

use super::Fault;
use super::tagged::{Ledger, Written};

/// Reads the value, with no guess at the given names. Returns what the result writes in its turn,
/// and the names that were guessed at.
pub(super) type Trial<'a, 'de> = &'a dyn Fn(&Written<'de>) -> (Result<Ledger, Fault>, Written<'de>);

/// The names in the value that `sent` describes which look like those of other fields.
pub(super) fn look_alikes<'de>(
    sent: &Ledger,
    trial: Trial<'_, 'de>,
) -> Result<Written<'de>, Fault> {
    let mut exact = Written::new();
    // A wrong guess can end a reading, and so hide later ones.
    let (with_guesses, guessed) = loop {
        let (outcome, guessed) = trial(&exact);
        match guessed.iter().find(|name| sent.has_twin(name)) {
            Some(name) => exact.insert(name),
            None => break (outcome, guessed),
        };
    };
    let Some(first) = guessed.first() else { return Ok(exact) };
    let with_guesses = with_guesses.map_err(|fault| doubt(first, format_args!(" ({fault})")))?;
    for name in guessed {
        let with = with_guesses.under(name);
        exact.insert(name);
        if trial(&exact).0.is_ok_and(|without| without.under(name) == with) {
            continue;
        }
        exact.remove(name);
        if with.unordered != sent.under(name).unordered {
            return Err(doubt(name, format_args!("")));
        }
    }
    Ok(exact)
}

fn doubt(name: &str, cause: std::fmt::Arguments<'_>) -> Fault {
    Fault::new(format_args!(
        "it writes `{name}` and reads a name like that, which may be another field's{cause}; give \
         each field one name for both ways, and mark one that should not cross `#[serde(skip)]`"
    ))
}
