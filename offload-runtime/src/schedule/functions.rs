//! Matching this executable's functions with those of a card executable.

use std::collections::HashMap;

use offload_sink::registry::{self, FunctionId};

use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
enum Match {
    At(u32),
    Missing,
    Ambiguous,
}

pub(super) struct FunctionMap {
    /// By our id.
    theirs: Vec<Match>,
    /// By their id.
    ours: HashMap<u32, FunctionId>,
    /// How many the card has.
    count: usize,
    rebuild: String,
}

impl FunctionMap {
    /// Pairs functions by key. A function may be missing, since `cfg` can differ between targets.
    pub(super) fn new(card: &[(String, u64)], rebuild: String) -> Result<Self> {
        let keys = registry::keys();
        let (ours, theirs) = (index(keys.iter()), index(card.iter().map(|(key, _)| key)));
        let mut map = Self { theirs: Vec::new(), ours: HashMap::new(), count: card.len(), rebuild };
        for (id, (key, function)) in keys.iter().zip(registry::functions()).enumerate() {
            let found = match ours[key.as_str()] {
                Match::At(_) => theirs.get(key.as_str()).copied().unwrap_or(Match::Missing),
                ambiguous => ambiguous,
            };
            if let Match::At(at) = found {
                if card[at as usize].1 != function.origin.signature {
                    return Err(
                        map.stale(format!("has another signature for `{}`", function.name()))
                    );
                }
                map.ours.insert(at, FunctionId::at(id as u32));
            }
            map.theirs.push(found);
        }
        Ok(map)
    }

    pub(super) fn theirs(&self, function: FunctionId) -> Result<u32> {
        let name = || function.name();
        match self.theirs[function.index() as usize] {
            Match::At(index) => Ok(index),
            Match::Missing => Err(self.stale(format!(
                "has no `{}` (it is out of date, or a `cfg` leaves that definition out)",
                name()
            ))),
            Match::Ambiguous => Err(Error::misuse(format!(
                "two functions are both `{}`, at one line and column, so a card cannot tell them \
                 apart; rename one of them, or one of the types that they are used with",
                name()
            ))),
        }
    }

    pub(super) fn ours(&self, index: u32) -> Result<FunctionId> {
        let missing = || self.stale("called a function that this executable lacks".to_owned());
        self.ours.get(&index).copied().ok_or_else(missing)
    }

    /// Whether the card has functions that this executable lacks.
    pub(super) fn has_strangers(&self) -> bool {
        self.ours.len() < self.count
    }

    fn stale(&self, fault: String) -> Error {
        let text = format!("the card executable {fault}; rebuild it with `{}`", self.rebuild);
        Error::new(ErrorKind::StaleImage, text)
    }
}

fn index<'a>(keys: impl Iterator<Item = &'a String>) -> HashMap<&'a str, Match> {
    let mut index = HashMap::new();
    for (at, key) in keys.enumerate() {
        let entry = index.entry(key.as_str());
        entry.and_modify(|found| *found = Match::Ambiguous).or_insert(Match::At(at as u32));
    }
    index
}
