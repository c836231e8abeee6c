//! The encodings of a returned `Result`, and of errors that have no serde.

use std::error::Error as StdError;
use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Deref;
use std::{io, iter};

use super::encoding::{Encoding, Returned};
use super::number::{Number, put_bytes, take_str};
use super::request::Answer;
use super::response::Response;
use crate::{Error, ErrorKind, Result};

/// Carries a `Result` whose sides travel by `T` and `E`.
pub struct Either<T, E>(PhantomData<(T, E)>);

impl<T: Returned, E: Returned> Encoding for Either<T, E> {
    type Target = Result<T::Target, E::Target>;
}

impl<T: Returned, E: Returned> Returned for Either<T, E> {
    const HAS_DESCRIPTOR: bool = T::HAS_DESCRIPTOR;

    #[inline]
    fn send(value: Self::Target, to: &mut Answer<'_>) -> Result<()> {
        value.is_ok().put(&mut to.message.misc);
        match value {
            Ok(value) => T::send(value, to),
            Err(error) => E::send(error, to),
        }
    }

    #[inline]
    fn receive(from: &mut Response<'_>) -> Result<Self::Target> {
        if bool::take(&mut from.misc)? {
            T::receive(from).map(Ok)
        } else {
            E::receive(from).map(Err)
        }
    }

    fn into_owned(value: Self::Target) -> Result<Self::Target> {
        match value {
            Ok(value) => T::into_owned(value).map(Ok),
            Err(error) => E::into_owned(error).map(Err),
        }
    }
}

/// A way to turn an `E` into text.
pub trait Describe<E> {
    fn describe(error: &E) -> String;
}

/// For a `std::error::Error`, whose causes are included.
pub enum WithCauses {}

/// For what points at one, such as `Box<dyn Error>` and `anyhow::Error`.
pub enum ThroughPointer {}

/// For anything that can be displayed.
pub enum Displayed {}

impl<E: StdError> Describe<E> for WithCauses {
    fn describe(error: &E) -> String {
        with_causes(error.to_string(), error.source())
    }
}

impl<E: Display + Deref<Target: StdError>> Describe<E> for ThroughPointer {
    fn describe(error: &E) -> String {
        with_causes(error.to_string(), (**error).source())
    }
}

impl<E: Display> Describe<E> for Displayed {
    fn describe(error: &E) -> String {
        error.to_string()
    }
}

fn with_causes(mut text: String, first: Option<&(dyn StdError + 'static)>) -> String {
    for cause in iter::successors(first, |&cause| cause.source()) {
        let cause = cause.to_string();
        // Many errors print their cause as well as returning it.
        if !text.ends_with(&cause) {
            text.extend([": ", &cause]);
        }
    }
    text
}

/// Carries an error as the text that `D` gives it.
pub struct AsText<E, D>(PhantomData<(E, D)>);

impl<E, D> Encoding for AsText<E, D> {
    type Target = E;
}

impl<E: From<Error>, D: Describe<E>> Returned for AsText<E, D> {
    fn send(error: E, to: &mut Answer<'_>) -> Result<()> {
        put_bytes(D::describe(&error).as_bytes(), &mut to.message.misc);
        Ok(())
    }

    fn receive(from: &mut Response<'_>) -> Result<E> {
        Ok(Error::new(ErrorKind::Returned, take_str(&mut from.misc)?.to_owned()).into())
    }
}

/// Carries an `io::Error`: its kind, its OS code and its text.
pub enum IoError {}

/// Every stable kind. The first stands in for the others.
const IO_KINDS: [io::ErrorKind; 39] = {
    use io::ErrorKind::*;
    [
        Other,
        NotFound,
        PermissionDenied,
        ConnectionRefused,
        ConnectionReset,
        HostUnreachable,
        NetworkUnreachable,
        ConnectionAborted,
        NotConnected,
        AddrInUse,
        AddrNotAvailable,
        NetworkDown,
        BrokenPipe,
        AlreadyExists,
        WouldBlock,
        NotADirectory,
        IsADirectory,
        DirectoryNotEmpty,
        ReadOnlyFilesystem,
        StaleNetworkFileHandle,
        InvalidInput,
        InvalidData,
        TimedOut,
        WriteZero,
        StorageFull,
        NotSeekable,
        QuotaExceeded,
        FileTooLarge,
        ResourceBusy,
        ExecutableFileBusy,
        Deadlock,
        CrossesDevices,
        TooManyLinks,
        InvalidFilename,
        ArgumentListTooLong,
        Interrupted,
        Unsupported,
        UnexpectedEof,
        OutOfMemory,
    ]
};

impl Encoding for IoError {
    type Target = io::Error;
}

impl Returned for IoError {
    fn send(error: io::Error, to: &mut Answer<'_>) -> Result<()> {
        let out = &mut to.message.misc;
        error.raw_os_error().is_some().put(out);
        match error.raw_os_error() {
            // The code decides the kind and the text.
            Some(code) => code.put(out),
            None => {
                IO_KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0).put(out);
                put_bytes(WithCauses::describe(&error).as_bytes(), out);
            }
        }
        Ok(())
    }

    fn receive(from: &mut Response<'_>) -> Result<io::Error> {
        let input = &mut from.misc;
        if bool::take(input)? {
            return i32::take(input).map(io::Error::from_raw_os_error);
        }
        let kind = IO_KINDS.get(usize::take(input)?).ok_or_else(super::malformed)?;
        Ok(io::Error::new(*kind, take_str(input)?))
    }
}
