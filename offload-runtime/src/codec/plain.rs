//! The encodings whose values lie wholly in misc data: numbers, text, paths and serde types.

use std::borrow::{Borrow, BorrowMut};
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use offload_sink::function::Incoming;
use serde::{Deserialize, Serialize};

use super::callee::Answer;
use super::encoding::{ByMut, ByRef, ByValue, Encoding, Parameter, Returned, Spent};
use super::number::{Number, put_bytes, take_bytes, take_str};
use super::response::Response;
use super::value::{self, Fault, Rehearsal, Rehearse};
use super::write_back::Rest;
use super::{Arguments, malformed};
use crate::Result;

/// A way to lie in misc data. It gives an encoding every role that its `Decoded` type allows.
pub trait Plain<'de>: Encoding {
    type Decoded: Borrow<Self::Target>;

    fn encode(value: &Self::Target, rehearse: Rehearse, out: &mut Vec<u8>) -> Result<()>;

    fn decode(input: &mut &'de [u8]) -> Result<Self::Decoded>;

    fn read(_rehearsal: &mut Rehearsal<'de>) -> Result<(), Fault> {
        Ok(())
    }
}

impl<'de, P: Plain<'de>> Parameter<'de> for P {
    fn rehearse(rehearsal: &mut Rehearsal<'de>) -> Result<(), Fault> {
        P::read(rehearsal)
    }
}

impl<'de, P: Plain<'de>> ByRef<'de> for P {
    type Held = P::Decoded;

    #[inline]
    fn send_ref(value: &P::Target, rehearse: Rehearse, to: &mut Arguments<'_>) -> Result<()> {
        P::encode(value, rehearse, &mut to.message.misc)
    }

    #[inline]
    fn receive_ref(from: &mut Incoming<'de>) -> Result<P::Decoded> {
        P::decode(&mut from.misc)
    }

    #[inline]
    fn lend(held: &P::Decoded) -> &P::Target {
        held.borrow()
    }
}

impl<'de, T, P: Plain<'de, Target = T, Decoded = T>> ByValue<'de> for P {
    type Room = ();

    #[inline]
    fn send_value(value: T, rehearse: Rehearse, to: &mut Arguments<'_>) -> Spent<T> {
        P::encode(&value, rehearse, &mut to.message.misc).map(|()| Some(value))
    }

    #[inline]
    fn receive_value(from: &mut Incoming<'de>, _: &mut ()) -> Result<T> {
        P::decode(&mut from.misc)
    }
}

impl<D: Replaces<P::Target>, P: for<'de> Plain<'de, Decoded = D>> ByMut for P {
    type HeldMut<'de> = D;

    #[inline]
    fn send_mut(value: &P::Target, to: &mut Arguments<'_>) -> Result<()> {
        P::encode(value, |rehearsal| P::read(rehearsal), &mut to.message.misc)
    }

    #[inline]
    fn receive_mut(from: &mut Incoming<'_>) -> Result<D> {
        P::decode(&mut from.misc)
    }

    #[inline]
    fn lend_mut(held: &mut D) -> &mut P::Target {
        held.borrow_mut()
    }

    #[inline]
    fn send_back(held: D, to: &mut Answer<'_>) -> Result<()> {
        P::encode(held.borrow(), |rehearsal| P::read(rehearsal), &mut to.message.misc)
            .map_err(|error| error.context("cannot send a `&mut` argument back"))
    }

    #[inline]
    fn write_back(target: &mut P::Target, from: &mut Response<'_>, rest: Rest<'_>) -> Result<()> {
        let value = P::decode(&mut from.misc)?;
        if !value.fits(target) {
            return Err(malformed());
        }
        rest(from).map(|()| value.replace(target))
    }
}

impl<T, P: Encoding<Target = T> + for<'de> Plain<'de, Decoded = T>> Returned for P {
    #[inline]
    fn send(value: T, to: &mut Answer<'_>) -> Result<()> {
        P::encode(&value, |rehearsal| P::read(rehearsal), &mut to.message.misc)
    }

    #[inline]
    fn receive(from: &mut Response<'_>) -> Result<T> {
        P::decode(&mut from.misc)
    }
}

