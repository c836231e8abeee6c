//! How one serde value becomes bytes, and back.
//!
//! The data is always in postcard's format, which holds no names or kinds. That is enough only if
//! the receiver's `Deserialize` asks for exactly what `Serialize` wrote. So the sender proves it,
//! once for each shape of value: it notes every serde call as a tag, and rehearses the receiver's
//! `Deserialize` against the tags. Proven shapes travel plain. Others travel with their tags, and
//! are read by name, as JSON would be.
//!
//! ```text
//! value = PLAIN data | TAGGED varint(length of tags) tags data
//! ```

mod bytes;
mod depth;
mod fault;
mod plain;
mod proofs;
mod renamed;
mod shape;
mod tagged;
mod tags;
#[cfg(test)]
mod tests;
mod write;

use std::borrow::Borrow;
use std::hash::{DefaultHasher, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

use self::bytes::{Input, NoMemory, Output};
pub use self::fault::Fault;
use self::plain::PlainReader;
use self::proofs::{Habit, Receiver};
use self::tagged::{Ledger, Manner, TaggedReader, Written};
use self::write::{Doubt, Notes, Transcript, Writer};
use crate::{Error, ErrorKind, Result};

const PLAIN: u8 = 0;
const TAGGED: u8 = 1;

/// Reads the type that the receiver will decode, such as `Vec<T>` for a `[T]`.
pub type Rehearse = fn(&mut Rehearsal<'_>) -> Result<(), Fault>;

/// A trial of the receiver's `Deserialize`, in the sender.
pub struct Rehearsal<'de>(TaggedReader<'de>);

impl<'de> Rehearsal<'de> {
    /// Reads the value as a `T`, and drops it.
    pub fn read<T: Deserialize<'de>>(&mut self) -> Result<(), Fault> {
        T::deserialize(&mut self.0).map(drop)
    }
}

/// Appends `value` to `out`. After an error or a panic, `out` is as it was.
pub(crate) fn encode(
    value: &(impl Serialize + ?Sized),
    rehearse: Rehearse,
    out: &mut Vec<u8>,
) -> Result<()> {
    encode_with(&|writer| writer.write(value), &|writer| writer.write(value), rehearse, out)
}

