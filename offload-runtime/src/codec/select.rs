//! Picks the encoding of a type, in the user's crate, where its traits are known.
//!
//! Generated code calls a method on a [`Probe`] of rank zero. Each rank dereferences to the next,
//! and method lookup takes the first rank whose bounds hold. The methods are inherent, and their
//! names unusual, so that no trait of the user's interferes.

use std::convert::Infallible;
use std::error::Error as StdError;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::arrays::{Aliased, InPlace, Lone, OnHeap, Vector};
use super::by_handle::ByHandle;
use super::by_serde::{As, AsSequence, BySerde};
use super::descriptors::{Borrowed, Descriptor, Passed};
use super::encoding::Choice;
use super::fallible::{AsText, Describe, Displayed, Either, IoError, ThroughPointer, WithCauses};
use super::number::Number;
use super::plain::{Direct, Verbatim};
use super::refused::{HookResult, NoEncoding, Pick};
use super::{Handle, MoveHandle, WriteHandle};
use crate::{Error, ErrorKind, Result};

/// Stands for the type `T`.
pub struct Probe<T: ?Sized, const RANK: u8>(PhantomData<fn() -> *const T>);

/// The probe of `T`.
#[inline]
pub const fn probe<T: ?Sized>() -> Probe<T, 0> {
    Probe(PhantomData)
}

/// The probe of a type that has no name.
#[inline]
pub const fn probe_of<T: ?Sized>(_: &T) -> Probe<T, 0> {
    probe()
}

impl<T: ?Sized> Default for Probe<T, 0> {
    #[inline]
    fn default() -> Self {
        probe()
    }
}

impl<T: ?Sized> Clone for Probe<T, 0> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Probe<T, 0> {}

macro_rules! ranks {
    ($($rank:literal)*) => {$(
        impl<T: ?Sized> Deref for Probe<T, $rank> {
            type Target = Probe<T, { $rank + 1 }>;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &Probe(PhantomData)
            }
        }
    )*};
}

ranks!(0 1 2 3 4 5 6 7 8);

macro_rules! routes {
    ($($rank:literal: [$($generics:tt)*] $target:ty => $encoding:ty, $($method:ident)*;)*) => {$(
        impl<$($generics)*> Probe<$target, $rank> {$(
            #[inline]
            pub fn $method(&self) -> Pick<$target, Choice<$encoding>> {
                Pick(PhantomData)
            }
        )*}
    )*};
}

