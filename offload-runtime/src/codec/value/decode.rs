//! Reading a value, with or without tags.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};

use super::bytes::Input;
use super::encode::Pass;
use super::plain::PlainReader;
use super::proofs::Receiver;
use super::run::{Data, Parts, RunWriter};
use super::tagged::{Ledger, Manner, TaggedReader, Written};
use super::write::{Transcript, Writer};
use super::{Fault, PLAIN, TAGGED, renamed};
use crate::Result;

/// Takes one value off the front of `input`, where a `T` was encoded for a receiver of the type `D`.
#[inline]
pub(crate) fn decode_as<'de, T: Serialize + ?Sized, D: Deserialize<'de> + Borrow<T>>(
    input: &mut &'de [u8],
    parts: Parts<'de>,
) -> Result<D> {
    decode_with(input, parts, |value: &D, writer| writer.write::<T>(value.borrow()))
}

/// The same for a type that may have no `Serialize`. It refuses fields that are renamed one way only.
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn decode<'de, T: Deserialize<'de>>(input: &mut &'de [u8]) -> Result<T> {
    decode_with(input, Parts::default(), |_, _| {
        Err(Fault::new("that cannot be checked for this kind of parameter"))
    })
}

/// Serializes a value that has just been read.
type Rewrite<T> = fn(&T, &mut Writer<'_, Transcript>) -> Result<(), Fault>;

fn decode_with<'de, T: Deserialize<'de>>(
    input: &mut &'de [u8],
    parts: Parts<'de>,
    rewrite: Rewrite<T>,
) -> Result<T> {
    let [PLAIN, data @ ..] = *input else { return decode_tagged(input, parts, rewrite) };
    let mut reader = PlainReader::new(Data::new(data, parts));
    let outcome = T::deserialize(&mut reader);
    *input = reader.rest();
    reader.conclude(outcome)
}

#[inline(never)]
fn decode_tagged<'de, T: Deserialize<'de>>(
    input: &mut &'de [u8],
    parts: Parts<'de>,
    rewrite: Rewrite<T>,
) -> Result<T> {
    let unreadable = |fault: Fault| fault.into_error("deserialized");
    let (tags, data) = split_tagged(input).map_err(unreadable)?;
    let data = || Data::new(data, parts.clone());
    let read = |exact: Written<'de>| {
        let mut reader = TaggedReader::new(tags, data(), Manner::ByName);
        reader.spelling.exact = exact;
        (reader.whole(|reader| T::deserialize(reader)), reader)
    };
    let (mut outcome, mut reader) = read(Written::new());
    if reader.has_guessed() {
        // It may hold handles that only one reading at a time can have.
        drop(outcome);
        let trial = |exact: &Written<'de>| {
            let (outcome, reader) = read(exact.clone());
            let written = outcome.and_then(|value| ledger(&|writer| rewrite(&value, writer)));
            (written, reader.spelling.guessed)
        };
        let exact = Ledger::of(tags, data()).and_then(|sent| renamed::look_alikes(&sent, &trial));
        (outcome, reader) = read(exact.map_err(unreadable)?);
    }
    *input = reader.rest();
    reader.conclude(outcome)
}

fn ledger(serialize: Pass<'_, Transcript>) -> Result<Ledger, Fault> {
    let mut data = Vec::new();
    let mut writer = Writer::new(
        &mut data,
        RunWriter::new(None),
        Receiver::of(|_| Ok(()), 0),
        Transcript::new(false),
    );
    serialize(&mut writer)?;
    Ledger::of(writer.notes.tags.bytes(), Data::new(writer.out.written(), Parts::default()))
}

fn split_tagged(value: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    let mut input = Input::new(value);
    if input.byte()? != TAGGED {
        return Err(Fault::damaged("an unknown format"));
    }
    Ok((input.bytes()?, input.rest()))
}