/// One run of a value's `Serialize`.
type Run<'a, N> = &'a dyn Fn(&mut Writer<'_, N>) -> Result<(), Fault>;

/// The part of `encode` that is the same for every type.
fn encode_with(
    quickly: Run<'_, Doubt>,
    with_tags: Run<'_, Transcript>,
    rehearse: Rehearse,
    out: &mut Vec<u8>,
) -> Result<()> {
    let encode = AssertUnwindSafe(|| encode_by_habit(quickly, with_tags, rehearse, out));
    catch_unwind(encode).unwrap_or_else(|payload| match payload.downcast_ref() {
        Some(NoMemory(len)) => {
            Err(Error::new(ErrorKind::Limit, format!("there is no memory to encode {len} bytes")))
        }
        None => std::panic::resume_unwind(payload),
    })
}

#[inline]
fn encode_by_habit(
    quickly: Run<'_, Doubt>,
    with_tags: Run<'_, Transcript>,
    rehearse: Rehearse,
    out: &mut Vec<u8>,
) -> Result<()> {
    let receiver = Receiver::of(rehearse);
    let habit = receiver.habit();
    let mut first_run = None;
    if habit == Habit::Plain {
        let mut writer = Writer::new(out, receiver, Doubt::default());
        run(quickly, &mut writer)?;
        if !writer.notes.raised {
            writer.out.keep();
            return Ok(());
        }
        first_run = Some(digest(data(&writer.out)));
    }
    encode_unproven(with_tags, rehearse, habit, first_run, out)
}

#[inline(never)]
fn encode_unproven(
    with_tags: Run<'_, Transcript>,
    rehearse: Rehearse,
    habit: Habit,
    first_run: Option<u64>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let receiver = Receiver::of(rehearse);
    let mut writer = Writer::new(out, receiver, Transcript::new(habit != Habit::Tagged));
    run(with_tags, &mut writer)?;
    let Writer { mut out, notes, .. } = writer;
    // The first run may have drained an iterator, and then this one is not the user's value.
    if first_run.is_some_and(|first| first != digest(data(&out))) {
        receiver.adopt(Habit::Tagged);
        let text = "a value changed while it was being serialized; send a copy that holds still";
        return Err(Error::new(ErrorKind::Encoding, text));
    }
    if habit == Habit::Tagged || !prove(rehearse, &notes, data(&out)) {
        out.replace_first_byte(TAGGED, notes.tags.bytes());
    }
    out.keep();
    Ok(())
}

#[inline]
fn run<N: Notes>(serialize: Run<'_, N>, writer: &mut Writer<'_, N>) -> Result<()> {
    writer.out.byte(PLAIN);
    let outcome = serialize(writer);
    writer.depth.conclude(outcome, "serialized")
}

fn data<'a>(out: &'a Output<'_>) -> &'a [u8] {
    &out.written()[1..]
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// Whether the receiver will read `data` rightly without tags. Remembers what it finds out.
fn prove(rehearse: Rehearse, transcript: &Transcript, data: &[u8]) -> bool {
    let receiver = Receiver::of(rehearse);
    if transcript.irregular {
        receiver.adopt(Habit::Tagged);
        return false;
    }
    let reader = TaggedReader::new(transcript.tags.bytes(), data, Manner::Strict);
    let mut rehearsal = Rehearsal(reader);
    // A value that fails or panics here is sent all the same. The receiver then reports it, as it
    // does for a value whose shape is proven.
    let outcome = catch_unwind(AssertUnwindSafe(|| rehearse(&mut rehearsal)));
    if rehearsal.0.needs_tags() {
        receiver.adopt(Habit::Tagged);
        return false;
    }
    let proven = outcome.is_ok_and(|outcome| rehearsal.0.conclude(outcome).is_ok());
    if proven {
        receiver.record(&transcript.unproven);
    }
    proven
}

/// Takes one value off the front of `input`, where a `T` was encoded for a receiver of the type `D`.
#[inline]
pub(crate) fn decode_as<'de, T: Serialize + ?Sized, D: Deserialize<'de> + Borrow<T>>(
    input: &mut &'de [u8],
) -> Result<D> {
    decode_with(input, |value: &D, writer| writer.write::<T>(value.borrow()))
}

/// The same for a type that may have no `Serialize`. It refuses fields that are renamed one way only.
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn decode<'de, T: Deserialize<'de>>(input: &mut &'de [u8]) -> Result<T> {
    decode_with(input, |_, _| Err(Fault::new("that cannot be checked for this kind of parameter")))
}

/// Serializes a value that has just been read.
type Rewrite<T> = fn(&T, &mut Writer<'_, Transcript>) -> Result<(), Fault>;

fn decode_with<'de, T: Deserialize<'de>>(input: &mut &'de [u8], rewrite: Rewrite<T>) -> Result<T> {
    let [PLAIN, data @ ..] = *input else { return decode_tagged(input, rewrite) };
    let mut reader = PlainReader::new(data);
    let outcome = T::deserialize(&mut reader);
    *input = reader.rest();
    reader.conclude(outcome)
}

#[inline(never)]
fn decode_tagged<'de, T: Deserialize<'de>>(
    input: &mut &'de [u8],
    rewrite: Rewrite<T>,
) -> Result<T> {
    let unreadable = |fault: Fault| fault.into_error("deserialized");
    let (tags, data) = split_tagged(input).map_err(unreadable)?;
    let read = |exact: Written<'de>| {
        let mut reader = TaggedReader::new(tags, data, Manner::ByName);
        reader.spelling.exact = exact;
        (reader.whole(|reader| T::deserialize(reader)), reader)
    };
    let (mut outcome, mut reader) = read(Written::new());
    if reader.has_guessed() {
        let trial = |exact: &Written<'de>| {
            let (outcome, reader) = read(exact.clone());
            let written = outcome.and_then(|value| ledger(&|writer| rewrite(&value, writer)));
            (written, reader.spelling.guessed)
        };
        let exact = Ledger::of(tags, data).and_then(|sent| renamed::look_alikes(&sent, &trial));
        (outcome, reader) = read(exact.map_err(unreadable)?);
    }
    *input = reader.rest();
    reader.conclude(outcome)
}

fn ledger(serialize: Run<'_, Transcript>) -> Result<Ledger, Fault> {
    let mut data = Vec::new();
    let mut writer = Writer::new(&mut data, Receiver::of(|_| Ok(())), Transcript::new(false));
    serialize(&mut writer)?;
    Ledger::of(writer.notes.tags.bytes(), writer.out.written())
}

fn split_tagged(value: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    let mut input = Input::new(value);
    if input.byte()? != TAGGED {
        return Err(Fault::damaged("an unknown format"));
    }
    Ok((input.bytes()?, input.rest()))
}
