//! The compile errors for types that cannot cross.
//!
//! When [`select`](super::select) finds no encoding it picks [`NoEncoding`], and generated code passes
//! every pick through one of these functions. Their argument spans the user's type, so the error is
//! reported there. Their result is then unknown, so no other error follows.

use std::marker::PhantomData;

use super::encoding::Choice;

/// What was picked for `T`: a [`Choice`], or [`NoEncoding`].
pub struct Pick<T: ?Sized, C>(pub(super) PhantomData<fn(&T) -> C>);

/// What is picked for a type that cannot cross.
pub enum NoEncoding {}

impl<T: ?Sized> Pick<T, NoEncoding> {
    pub(crate) const REFUSED: Self = Self(PhantomData);
}

/// Lets a pick through only if it has an encoding.
macro_rules! accept {
    ($check:ident) => {
        #[diagnostic::do_not_recommend]
        impl<T: ?Sized, C> $check<T> for Choice<C> {
            type Accepted = C;
        }
    };
}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be passed to an offloaded function",
    label = "this type cannot cross to another process",
    note = "for a type of your own, derive `serde::Serialize` and `serde::Deserialize`; give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "for a type from another crate, turn on that crate's `serde` feature if it has one, or send what the value is made from",
    note = "a value that has no serde can stay in the sink, as a `Resident`; a `Buffer`, or a part of one, is passed as `&Buffer` or `&mut Buffer`",
    note = "a `File` or a socket must be a parameter of its own; for any other reader, writer or iterator, take `impl Read`, `impl Write` or `impl Iterator<Item = T>`, with no further bounds but `Send` and `Sync`"
)]
pub trait Argument<T: ?Sized> {
    type Accepted;
}

accept!(Argument);

/// Checks a `T` or a `&T` parameter.
#[inline]
pub fn argument<T: ?Sized, C: Argument<T>>(_: Pick<T, C>) -> Choice<C::Accepted> {
    Choice::NEW
}

#[diagnostic::on_unimplemented(
    message = "`&mut {T}` cannot be passed to an offloaded function",
    label = "this type cannot cross to another process and be written back",
    note = "for a type of your own, derive `serde::Serialize` and `serde::Deserialize`; give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "for a type from another crate, turn on that crate's `serde` feature if it has one, or send what the value is made from",
    note = "a value that has no serde can stay in the sink, as a `Resident`"
)]
pub trait MutableArgument<T: ?Sized> {
    type Accepted;
}

accept!(MutableArgument);

/// Checks a `&mut T` parameter.
#[inline]
pub fn mutable_argument<T: ?Sized, C: MutableArgument<T>>(_: Pick<T, C>) -> Choice<C::Accepted> {
    Choice::NEW
}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be passed to an offloaded function",
    label = "this view cannot cross to another process",
    note = "views need the feature `ndarray` of `offload-runtime`, and ndarray 0.17",
    note = "a parameter may be an `ArrayView`, an `ArrayViewMut`, an `&ArrayRef` or a `&mut ArrayRef`; for several, take `Option<&ArrayRef>` or `&[&ArrayRef]`",
    note = "the elements of a view must be `offload::Pod`; pass others in an `Array`, with ndarray's feature `serde`"
)]
pub trait ViewArgument<T: ?Sized> {
    type Accepted;
}

accept!(ViewArgument);

/// Checks a parameter that is named like a view of ndarray's.
#[inline]
pub fn view_argument<T: ?Sized, C: ViewArgument<T>>(_: Pick<T, C>) -> Choice<C::Accepted> {
    Choice::NEW
}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be returned from an offloaded function",
    label = "this type cannot cross to another process",
    note = "for a type of your own, derive `serde::Serialize` and `serde::Deserialize`; give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "for a type from another crate, turn on that crate's `serde` feature if it has one, or send what the value is made from",
    note = "a value that has no serde can stay in the sink, as a `Resident`; a `Buffer` is filled through a `&mut` parameter"
)]
pub trait ReturnValue<T: ?Sized> {
    type Accepted;
}

accept!(ReturnValue);

/// Checks a result, or the `T` of a `Result<T, E>`.
#[inline]
pub fn return_value<T: ?Sized, C: ReturnValue<T>>(_: Pick<T, C>) -> Choice<C::Accepted> {
    Choice::NEW
}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be the item of an iterator that crosses to another process",
    label = "this type cannot cross",
    note = "for a type of your own, derive `serde::Serialize` and `serde::Deserialize`; give a type parameter the bounds `Serialize + DeserializeOwned`",
    note = "for a type from another crate, turn on that crate's `serde` feature if it has one, or `map` each item to what it is made from"
)]
pub trait Item<T: ?Sized> {
    type Accepted;
}

accept!(Item);

/// Checks an item, or the `T` of one that is a `Result<T, E>`.
#[inline]
pub fn item<T: ?Sized, C: Item<T>>(_: Pick<T, C>) -> Choice<C::Accepted> {
    Choice::NEW
}

#[diagnostic::on_unimplemented(
    message = "a function that returns an iterator cannot take `&mut {T}`",
    label = "this could not be written back while the iterator runs",
    note = "take it by value or by `&`; to change something, keep it in a `Resident` or a `Buffer`, and take `&mut` of that"
)]
pub trait HandleArgument<T: ?Sized> {
    type Accepted;
}

accept!(HandleArgument);

/// Checks a `&mut T` parameter of a function that returns an iterator.
#[inline]
pub fn handle_argument<T: ?Sized, C: HandleArgument<T>>(_: Pick<T, C>) -> Choice<C::Accepted> {
    Choice::NEW
}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be the error of an offloaded function",
    label = "this error cannot cross to another process",
    note = "for a type of your own, derive `serde::Serialize` and `serde::Deserialize`, or implement `Display` and `From<offload::Error>` so that it crosses as text",
    note = "for a type from another crate, return `Box<dyn std::error::Error + Send + Sync>`, to which `?` converts it"
)]
pub trait ReturnedError<T: ?Sized> {
    type Accepted;
}

accept!(ReturnedError);

/// Checks the `E` of a `Result<T, E>`.
#[inline]
pub fn returned_error<T: ?Sized, C: ReturnedError<T>>(_: Pick<T, C>) -> Choice<C::Accepted> {
    Choice::NEW
}

#[diagnostic::on_unimplemented(
    message = "`{T}` has a lifetime, so it cannot come back from an offloaded function",
    label = "a result, and the value behind a `&mut`, must own its data",
    note = "use an owned type, such as `String` for `&str` or `Vec<T>` for `&[T]`; if this one never borrows, write `'static` for its lifetime"
)]
pub trait Owned<T: ?Sized> {
    type Accepted;
}

accept!(Owned);

/// Checks that a type which comes back hides no lifetime, and gives its probe.
#[inline]
pub fn owned<T: ?Sized, C: Owned<T, Accepted: Default>>(_: Pick<T, C>) -> C::Accepted {
    Default::default()
}

#[diagnostic::on_unimplemented(
    message = "a hook cannot return `{Self}`",
    label = "nothing would receive this",
    note = "return `()`, or `Result<(), E>` where `E` implements `Display`"
)]
pub trait HookResult {}

#[diagnostic::do_not_recommend]
impl HookResult for () {}
