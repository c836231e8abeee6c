//! The limit on nesting, which keeps serde's recursion from overflowing the stack.

use std::hint::black_box;

use super::Fault;
use crate::{Error, ErrorKind, Result};

/// How deeply a value may nest.
pub(super) const MAX_DEPTH: u32 = 512;

/// How much stack the nesting may take. Only a type with very large frames gets there first.
const MAX_STACK: usize = 1 << 20;

/// Levels up to this one cost a single comparison.
const SHALLOW: u32 = 6;

/// How deep a reader or a writer is.
///
/// A failure inside a collection leaves its level open. So a `Serialize` or `Deserialize` that
/// ignores the failure and goes on, out of step with the bytes, is found out at the end.
#[derive(Default)]
pub(super) struct Depth {
    level: u32,
    /// The level that was refused. It is kept here because user code may replace a `Fault`.
    refused: Option<u32>,
    /// Where the stack stood on leaving the shallow levels.
    stack_base: usize,
}

impl Depth {
    /// Whether it is right inside the value, and no deeper.
    pub(super) fn is_outermost(&self) -> bool {
        self.level == 1
    }

    #[inline]
    pub(super) fn enter(&mut self) -> Result<(), Fault> {
        self.level += 1;
        if self.level > SHALLOW { self.check() } else { Ok(()) }
    }

    #[inline]
    pub(super) fn leave(&mut self) {
        self.level -= 1;
    }

    /// Leaves a level open for good, so that the value fails even if this fault is ignored.
    #[cold]
    pub(super) fn spoil(&mut self, fault: Fault) -> Fault {
        self.level += 1;
        fault
    }

    pub(super) fn was_exceeded(&self) -> bool {
        self.refused.is_some()
    }

    #[inline(never)]
    fn check(&mut self) -> Result<(), Fault> {
        let marker = 0_u8;
        let here = black_box(&raw const marker).addr();
        if self.level == SHALLOW + 1 || self.stack_base == 0 {
            self.stack_base = here;
        }
        if self.level > MAX_DEPTH || here.abs_diff(self.stack_base) > MAX_STACK {
            self.refused.get_or_insert(self.level);
            return Err(Fault::new("it is nested too deeply"));
        }
        Ok(())
    }

    /// The outcome of a whole value, which was being `verb`.
    #[inline]
    pub(super) fn conclude<T>(&self, outcome: Result<T, Fault>, verb: &str) -> Result<T> {
        match outcome {
            Ok(value) if self.level == 0 => Ok(value),
            outcome => Err(self.error(outcome.err(), verb)),
        }
    }

    #[cold]
    fn error(&self, fault: Option<Fault>, verb: &str) -> Error {
        let Some(level) = self.refused else {
            let ignored = || Fault::new("its code ignored an error in the middle of a collection");
            return fault.unwrap_or_else(ignored).into_error(verb);
        };
        let cause = if level > MAX_DEPTH {
            format!("it is nested past the depth limit of {MAX_DEPTH} levels")
        } else {
            format!("at a depth of {level} levels it takes over {} MiB of stack", MAX_STACK >> 20)
        };
        let remedy = "keep its nodes in a `Vec`, and link them by index";
        Error::new(ErrorKind::Limit, format!("a value could not be {verb}: {cause}; {remedy}"))
    }
}
