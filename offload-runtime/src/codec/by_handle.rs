//! The encoding of the types that implement [`Handle`].

use std::marker::PhantomData;

use offload_sink::wire::object::Access;

use super::encoding::{ByMut, ByRef, ByValue, Encoding, Parameter, Spent};
use super::request::{Answer, Request};
use super::response::{Response, Rest};
use super::value::Rehearse;
use super::{Arguments, Handle, MoveHandle, WriteHandle};
use crate::Result;

/// Carries a handle that is a whole parameter.
pub struct ByHandle<H>(PhantomData<H>);

/// A handle that is lent to the running function. It goes back on every way out, a panic included.
pub struct Held<'de, H: Handle>(Option<(H, H::Receipt)>, PhantomData<&'de [u8]>);

impl<'de, H: Handle> Held<'de, H> {
    const HELD: &'static str = "it holds its handle until it ends";

    #[inline(always)]
    fn take(access: Access, from: &mut Request<'de>) -> Result<Self> {
        // SAFETY: this cannot outlive the request, and gives the handle back when it is dropped.
        // `ByRef` lends it shared, and only `ByMut`, whose access is `Write`, lends it exclusively.
        let received = unsafe { H::receive(access, from) }?;
        Ok(Self(Some(received), PhantomData))
    }

    #[inline(always)]
    fn end(&mut self) -> Result<()> {
        let Some((handle, receipt)) = self.0.take() else { return Ok(()) };
        handle.give_back(receipt)
    }
}

impl<H: Handle> Drop for Held<'_, H> {
    #[inline]
    fn drop(&mut self) {
        // A handle that is still held belongs to a call that has failed already.
        let _ = self.end();
    }
}

impl<H> Encoding for ByHandle<H> {
    type Target = H;
}

impl<H: Handle> Parameter<'_> for ByHandle<H> {}

impl<'de, H: Handle> ByRef<'de> for ByHandle<H> {
    type Held = Held<'de, H>;

    #[inline(always)]
    fn send_ref(handle: &H, _: Rehearse, to: &mut Arguments<'_>) -> Result<()> {
        handle.attach(Access::Read, to)
    }

    #[inline(always)]
    fn receive_ref(from: &mut Request<'de>) -> Result<Held<'de, H>> {
        Held::take(Access::Read, from)
    }

    fn lend<'h>(held: &'h Held<'de, H>) -> &'h H {
        &held.0.as_ref().expect(Held::<H>::HELD).0
    }

    #[inline(always)]
    fn release(mut held: Held<'de, H>) -> Result<()> {
        held.end()
    }
}

impl<'de, H: MoveHandle> ByValue<'de> for ByHandle<H> {
    fn send_value(handle: H, _: Rehearse, to: &mut Arguments<'_>) -> Spent<Self::Target> {
        handle.attach(Access::Move, to).map(|()| None)
    }

    fn receive_value(from: &mut Request<'de>) -> Result<H> {
        // SAFETY: a moved handle does not point into the request.
        unsafe { H::receive(Access::Move, from) }.map(|(handle, _)| handle)
    }
}

impl<H: WriteHandle> ByMut for ByHandle<H> {
    type Kept = ();
    type HeldMut<'de> = Held<'de, H>;

    const PLAIN: bool = false;

    #[inline(always)]
    fn send_mut(handle: &mut H, to: &mut Arguments<'_>) -> Result<()> {
        handle.attach_mut(to)
    }

    #[inline(always)]
    fn receive_mut<'de>(from: &mut Request<'de>) -> Result<Held<'de, H>> {
        Held::take(Access::Write, from)
    }

    fn lend_mut<'h>(held: &'h mut Held<'_, H>) -> &'h mut H {
        &mut held.0.as_mut().expect(Held::<H>::HELD).0
    }

    #[inline(always)]
    fn send_back(mut held: Held<'_, H>, _: &mut Answer<'_>) -> Result<()> {
        held.end()
    }

    fn write_back(_: &mut H, (): &(), from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        rest(from)
    }
}
