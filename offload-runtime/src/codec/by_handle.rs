//! The encoding of the types that implement [`Handle`].

use std::marker::PhantomData;

use offload_sink::function::Incoming;
use offload_sink::wire::object::Access;

use super::callee::Answer;
use super::encoding::{ByMut, ByRef, ByValue, Encoding, Parameter, Spent};
use super::response::Response;
use super::value::Rehearse;
use super::write_back::Rest;
use super::{Arguments, Handle, MoveHandle, WriteHandle};
use crate::Result;

/// Carries a handle that is a whole parameter.
pub struct ByHandle<H>(PhantomData<H>);

/// A handle that is lent to the running function. It goes back on every way out, a panic included.
pub struct Loan<'de, H: Handle>(Option<(H, H::Receipt)>, PhantomData<&'de [u8]>);

impl<'de, H: Handle> Loan<'de, H> {
    const HELD: &'static str = "a loan holds its handle until it ends";

    #[inline(always)]
    fn take(access: Access, from: &mut Incoming<'de>) -> Result<Self> {
        // SAFETY: the loan cannot outlive the request, and gives the handle back when it is dropped.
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

impl<H: Handle> Drop for Loan<'_, H> {
    #[inline]
    fn drop(&mut self) {
        // A loan that is still open belongs to a call that has failed already.
        let _ = self.end();
    }
}

impl<H> Encoding for ByHandle<H> {
    type Target = H;

    const NESTS: bool = false;
}

impl<H: Handle> Parameter<'_> for ByHandle<H> {}

impl<'de, H: Handle> ByRef<'de> for ByHandle<H> {
    type Held = Loan<'de, H>;

    #[inline(always)]
    fn send_ref(handle: &H, _: Rehearse, to: &mut Arguments<'_>) -> Result<()> {
        handle.attach(Access::Read, to)
    }

    #[inline(always)]
    fn receive_ref(from: &mut Incoming<'de>) -> Result<Loan<'de, H>> {
        Loan::take(Access::Read, from)
    }

    fn lend<'h>(loan: &'h Loan<'de, H>) -> &'h H {
        &loan.0.as_ref().expect(Loan::<H>::HELD).0
    }

    #[inline(always)]
    fn release(mut loan: Loan<'de, H>) -> Result<()> {
        loan.end()
    }
}

impl<'de, H: MoveHandle> ByValue<'de> for ByHandle<H> {
    type Room = ();

    fn send_value(handle: H, _: Rehearse, to: &mut Arguments<'_>) -> Spent<Self::Target> {
        handle.attach(Access::Move, to).map(|()| None)
    }

    fn receive_value(from: &mut Incoming<'de>, _: &mut ()) -> Result<H> {
        // SAFETY: a moved handle does not point into the request.
        unsafe { H::receive(Access::Move, from) }.map(|(handle, _)| handle)
    }
}

impl<H: WriteHandle> ByMut for ByHandle<H> {
    type HeldMut<'de> = Loan<'de, H>;

    const PLAIN: bool = false;

    #[inline(always)]
    fn send_mut(handle: &H, to: &mut Arguments<'_>) -> Result<()> {
        handle.attach(Access::Write, to)
    }

    #[inline(always)]
    fn receive_mut<'de>(from: &mut Incoming<'de>) -> Result<Loan<'de, H>> {
        Loan::take(Access::Write, from)
    }

    fn lend_mut<'h>(loan: &'h mut Loan<'_, H>) -> &'h mut H {
        &mut loan.0.as_mut().expect(Loan::<H>::HELD).0
    }

    #[inline(always)]
    fn send_back(mut loan: Loan<'_, H>, _: &mut Answer<'_>) -> Result<()> {
        loan.end()
    }

    fn write_back(_: &mut H, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        rest(from)
    }
}