/// A decoded value that can be written over a `T`.
pub trait Replaces<T: ?Sized>: BorrowMut<T> {
    fn fits(&self, target: &T) -> bool;

    fn replace(self, target: &mut T);
}

impl<T> Replaces<T> for T {
    fn fits(&self, _: &T) -> bool {
        true
    }

    fn replace(self, target: &mut T) {
        *target = self;
    }
}

impl<T> Replaces<[T]> for Vec<T> {
    fn fits(&self, target: &[T]) -> bool {
        self.len() == target.len()
    }

    fn replace(mut self, target: &mut [T]) {
        target.swap_with_slice(&mut self);
    }
}

/// Carries a [`Number`].
pub struct Direct<T>(PhantomData<T>);

impl<T> Encoding for Direct<T> {
    type Target = T;

    const NESTS: bool = false;
}

impl<T: Number> Plain<'_> for Direct<T> {
    type Decoded = T;

    #[inline]
    fn encode(value: &T, _: Rehearse, out: &mut Vec<u8>) -> Result<()> {
        value.put(out);
        Ok(())
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Result<T> {
        T::take(input)
    }
}

/// Carries a `T` through serde, and decodes it as a `D`.
pub struct Serde<T: ?Sized, D>(PhantomData<T>, PhantomData<D>);

impl<T: ?Sized, D> Encoding for Serde<T, D> {
    type Target = T;
}

impl<'de, T: Serialize + ?Sized, D: Deserialize<'de> + Borrow<T>> Plain<'de> for Serde<T, D> {
    type Decoded = D;

    #[inline]
    fn encode(value: &T, rehearse: Rehearse, out: &mut Vec<u8>) -> Result<()> {
        value::encode(value, rehearse, out)
    }

    #[inline]
    fn decode(input: &mut &'de [u8]) -> Result<D> {
        value::decode_as::<T, D>(input)
    }

    fn read(rehearsal: &mut Rehearsal<'de>) -> Result<(), Fault> {
        rehearsal.read::<D>()
    }
}

/// Carries an array as a sequence, because serde knows arrays only up to 32 elements.
pub struct SerdeArray<T, const N: usize>(PhantomData<T>);

impl<T, const N: usize> Encoding for SerdeArray<T, N> {
    type Target = [T; N];
}

impl<'de, T: Serialize + Deserialize<'de>, const N: usize> Plain<'de> for SerdeArray<T, N> {
    type Decoded = [T; N];

    fn encode(value: &[T; N], rehearse: Rehearse, out: &mut Vec<u8>) -> Result<()> {
        value::encode(value.as_slice(), rehearse, out)
    }

    fn decode(input: &mut &'de [u8]) -> Result<[T; N]> {
        value::decode_as::<[T], Vec<T>>(input)?.try_into().map_err(|_| malformed())
    }

    fn read(rehearsal: &mut Rehearsal<'de>) -> Result<(), Fault> {
        rehearsal.read::<Vec<T>>()
    }
}

/// Carries text or a path as its bytes. Serde would refuse a path that is not UTF-8.
pub struct Verbatim<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Encoding for Verbatim<T> {
    type Target = T;
}

macro_rules! verbatim {
    ($($target:ty => $decoded:ty, $decode:expr;)*) => {$(
        impl<'de> Plain<'de> for Verbatim<$target> {
            type Decoded = $decoded;

            #[inline]
            fn encode(value: &$target, _: Rehearse, out: &mut Vec<u8>) -> Result<()> {
                let bytes = OsStr::new(value).as_bytes();
                super::raw::reserve(out, bytes.len())?;
                put_bytes(bytes, out);
                Ok(())
            }

            #[inline]
            fn decode(input: &mut &'de [u8]) -> Result<$decoded> {
                $decode(input)
            }
        }
    )*};
}

verbatim! {
    str => &'de str, take_str;
    OsStr => &'de OsStr, take_os_str;
    Path => &'de Path, |input| take_os_str(input).map(Path::new);
    OsString => OsString, |input| take_os_str(input).map(OsString::from);
    PathBuf => PathBuf, |input| take_os_str(input).map(PathBuf::from);
}

fn take_os_str<'de>(input: &mut &'de [u8]) -> Result<&'de OsStr> {
    take_bytes(input).map(OsStr::from_bytes)
}
