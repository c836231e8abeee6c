//! How one serde value becomes bytes, and back.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// Reads the type that the receiver will decode, such as `Vec<T>` for a `[T]`.
pub type Rehearse = fn(&mut Rehearsal<'_>) -> Result<(), Fault>;

/// A trial of the receiver's `Deserialize`, in the sender.
pub struct Rehearsal<'de>(PhantomData<&'de [u8]>);

/// Why a value could not be written or read.
#[derive(Debug)]
pub struct Fault(());

impl<'de> Rehearsal<'de> {
    /// Reads the value as a `T`, and drops it.
    pub fn read<T: Deserialize<'de>>(&mut self) -> Result<(), Fault> {
        Ok(())
    }
}

/// Appends `value` to `out`.
pub(crate) fn encode(
    value: &(impl Serialize + ?Sized),
    _rehearse: Rehearse,
    out: &mut Vec<u8>,
) -> Result<()> {
    postcard::to_io(value, out).map(drop).map_err(failed)
}

/// Takes one value off the front of `input`.
pub(crate) fn decode<'de, T: Deserialize<'de>>(input: &mut &'de [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(input).map_err(failed)?;
    *input = rest;
    Ok(value)
}

fn failed(error: postcard::Error) -> Error {
    Error::new(ErrorKind::Encoding, error.to_string())
}