routes! {
    0: [T: Number] T => Direct<T>, offload_value offload_ref offload_mut offload_result offload_error;

    1: [] str => Verbatim<str>, offload_ref;
    1: [] OsStr => Verbatim<OsStr>, offload_ref;
    1: [] Path => Verbatim<Path>, offload_ref;
    1: [] OsString => Verbatim<OsString>, offload_value offload_ref offload_mut offload_result;
    1: [] PathBuf => Verbatim<PathBuf>, offload_value offload_ref offload_mut offload_result;
    1: [T: Pod] [T] => InPlace<[T]>, offload_ref offload_mut;
    1: [T: Pod, const N: usize] [T; N] => InPlace<[T; N]>,
        offload_value offload_ref offload_mut offload_result;
    1: ['a, T: Pod] &'a [T] => Aliased<'a, T>, offload_value;
    1: ['a] BorrowedFd<'a> => Borrowed<'a>, offload_value;
    1: [] io::Error => IoError, offload_error;
    1: [] Error => AsText<Error, WithCauses>, offload_error;
    1: [] Box<Error> => AsText<Box<Error>, WithCauses>, offload_error;

    2: [V: Vector] V => OnHeap<V>, offload_value offload_ref offload_mut offload_result;

    3: [H: Handle] H => ByHandle<H>, offload_ref;
    3: [H: WriteHandle] H => ByHandle<H>, offload_mut offload_handle;
    3: [H: MoveHandle] H => ByHandle<H>, offload_value;

    4: ['de, T: Serialize + Deserialize<'de>] T => BySerde<As<T, T>>, offload_value offload_ref;
    4: [T: Serialize + DeserializeOwned] T => BySerde<As<T, T>>, offload_mut offload_result offload_error;

    5: ['de, T: Serialize + Deserialize<'de>] [T] => BySerde<As<[T], Vec<T>>>, offload_ref;
    5: [T: Serialize + DeserializeOwned] [T] => BySerde<As<[T], Vec<T>>>, offload_mut;
    5: ['de, T: Serialize + Deserialize<'de>, const N: usize] [T; N] => BySerde<AsSequence<T, N>>,
        offload_value offload_ref;
    5: [T: Serialize + DeserializeOwned, const N: usize] [T; N] => BySerde<AsSequence<T, N>>,
        offload_mut offload_result;
    5: [E: From<Error> + StdError] E => AsText<E, WithCauses>, offload_error;

    6: [T: Pod] T => InPlace<Lone<T>>, offload_value offload_ref offload_mut offload_result;
    6: [E: From<Error> + Display + Deref<Target: StdError>] E => AsText<E, ThroughPointer>,
        offload_error;

    7: [T: Serialize + ToOwned<Owned: DeserializeOwned> + ?Sized] T => BySerde<As<T, T::Owned>>,
        offload_ref;
    7: [E: From<Error> + Display] E => AsText<E, Displayed>, offload_error;

    8: [D: Descriptor] D => Passed<D>, offload_value offload_ref offload_mut offload_handle offload_result;
}

#[cfg(feature = "ndarray")]
mod ndarray_routes {
    use ndarray::{Array, ArrayRef, ArrayView, ArrayViewMut, Dimension};

    use super::*;
    use crate::codec::ndarray::{ArrayInPlace, ArrayOnHeap, ArrayViewed};

    routes! {
        1: [T: Pod, D: Dimension] Array<T, D> => ArrayOnHeap<T, D>, offload_value offload_ref offload_mut offload_result;
        1: [T: Pod, D: Dimension] ArrayRef<T, D> => ArrayInPlace<T, D>, offload_ref offload_mut;
        1: ['a, T: Pod, D: Dimension] ArrayView<'a, T, D> => ArrayViewed<'a, T, D>, offload_value offload_ref;
        1: ['a, T: Pod, D: Dimension] ArrayViewMut<'a, T, D> => ArrayInPlace<T, D>, offload_view;
    }
}

macro_rules! no_route {
    ($($method:ident)*) => {
        impl<T: ?Sized> Probe<T, 9> {$(
            pub fn $method(&self) -> Pick<T, NoEncoding> {
                Pick(PhantomData)
            }
        )*}
    };
}

no_route!(offload_value offload_ref offload_mut offload_handle offload_view offload_result offload_error);

// A path may hide a lifetime, as `Chars` does. In the parameter of a function pointer, such a lifetime
// makes the pointer's type generic over it, and so equal to no `fn(PhantomData<U>)`.

impl<U: ?Sized> Probe<*mut fn(PhantomData<U>), 0> {
    #[inline]
    pub fn offload_owned<T: ?Sized>(&self, _: Probe<T, 0>) -> Pick<T, Choice<Probe<T, 0>>> {
        Pick(PhantomData)
    }
}

impl<U: ?Sized> Probe<U, 1> {
    pub fn offload_owned<T: ?Sized>(&self, _: Probe<T, 0>) -> Pick<T, NoEncoding> {
        Pick(PhantomData)
    }
}

/// The encoding of `()`, the commonest result, which is quicker to name than to probe for.
pub const NOTHING: Choice<Direct<()>> = Choice::NEW;

// A result is split into its value and its error, each of which gets an encoding, and joined again.

impl<T, E> Probe<Result<T, E>, 0> {
    #[inline]
    pub fn offload_ok(&self) -> Probe<T, 0> {
        probe()
    }

    #[inline]
    pub fn offload_err(&self) -> Probe<E, 0> {
        probe()
    }

    #[inline]
    pub fn offload_join<A, B>(&self, _: Choice<A>, _: Choice<B>) -> Choice<Either<A, B>> {
        Choice::NEW
    }
}

impl<T> Probe<T, 1> {
    #[inline]
    pub fn offload_ok(&self) -> Probe<T, 0> {
        probe()
    }

    #[inline]
    pub fn offload_err(&self) -> Probe<(), 0> {
        probe()
    }

    #[inline]
    pub fn offload_join<A>(&self, value: Choice<A>, _: Choice<Direct<()>>) -> Choice<A> {
        value
    }
}

// What a stub makes of a failed call.

impl<T, E: From<Error>> Probe<Result<T, E>, 0> {
    #[inline]
    pub fn offload_return(&self, outcome: Result<Result<T, E>>) -> Result<T, E> {
        outcome.unwrap_or_else(|error| Err(unless_panic(error).into()))
    }
}

impl<T> Probe<T, 1> {
    #[inline]
    #[track_caller]
    pub fn offload_return(&self, outcome: Result<T>) -> T {
        match outcome {
            Ok(value) => value,
            Err(error) => panic!("{}", unless_panic(error)),
        }
    }
}

/// What the stub of a function that returns `!` makes of its call, which can only have failed.
#[track_caller]
pub fn diverge(outcome: Result<Infallible>) -> ! {
    match probe::<Infallible>().offload_return(outcome) {}
}

/// Resumes a panic of the callee, which has printed it already.
#[cold]
fn unless_panic(error: Error) -> Error {
    if error.kind() == ErrorKind::Panicked {
        resume_unwind(Box::new(error.panic_message().to_owned()));
    }
    error
}

// How the error of a hook becomes text.

macro_rules! descriptions {
    ($($rank:literal: [$($bounds:tt)*] $how:ty;)*) => {$(
        impl<E: $($bounds)*> Probe<Result<(), E>, $rank> {
            pub fn offload_hook(&self, outcome: Result<(), E>) -> Result<(), String> {
                outcome.map_err(|error| <$how>::describe(&error))
            }
        }
    )*};
}

descriptions! {
    0: [StdError] WithCauses;
    1: [Display + Deref<Target: StdError>] ThroughPointer;
    2: [Display] Displayed;
}

impl<T> Probe<T, 3> {
    pub fn offload_hook(&self, _: T) -> Result<(), String>
    where
        T: HookResult,
    {
        Ok(())
    }
}
