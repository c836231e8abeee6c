//! A reply, as the caller decodes it.

use std::os::fd::OwnedFd;
use std::slice;
use std::sync::Arc;

use super::malformed;
use super::number::Number;
use super::span::Span;
use super::value::Parts;
use crate::Result;
use crate::link::Received;
use crate::schedule::call::Outcome;
use crate::schedule::resident::{self, ResidentValue};

/// Decodes the rest of a reply, and commits the write-backs in it.
pub type Rest<'a> = &'a mut dyn FnMut(&mut Response<'_>) -> Result<()>;

/// What is left of a reply: the result, and then the new value of each `&mut` argument.
pub struct Response<'r> {
    pub(super) misc: &'r [u8],
    returning: slice::Iter<'r, Box<dyn Received>>,
    parts: &'r [Box<dyn Received>],
    /// None for an item that has no parts.
    outcome: Option<&'r Outcome>,
}

impl<'r> Response<'r> {
    /// Starts on a reply to a caller that has `lent` so many parts.
    #[inline]
    pub(super) fn new(outcome: &'r Outcome, lent: usize) -> Result<Self> {
        let (returning, parts) =
            outcome.reply.parts.split_at_checked(lent).ok_or_else(malformed)?;
        Ok(Self {
            misc: &outcome.reply.misc,
            returning: returning.iter(),
            parts,
            outcome: Some(outcome),
        })
    }

    /// Starts on one that is only misc data.
    #[inline]
    pub(super) fn of_misc(misc: &'r [u8]) -> Self {
        Self { misc, returning: [].iter(), parts: &[], outcome: None }
    }

    pub(crate) fn outcome(&self) -> Option<&'r Outcome> {
        self.outcome
    }

    /// The next of its open files.
    pub(super) fn descriptor(&mut self) -> Result<OwnedFd> {
        self.parts.iter().find_map(|part| part.take_descriptor()).ok_or_else(malformed)
    }

    /// The next of the parts that the caller lent.
    pub(super) fn returning(&mut self) -> Result<&'r dyn Received> {
        self.returning.next().map(|part| &**part).ok_or_else(malformed)
    }

    /// The one of the reply's own parts whose index is next in misc data.
    pub(super) fn part(&mut self) -> Result<&'r dyn Received> {
        self.parts.get(usize::take(&mut self.misc)?).map(|part| &**part).ok_or_else(malformed)
    }

    /// The reply's own parts, as a serde value reads them.
    #[inline]
    pub(super) fn value_parts(&self) -> Parts<'r> {
        Parts::new(self.parts.iter().map(|part| Span::of(&**part)))
    }

    /// What the call has left in the sink, in the order of the reply's table.
    #[inline]
    pub(super) fn residents(&self) -> &'r [Arc<ResidentValue>] {
        self.outcome.map_or(&[], resident::adopted)
    }

    #[inline]
    pub(super) fn finish(&self) -> Result<()> {
        if self.misc.is_empty() { Ok(()) } else { Err(malformed()) }
    }
}
