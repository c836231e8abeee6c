//! What this process has found out about the types that receive its values.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Rehearse;
use super::hash::mix;

/// 256 KiB, of which only the pages in use take memory.
static FACTS: Table<{ 1 << 15 }> = Table::new();

/// How the values of a receiving type are first tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Habit {
    /// Nothing is proven yet.
    Unknown,
    /// Some shapes are proven, and none has needed tags.
    Plain,
    /// The same, but a value was too large to prove. Others like it should not be written twice.
    Noted,
    /// A value has needed tags, so all get them, with no rehearsal.
    Tagged,
}

impl Habit {
    #[inline]
    fn claim(self) -> u64 {
        mix(self as u64, u64::MAX)
    }
}

/// A receiving type, known by the address of the function that rehearses it.
///
/// Functions that the linker merges have the same code, and so read alike. A function that is
/// duplicated is proven twice.
#[derive(Clone, Copy)]
pub(super) struct Receiver(u64);

impl Receiver {
    #[inline]
    pub(super) fn of(rehearse: Rehearse, dialect: u64) -> Self {
        Self(mix(dialect << 63, rehearse as usize as u64))
    }

    #[inline]
    pub(super) fn habit(self) -> Habit {
        if self.is_proven(Habit::Tagged.claim()) {
            Habit::Tagged
        } else if self.is_proven(Habit::Plain.claim()) {
            if self.is_proven(Habit::Noted.claim()) { Habit::Noted } else { Habit::Plain }
        } else {
            Habit::Unknown
        }
    }

    pub(super) fn adopt(self, habit: Habit) {
        FACTS.insert(self.0 ^ habit.claim());
    }

    #[inline]
    pub(super) fn is_proven(self, claim: u64) -> bool {
        FACTS.contains(self.0 ^ claim)
    }

    /// Like `is_proven`, but may miss a claim that shares its slot with another.
    #[inline]
    pub(super) fn is_plainly_proven(self, claim: u64) -> bool {
        let key = self.0 ^ claim;
        FACTS.slot(key, 0).load(Relaxed) == key
    }

    /// Records what a rehearsal has proven. Tags are cheaper than a rehearsal for each value, so a
    /// type whose claims find no room takes to tags.
    pub(super) fn record(self, claims: &BTreeSet<u64>) {
        let recorded = claims.iter().all(|&claim| FACTS.insert(self.0 ^ claim));
        self.adopt(if recorded { Habit::Plain } else { Habit::Tagged });
    }
}

/// A set of hashes that only grows, and takes no lock. Each stands alone, so no ordering is needed.
pub(super) struct Table<const SLOTS: usize>([AtomicU64; SLOTS]);

impl<const SLOTS: usize> Table<SLOTS> {
    const EMPTY: u64 = 0;
    const PROBES: usize = 16;

    pub(super) const fn new() -> Self {
        Self([const { AtomicU64::new(Self::EMPTY) }; SLOTS])
    }

    #[inline]
    pub(super) fn contains(&self, key: u64) -> bool {
        for probe in 0..Self::PROBES {
            match self.slot(key, probe).load(Relaxed) {
                Self::EMPTY => return false,
                found if found == key => return true,
                _ => {}
            }
        }
        false
    }

    /// Returns false if there is no room for `key`.
    pub(super) fn insert(&self, key: u64) -> bool {
        (0..Self::PROBES).any(|probe| {
            let exchange =
                self.slot(key, probe).compare_exchange(Self::EMPTY, key, Relaxed, Relaxed);
            exchange.is_ok() || exchange == Err(key)
        })
    }

    #[inline]
    fn slot(&self, key: u64, probe: usize) -> &AtomicU64 {
        &self.0[(key as usize).wrapping_add(probe) % SLOTS]
    }
}
