//! The compile errors for types that cannot cross.
//!
//! When [`select`](super::select) finds no carrier it picks [`NoCarrier`], and generated code passes
//! every pick through one of these functions. Their argument spans the user's type, so the error is
//! reported there. Their result is then unknown, so no other error follows.

use std::marker::PhantomData;

use super::carrier::Route;

/// What was picked for `T`: a [`Route`], or [`NoCarrier`].
pub struct Pick<T: ?Sized, C>(pub(super) PhantomData<fn(&T) -> C>);

/// What is picked for a type that cannot cross.
pub enum NoCarrier {}

/// Lets a pick through only if it has a carrier.
macro_rules! accept {
    ($check:ident) => {
        #[diagnostic::do_not_recommend]
        impl<T: ?Sized, C> $check<T> for Route<C> {
            type Accepted = C;
        }
    };
}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be passed to an offloaded function",
    label = "this type cannot cross to another process",
    note = "derive `serde::Serialize` and `serde::Deserialize`, or give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "a value that has no serde can stay in the sink, as a `Resident`; a `Buffer` or a `Shared` is passed by reference"
)]
pub trait Argument<T: ?Sized> {
    type Accepted;
}

accept!(Argument);

/// Checks a `T` or a `&T` parameter.
#[inline]
pub fn argument<T: ?Sized, C: Argument<T>>(_: Pick<T, C>) -> Route<C::Accepted> {
    Route::NEW
}

#[diagnostic::on_unimplemented(
    message = "`&mut {T}` cannot be passed to an offloaded function",
    label = "this type cannot cross to another process and be written back",
    note = "derive `serde::Serialize` and `serde::Deserialize`, or give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "a value that has no serde can stay in the sink, as a `Resident`; a `Shared` is read-only"
)]
pub trait MutableArgument<T: ?Sized> {
    type Accepted;
}

accept!(MutableArgument);

/// Checks a `&mut T` parameter.
#[inline]
pub fn mutable_argument<T: ?Sized, C: MutableArgument<T>>(_: Pick<T, C>) -> Route<C::Accepted> {
    Route::NEW
}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be returned from an offloaded function",
    label = "this type cannot cross to another process",
    note = "derive `serde::Serialize` and `serde::Deserialize`, or give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "a value that has no serde can stay in the sink, as a `Resident`; a `Buffer` is filled through a `&mut` parameter"
)]
pub trait ReturnValue<T: ?Sized> {
    type Accepted;
}

accept!(ReturnValue);

/// Checks a result, or the `T` of a `Result<T, E>`.
#[inline]
pub fn return_value<T: ?Sized, C: ReturnValue<T>>(_: Pick<T, C>) -> Route<C::Accepted> {
    Route::NEW
}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be the error of an offloaded function",
    label = "this error cannot cross to another process",
    note = "derive `serde::Serialize` and `serde::Deserialize`, or implement `Display` and `From<offload::Error>` so that it crosses as text"
)]
pub trait ReturnedError<T: ?Sized> {
    type Accepted;
}

accept!(ReturnedError);

/// Checks the `E` of a `Result<T, E>`.
#[inline]
pub fn returned_error<T: ?Sized, C: ReturnedError<T>>(_: Pick<T, C>) -> Route<C::Accepted> {
    Route::NEW
}

#[diagnostic::on_unimplemented(
    message = "a hook cannot return `{Self}`",
    label = "nothing would receive this",
    note = "return `()`, or `Result<(), E>` where `E` implements `Display`"
)]
pub trait HookResult {}

#[diagnostic::do_not_recommend]
impl HookResult for () {}
