//! A reply, as the caller decodes it.

use std::slice;

use super::malformed;
use super::number::Number;
use super::write_back::WriteBack;
use crate::Result;
use crate::link::{Received, Reply};

/// What is left of a reply: the result, and then the new value of each `&mut` argument.
pub struct Response<'r> {
    pub(super) misc: &'r [u8],
    returning: slice::Iter<'r, Box<dyn Received>>,
    parts: &'r [Box<dyn Received>],
}

impl<'r> Response<'r> {
    /// The next of the parts that the caller lent.
    pub(super) fn returning(&mut self) -> Result<&'r dyn Received> {
        self.returning.next().map(|part| &**part).ok_or_else(malformed)
    }

    /// The one of the reply's own parts whose index is next in misc data.
    pub(super) fn part(&mut self) -> Result<&'r dyn Received> {
        self.parts.get(usize::take(&mut self.misc)?).map(|part| &**part).ok_or_else(malformed)
    }

    #[inline]
    fn finish(&self) -> Result<()> {
        if self.misc.is_empty() { Ok(()) } else { Err(malformed()) }
    }
}

/// Decodes a whole reply. Every result that reaches a caller passes through here.
#[inline]
pub(super) fn unpack<R>(
    reply: &Reply,
    write_back: &mut dyn WriteBack,
    receive: impl FnOnce(&mut Response<'_>) -> Result<R>,
) -> Result<R> {
    let lent = if reply.parts.is_empty() { 0 } else { count_lent(write_back) };
    let (returning, parts) = reply.parts.split_at_checked(lent).ok_or_else(malformed)?;
    let mut from = Response { misc: &reply.misc, returning: returning.iter(), parts };
    let result = receive(&mut from)?;
    write_back.apply(&mut from, &mut |from| from.finish())?;
    Ok(result)
}

fn count_lent(write_back: &dyn WriteBack) -> usize {
    let mut returning = Vec::new();
    write_back.lend(&mut returning);
    returning.len()
}
