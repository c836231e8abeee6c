//! Finding a value's runs.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use serde::de::Visitor;

use super::super::Fault;
use super::super::bytes::{Input, cut_short, not_text};
use super::super::tags::Tag;
use super::{ESCAPE, INLINE, NEW_PART, SAME_PART, width};
use crate::codec::span::Span;
use crate::{Error, Result};

/// The parts of a message.
#[derive(Clone, Default)]
pub(crate) struct Parts<'de>(Option<Rc<[Span<'de>]>>);

impl<'de> Parts<'de> {
    #[inline]
    pub(crate) fn new(parts: impl Iterator<Item = Span<'de>>) -> Self {
        Self((parts.size_hint().1 != Some(0)).then(|| parts.collect()))
    }

    fn get(&self, index: usize) -> Option<Span<'de>> {
        self.0.as_ref()?.get(index).copied()
    }
}

/// A run that has been found.
#[derive(Clone, Copy)]
pub(crate) struct Run<'de> {
    pub(crate) tag: Tag,
    pub(crate) width: usize,
    pub(crate) bytes: Span<'de>,
}

impl Run<'_> {
    pub(crate) fn count(&self) -> usize {
        self.bytes.len() / self.width
    }
}

/// What is still to be read of a value's data, with its runs.
pub(crate) struct Data<'de> {
    input: Input<'de>,
    parts: Parts<'de>,
    /// What is left of the part in use, and the lowest index that the next may have.
    current: Span<'de>,
    next: usize,
    /// How many more bytes a trial may build. `None` once it has asked for more.
    allowance: Option<usize>,
    /// Kept here because user code may replace a `Fault`.
    shortage: Option<Error>,
}

impl<'de> Data<'de> {
    #[inline]
    pub(crate) fn new(bytes: &'de [u8], parts: Parts<'de>) -> Self {
        let (input, current) = (Input::new(bytes), Span::EMPTY);
        Self { input, parts, current, next: 0, allowance: Some(usize::MAX), shortage: None }
    }

    #[inline]
    pub(crate) fn is_at_run(&self) -> bool {
        self.input.rest().starts_with(&ESCAPE)
    }

    /// The kind of the run that is next, if one is.
    pub(crate) fn peek_run(&self) -> Option<Tag> {
        Tag::from_byte(*self.input.rest().strip_prefix(&ESCAPE)?.first()?)
    }

    #[inline(never)]
    pub(crate) fn run(&mut self) -> Result<Run<'de>, Fault> {
        let kind = self.peek_run().and_then(|tag| Some((tag, width(tag)?)));
        let (tag, width) = kind.ok_or_else(|| Fault::damaged("an unknown kind of array"))?;
        self.input.take(ESCAPE.len() + 1)?;
        let size = self.input.unsigned::<usize>()?.checked_mul(width).ok_or_else(cut_short)?;
        let bytes = match self.input.unsigned()? {
            INLINE => Some(Span::Private(self.input.take(size)?)),
            SAME_PART => self.current.split_off(size),
            place => self.open(place - NEW_PART).and_then(|part| part.split_off(size)),
        };
        let bytes = bytes.ok_or_else(cut_short)?;
        self.spend(size).map(|()| Run { tag, width, bytes })
    }

    /// Limits how much is read. Returns what was left of the last limit.
    pub(crate) fn allow(&mut self, bytes: Option<usize>) -> Option<usize> {
        mem::replace(&mut self.allowance, bytes)
    }

    pub(crate) fn has_run_out(&self) -> bool {
        self.allowance.is_none()
    }

    #[inline]
    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        self.allowance = self.allowance.and_then(|left| left.checked_sub(bytes));
        self.allowance.map(drop).ok_or_else(|| Fault::new("it is too large to try"))
    }

    fn open(&mut self, index: usize) -> Option<&mut Span<'de>> {
        self.current = self.parts.get(index).filter(|_| index >= self.next)?;
        self.next = index + 1;
        Some(&mut self.current)
    }

    fn run_of_bytes(&mut self) -> Result<Span<'de>, Fault> {
        match self.run()? {
            Run { tag: Tag::U8, bytes, .. } => Ok(bytes),
            _ => Err(Fault::damaged("numbers in place of bytes")),
        }
    }

    /// Passes on the outcome of taking memory for a run.
    pub(crate) fn allocated<T>(&mut self, outcome: Result<T>) -> Result<T, Fault> {
        outcome.map_err(|error| Fault::new(self.shortage.insert(error)))
    }

    /// The outcome of a whole value, which a shortage of memory overrules.
    #[inline]
    pub(crate) fn conclude<T>(&self, outcome: Result<T>) -> Result<T> {
        self.shortage.as_ref().map_or(outcome, |shortage| Err(shortage.clone()))
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> Result<&'de [u8], Fault> {
        if self.is_at_run() { self.borrow_run() } else { self.input.bytes() }
    }

    #[inline]
    pub(crate) fn str(&mut self) -> Result<&'de str, Fault> {
        match self.is_at_run() {
            true => str::from_utf8(self.borrow_run()?).map_err(|_| not_text()),
            false => self.input.str(),
        }
    }

    #[inline(never)]
    fn borrow_run(&mut self) -> Result<&'de [u8], Fault> {
        let bytes = self.run_of_bytes()?;
        self.allocated(bytes.borrow())
    }

    #[inline(never)]
    fn copy_run(&mut self) -> Result<Vec<u8>, Fault> {
        let bytes = self.run_of_bytes()?;
        self.allocated(bytes.to_vec(bytes.len()))
    }

    /// For a visitor that would like to own its bytes.
    #[inline]
    pub(crate) fn visit_byte_buf<V: Visitor<'de>>(
        &mut self,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match self.is_at_run() {
            true => visitor.visit_byte_buf(self.copy_run()?),
            false => visitor.visit_borrowed_bytes(self.input.bytes()?),
        }
    }

    /// For a visitor that would like to own its text.
    #[inline]
    pub(crate) fn visit_string<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Fault> {
        match self.is_at_run() {
            true => {
                visitor.visit_string(String::from_utf8(self.copy_run()?).map_err(|_| not_text())?)
            }
            false => visitor.visit_borrowed_str(self.input.str()?),
        }
    }
}

impl<'de> Deref for Data<'de> {
    type Target = Input<'de>;

    #[inline]
    fn deref(&self) -> &Input<'de> {
        &self.input
    }
}

impl<'de> DerefMut for Data<'de> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Input<'de> {
        &mut self.input
    }
}
