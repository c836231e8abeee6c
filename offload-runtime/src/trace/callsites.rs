//! The source's stand-ins for the places in sinks at which events are made.
//!
//! `tracing` wants their descriptions to last for ever, so each distinct one is kept for good.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use tracing_core::field::FieldSet;
use tracing_core::{Callsite, Interest, Kind, Level, Metadata, callsite, identify_callsite};

use super::span::contain;
use crate::sync::Lock;

/// A faulty sink could make up any number of them.
const MOST_BYTES: usize = 16 << 20;

/// The name, the target, the level, the file, the line, the module and the names of the fields.
pub(crate) type Description<'a> =
    (&'a str, &'a str, u8, Option<&'a str>, Option<u32>, Option<&'a str>, Vec<&'a str>);

const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];

/// By their encoded descriptions, and with the memory that they take.
static KNOWN: Mutex<(BTreeMap<&[u8], &StandIn>, usize)> = Mutex::new((BTreeMap::new(), 0));

#[derive(Default)]
pub(super) struct StandIn {
    metadata: OnceLock<Metadata<'static>>,
    is_unwanted: AtomicBool,
}

/// The higher, the more verbose.
pub(crate) fn number_of(level: Level) -> u8 {
    LEVELS.iter().take_while(|&&other| other != level).count() as u8
}

pub(crate) fn describe(of: &'static Metadata<'static>) -> Description<'static> {
    let fields = of.fields().iter().map(|field| field.name()).collect();
    (of.name(), of.target(), number_of(*of.level()), of.file(), of.line(), of.module_path(), fields)
}

impl StandIn {
    /// The one for an encoded [`Description`], if that is valid and there is room for it.
    pub(super) fn of(encoded: &[u8]) -> Option<&'static Self> {
        let mut known = KNOWN.locked();
        let (all, bytes) = &mut *known;
        if let Some(stand_in) = all.get(encoded) {
            return Some(stand_in);
        }
        let level =
            *LEVELS.get(usize::from(postcard::from_bytes::<Description<'_>>(encoded).ok()?.2))?;
        // A name of one byte takes a `&str`.
        let cost =
            encoded.len().saturating_mul(size_of::<&str>()).saturating_add(size_of::<Self>());
        *bytes = bytes.checked_add(cost).filter(|&bytes| bytes <= MOST_BYTES)?;
        let encoded: &'static [u8] = encoded.to_vec().leak();
        let (name, target, _, file, line, module, fields): Description<'static> =
            postcard::from_bytes(encoded).ok()?;
        let stand_in: &'static Self = Box::leak(Box::default());
        let fields = FieldSet::new(fields.leak(), identify_callsite!(stand_in));
        let metadata = Metadata::new(name, target, level, file, line, module, fields, Kind::EVENT);
        stand_in.metadata.get_or_init(|| metadata);
        all.insert(encoded, stand_in);
        drop(known);
        contain(|| callsite::register(stand_in));
        Some(stand_in)
    }

    /// Whether no subscriber would ever take its events.
    pub(super) fn is_unwanted(&self) -> bool {
        self.is_unwanted.load(Relaxed)
    }
}

impl Callsite for StandIn {
    fn set_interest(&self, interest: Interest) {
        self.is_unwanted.store(interest.is_never(), Relaxed);
    }

    fn metadata(&self) -> &Metadata<'_> {
        self.metadata.get().expect("it is set before the stand-in is shown")
    }
}
