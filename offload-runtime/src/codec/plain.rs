//! The encodings whose values lie wholly in misc data: numbers, text and paths.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Arguments;
use super::encoding::{ByMut, ByRef, ByValue, Encoding, Parameter, Replaces, Returned, Spent};
use super::number::{Number, put_bytes, take_bytes, take_str};
use super::request::{Answer, Request};
use super::response::{Response, Rest};
use super::value::Rehearse;
use crate::Result;

/// A way to lie in misc data. It gives an encoding every role that its `Decoded` type allows.
pub trait Plain<'de>: Encoding {
    type Decoded: Borrow<Self::Target>;

    fn encode(value: &Self::Target, out: &mut Vec<u8>) -> Result<()>;

    fn decode(input: &mut &'de [u8]) -> Result<Self::Decoded>;
}

impl<'de, P: Plain<'de>> Parameter<'de> for P {}

impl<'de, P: Plain<'de>> ByRef<'de> for P {
    type Held = P::Decoded;

    #[inline]
    fn send_ref(value: &P::Target, _: Rehearse, to: &mut Arguments<'_>) -> Result<()> {
        P::encode(value, &mut to.message.misc)
    }

    #[inline]
    fn receive_ref(from: &mut Request<'de>) -> Result<P::Decoded> {
        P::decode(&mut from.misc)
    }

    #[inline]
    fn lend(held: &P::Decoded) -> &P::Target {
        held.borrow()
    }
}

impl<'de, T, P: Plain<'de, Target = T, Decoded = T>> ByValue<'de> for P {
    #[inline]
    fn send_value(value: T, _: Rehearse, to: &mut Arguments<'_>) -> Spent<T> {
        P::encode(&value, &mut to.message.misc).map(|()| Some(value))
    }

    #[inline]
    fn receive_value(from: &mut Request<'de>) -> Result<T> {
        P::decode(&mut from.misc)
    }
}

impl<D: Replaces<P::Target>, P: for<'de> Plain<'de, Decoded = D>> ByMut for P {
    type Kept = ();
    type HeldMut<'de> = D;

    #[inline]
    fn send_mut(value: &mut P::Target, to: &mut Arguments<'_>) -> Result<()> {
        P::encode(value, &mut to.message.misc)
    }

    #[inline]
    fn receive_mut(from: &mut Request<'_>) -> Result<D> {
        P::decode(&mut from.misc)
    }

    #[inline]
    fn lend_mut(held: &mut D) -> &mut P::Target {
        held.borrow_mut()
    }

    #[inline]
    fn send_back(held: D, to: &mut Answer<'_>) -> Result<()> {
        P::encode(held.borrow(), &mut to.message.misc)
    }

    #[inline]
    fn write_back(
        target: &mut P::Target,
        (): &(),
        from: &mut Response<'_>,
        rest: Rest<'_>,
    ) -> Result<()> {
        P::decode(&mut from.misc)?.write_over(target, from, rest)
    }
}

impl<T, P: Encoding<Target = T> + for<'de> Plain<'de, Decoded = T>> Returned for P {
    #[inline]
    fn send(value: T, to: &mut Answer<'_>) -> Result<()> {
        P::encode(&value, &mut to.message.misc)
    }

    #[inline]
    fn receive(from: &mut Response<'_>) -> Result<T> {
        P::decode(&mut from.misc)
    }
}

/// Carries a [`Number`].
pub struct Direct<T>(PhantomData<T>);

impl<T> Encoding for Direct<T> {
    type Target = T;
}

impl<T: Number> Plain<'_> for Direct<T> {
    type Decoded = T;

    #[inline]
    fn encode(value: &T, out: &mut Vec<u8>) -> Result<()> {
        value.put(out);
        Ok(())
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Result<T> {
        T::take(input)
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
            fn encode(value: &$target, out: &mut Vec<u8>) -> Result<()> {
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
