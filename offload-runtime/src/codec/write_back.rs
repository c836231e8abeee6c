//! The `&mut` arguments of a call, which change all together or not at all.

use std::ops::DerefMut;
use std::sync::Arc;

use super::encoding::ByMut;
use super::response::{Response, Rest};
use crate::Result;
use crate::schedule::generator::Generator;

/// The `&mut` arguments of one call.
pub trait WriteBack {
    /// Appends the arrays that travel as returning parts, in order.
    fn lend<'s>(&'s self, returning: &mut Vec<&'s [u8]>);

    /// Whether any of them is a plain value, which `enqueue` could not write back.
    fn has_plain(&self) -> bool;

    /// Decodes the new values, runs `rest`, and stores them only if that succeeds.
    fn apply(&mut self, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()>;

    /// The iterator that the call is to return, which goes on writing its `&mut` handles.
    fn generator(&self) -> Option<&Arc<Generator>> {
        None
    }
}

impl WriteBack for Arc<Generator> {
    fn lend<'s>(&'s self, _: &mut Vec<&'s [u8]>) {}

    fn has_plain(&self) -> bool {
        false
    }

    fn apply(&mut self, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        rest(from)
    }

    fn generator(&self) -> Option<&Arc<Generator>> {
        Some(self)
    }
}

impl WriteBack for () {
    #[inline]
    fn lend<'s>(&'s self, _: &mut Vec<&'s [u8]>) {}

    #[inline]
    fn has_plain(&self) -> bool {
        false
    }

    #[inline]
    fn apply(&mut self, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        rest(from)
    }
}

impl<A: WriteBack, B: WriteBack> WriteBack for (A, B) {
    #[inline]
    fn lend<'s>(&'s self, returning: &mut Vec<&'s [u8]>) {
        self.0.lend(returning);
        self.1.lend(returning);
    }

    #[inline]
    fn has_plain(&self) -> bool {
        self.0.has_plain() || self.1.has_plain()
    }

    #[inline]
    fn apply(&mut self, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        self.0.apply(from, &mut |from| self.1.apply(from, rest))
    }

    fn generator(&self) -> Option<&Arc<Generator>> {
        self.1.generator()
    }
}

/// The `&mut` arguments of a call that is kept, without their types.
pub(crate) struct Boxed<'out>(Option<Box<dyn WriteBack + Send + 'out>>);

impl<'out> Boxed<'out> {
    #[inline]
    pub(crate) fn new<W: WriteBack + Send + 'out>(write_back: W) -> Self {
        Self((size_of::<W>() > 0).then(|| Box::new(write_back) as _))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(crate) fn get(&mut self) -> &mut dyn WriteBack {
        match &mut self.0 {
            Some(boxed) => &mut **boxed,
            // A box of nothing allocates nothing.
            None => Box::leak(Box::new(())),
        }
    }
}

/// One `&mut` argument, or a mutable view.
pub struct Lent<P, C: ByMut>(pub(super) P, pub(super) C::Kept);

impl<P: DerefMut<Target = C::Target>, C: ByMut> WriteBack for Lent<P, C> {
    #[inline]
    fn lend<'s>(&'s self, returning: &mut Vec<&'s [u8]>) {
        returning.extend(C::returning(&self.0));
    }

    #[inline]
    fn has_plain(&self) -> bool {
        C::PLAIN
    }

    #[inline]
    fn apply(&mut self, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        C::write_back(&mut self.0, &self.1, from, rest)
    }
}
