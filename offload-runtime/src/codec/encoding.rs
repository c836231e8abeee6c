//! Encodings: the ways in which a type can cross. [`select`](super::select) picks one for each type.
//!
//! An encoding is a type that has no values. `'de` is the life of the request, from which a
//! parameter may borrow.

use std::borrow::BorrowMut;
use std::marker::PhantomData;
use std::ops::DerefMut;

use offload_sink::wire::message::Failure;

use super::request::{Answer, Request};
use super::response::{Response, Rest};
use super::value::{Fault, Rehearsal, Rehearse};
use super::{Arguments, malformed};
use crate::Result;

/// An argument that has been encoded, unless that used it up. It may be dropped while the sink works.
pub type Spent<T> = Result<Option<T>>;

/// A way to cross.
pub trait Encoding {
    /// The type that crosses.
    type Target: ?Sized;
}

/// Carries a parameter that may borrow from the request.
pub trait Parameter<'de>: Encoding {
    /// Reads the serde type that the callee decodes, if there is one.
    fn rehearse(_rehearsal: &mut Rehearsal<'de>) -> Result<(), Fault> {
        Ok(())
    }
}

/// Carries a `&Target` parameter.
pub trait ByRef<'de>: Parameter<'de> {
    /// What the callee keeps while the function runs.
    type Held;

    fn send_ref<'a>(
        value: &'a Self::Target,
        rehearse: Rehearse,
        to: &mut Arguments<'a>,
    ) -> Result<()>;

    fn receive_ref(from: &mut Request<'de>) -> Result<Self::Held>;

    fn lend(held: &Self::Held) -> &Self::Target;

    #[inline]
    fn release(_held: Self::Held) -> Result<()> {
        Ok(())
    }
}

/// Carries a `Target` parameter.
pub trait ByValue<'de>: Parameter<'de, Target: Sized> {
    fn send_value(
        value: Self::Target,
        rehearse: Rehearse,
        to: &mut Arguments<'_>,
    ) -> Spent<Self::Target>;

    fn receive_value(from: &mut Request<'de>) -> Result<Self::Target>;
}

/// Carries a `&mut Target` parameter there and back.
pub trait ByMut: Encoding {
    /// What the caller keeps until it writes back.
    type Kept: Default + Send + Sync;

    /// What the callee keeps while the function runs.
    type HeldMut<'de>;

    /// False for a handle, which needs no writing back.
    const PLAIN: bool = true;

    fn send_mut(value: &mut Self::Target, to: &mut Arguments<'_>) -> Result<Self::Kept>;

    /// The bytes of `value`, if they travel as a returning part.
    #[inline]
    fn returning(_value: &Self::Target) -> Option<&[u8]> {
        None
    }

    fn receive_mut<'de>(from: &mut Request<'de>) -> Result<Self::HeldMut<'de>>;

    fn lend_mut<'h>(held: &'h mut Self::HeldMut<'_>) -> &'h mut Self::Target;

    fn send_back(held: Self::HeldMut<'_>, to: &mut Answer<'_>) -> Result<()>;

    /// Decodes the new value, runs `rest`, and changes `target` only if both succeed.
    fn write_back(
        target: &mut Self::Target,
        kept: &Self::Kept,
        from: &mut Response<'_>,
        rest: Rest<'_>,
    ) -> Result<()>;
}

/// Carries a parameter that is a mutable view of a `Target`.
pub trait ByView: ByMut {
    type View<'h>;
    type Watched<'h>: DerefMut<Target = Self::View<'h>>;

    fn view<'h>(held: &'h mut Self::HeldMut<'_>) -> Self::View<'h>;

    /// For a `&mut View`, which the function could narrow or replace.
    fn watch<'h>(held: &'h mut Self::HeldMut<'_>) -> Self::Watched<'h>;
}

/// A decoded value that can be written over a `T`.
pub trait Replaces<T: ?Sized>: BorrowMut<T> {
    /// Runs `rest`, and changes `target` only if that succeeds and this fits.
    fn write_over(self, target: &mut T, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()>;
}

impl<T> Replaces<T> for T {
    #[inline]
    fn write_over(self, target: &mut T, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        rest(from).map(|()| *target = self)
    }
}

impl<T> Replaces<[T]> for Vec<T> {
    fn write_over(
        mut self,
        target: &mut [T],
        from: &mut Response<'_>,
        rest: Rest<'_>,
    ) -> Result<()> {
        if self.len() != target.len() {
            return Err(malformed());
        }
        rest(from).map(|()| target.swap_with_slice(&mut self))
    }
}

/// Carries a result.
pub trait Returned: Encoding<Target: Sized> {
    /// Whether it may be an open file.
    const HAS_DESCRIPTOR: bool = false;

    fn send(value: Self::Target, to: &mut Answer<'_>) -> Result<()>;

    fn receive(from: &mut Response<'_>) -> Result<Self::Target>;

    /// An equal value that borrows nothing from the request. Only a serde type can hide such a borrow from
    /// its encoding.
    #[inline]
    fn into_owned(value: Self::Target) -> Result<Self::Target> {
        Ok(value)
    }
}

/// Stands for the encoding `C` in generated code, which cannot name it.
pub struct Choice<C>(PhantomData<fn() -> C>);

impl<C> Clone for Choice<C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Choice<C> {}

impl<C> Choice<C> {
    pub(crate) const NEW: Self = Self(PhantomData);

    /// The argument for a `&T`.
    #[inline]
    pub fn lend<'de>(self, held: &C::Held) -> &C::Target
    where
        C: ByRef<'de>,
    {
        C::lend(held)
    }

    /// The references for an `Option`, a `Vec` or a slice.
    pub fn lend_each<'de>(self, held: &[C::Held]) -> Vec<&C::Target>
    where
        C: ByRef<'de>,
    {
        held.iter().map(C::lend).collect()
    }

    /// The references for an array.
    pub fn lend_array<'de, const N: usize>(
        self,
        held: &[C::Held],
    ) -> Result<[&C::Target; N], Failure>
    where
        C: ByRef<'de>,
    {
        self.lend_each(held).try_into().map_err(|_| malformed().into_failure())
    }

    /// The argument for a `&mut T`.
    #[inline]
    pub fn lend_mut<'h>(self, held: &'h mut C::HeldMut<'_>) -> &'h mut C::Target
    where
        C: ByMut,
    {
        C::lend_mut(held)
    }

    /// The argument for a view.
    pub fn lend_view<'h>(self, held: &'h mut C::HeldMut<'_>) -> C::View<'h>
    where
        C: ByView,
    {
        C::view(held)
    }

    /// What the argument for a `&mut` view points at.
    pub fn watch_view<'h>(self, held: &'h mut C::HeldMut<'_>) -> C::Watched<'h>
    where
        C: ByView,
    {
        C::watch(held)
    }

    /// The body of a [`Rehearse`], for a type that may borrow from the request.
    pub fn rehearse<'de>(self, rehearsal: &mut Rehearsal<'de>) -> Result<(), Fault>
    where
        C: Parameter<'de>,
    {
        C::rehearse(rehearsal)
    }

    /// With its [`Rehearse`], for a type that borrows nothing.
    #[inline]
    pub fn owned(self) -> (Self, Rehearse)
    where
        C: for<'de> Parameter<'de>,
    {
        (self, |rehearsal| C::rehearse(rehearsal))
    }
}
