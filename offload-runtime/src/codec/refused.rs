//! The compile errors for types that cannot cross.
//!
//! Once [`select`](super::select) has no carrier left, it asks for one of these traits, which the
//! type lacks. It answers with [`Refused`], so that no other error follows.

use std::convert::Infallible;
use std::marker::PhantomData;

use offload_sink::function::Incoming;

use super::Arguments;
use super::callee::Answer;
use super::carrier::{ByMut, ByRef, ByValue, Carrier, Parameter, Returned};
use super::response::Response;
use super::value::Rehearse;
use super::write_back::Rest;
use crate::Result;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to an offloaded function",
    label = "this type cannot cross to another process",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it; give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "take a `Buffer` or a `Shared` by reference; keep a value that has no serde in the sink, as a `Resident`"
)]
pub trait Argument {}

#[diagnostic::on_unimplemented(
    message = "`&mut {Self}` cannot be passed to an offloaded function",
    label = "this type cannot cross to another process and be written back",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it, and let it own its data; give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "keep a value that has no serde in the sink, and take `&mut Resident<_>`"
)]
pub trait MutableArgument {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be returned from an offloaded function",
    label = "this type cannot cross to another process",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it, and let it own its data; give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "return a `Resident` to leave a value in the sink; fill a `&mut Buffer` instead of returning one"
)]
pub trait ReturnValue {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the error of an offloaded function",
    label = "this error cannot cross to another process",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it, or implement `Display` and `From<offload::Error>` so that it crosses as text"
)]
pub trait ReturnedError {}

#[diagnostic::on_unimplemented(
    message = "a hook cannot return `{Self}`",
    label = "nothing would receive this",
    note = "return `()`, or `Result<(), E>` where `E` implements `Display`"
)]
pub trait HookResult {}

impl HookResult for () {}

/// The carrier of a program that does not compile.
pub struct Refused<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Carrier for Refused<T> {
    type Target = T;
}

impl<T: ?Sized> Parameter<'_> for Refused<T> {}

impl<'de, T: ?Sized> ByRef<'de> for Refused<T> {
    type Held = Infallible;

    fn send_ref(_: &T, _: Rehearse, _: &mut Arguments<'_>) -> Result<()> {
        unreachable!()
    }

    fn receive_ref(_: &mut Incoming<'de>) -> Result<Infallible> {
        unreachable!()
    }

    fn lend(held: &Infallible) -> &T {
        match *held {}
    }
}

impl<'de, T> ByValue<'de> for Refused<T> {
    type Room = ();

    fn send_value(_: T, _: Rehearse, _: &mut Arguments<'_>) -> Result<()> {
        unreachable!()
    }

    fn receive_value(_: &mut Incoming<'de>, _: &mut ()) -> Result<T> {
        unreachable!()
    }
}

impl<T: ?Sized> ByMut for Refused<T> {
    type HeldMut<'de> = Infallible;

    fn send_mut(_: &T, _: &mut Arguments<'_>) -> Result<()> {
        unreachable!()
    }

    fn receive_mut(_: &mut Incoming<'_>) -> Result<Infallible> {
        unreachable!()
    }

    fn lend_mut(held: &mut Infallible) -> &mut T {
        match *held {}
    }

    fn send_back(held: Infallible, _: &mut Answer<'_>) -> Result<()> {
        match held {}
    }

    fn write_back(_: &mut T, _: &mut Response<'_>, _: Rest<'_>) -> Result<()> {
        unreachable!()
    }
}

impl<T> Returned for Refused<T> {
    fn send(_: T, _: &mut Answer<'_>) -> Result<()> {
        unreachable!()
    }

    fn receive(_: &mut Response<'_>) -> Result<T> {
        unreachable!()
    }
}
