//! Writing a value, with tags unless its shapes are proven.

use std::hash::{DefaultHasher, Hasher};
use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;

use super::bytes::NoMemory;
use super::proofs::{Habit, Receiver};
use super::rehearsal::{Rehearsal, Rehearse};
use super::run::{Data, Parts, RunWriter};
use super::tagged::{Manner, TaggedReader};
use super::write::{Doubt, Notes, Transcript, Writer};
use super::{Fault, PLAIN, TAGGED};
use crate::codec::span::Span;
use crate::link::PartWriter;
use crate::{Error, ErrorKind, Result};

/// Of a larger value, a rehearsal builds only a small share.
const LARGEST_REHEARSED: usize = 1 << 20;

/// Tags cost nothing beside runs that are so many times the rest of the value.
const RUNS_DWARF_THE_REST: usize = 16;

/// What a value is written for.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub(crate) rehearse: Rehearse,
    /// Tells apart the ways in which one type is read, since a proof holds for only one.
    pub(crate) dialect: u64,
    /// The index that its first part will have in its message. With `None`, it has no parts.
    pub(crate) first_part: Option<usize>,
    /// Whether the receiver's `Deserialize` must be tried on it even though it gets tags.
    pub(crate) needs_trial: fn() -> bool,
}

impl Setting {
    #[inline]
    fn receiver(&self) -> Receiver {
        Receiver::of(self.rehearse, self.dialect)
    }
}

pub(crate) struct Encoded {
    pub(crate) parts: Vec<PartWriter>,
    /// If it needed a trial, and that could tell, whether it was read.
    pub(crate) trial: Option<bool>,
}

/// Appends all of `value` to `out`.
pub(crate) fn encode(
    value: &(impl Serialize + ?Sized),
    rehearse: Rehearse,
    out: &mut Vec<u8>,
) -> Result<()> {
    encode_in(
        &Setting { rehearse, dialect: 0, first_part: None, needs_trial: || false },
        value,
        out,
    )
    .map(drop)
}

/// Appends `value` to `out`, apart from its parts. After an error or a panic, `out` is as it was.
#[inline]
pub(crate) fn encode_in(
    setting: &Setting,
    value: &(impl Serialize + ?Sized),
    out: &mut Vec<u8>,
) -> Result<Encoded> {
    encode_with(&|writer| writer.write(value), &|writer| writer.write(value), setting, out)
}

/// One pass of a value's `Serialize`.
pub(super) type Pass<'a, N> = &'a dyn Fn(&mut Writer<'_, N>) -> Result<(), Fault>;

/// The part of `encode_in` that is the same for every type.
fn encode_with(
    quickly: Pass<'_, Doubt>,
    with_tags: Pass<'_, Transcript>,
    setting: &Setting,
    out: &mut Vec<u8>,
) -> Result<Encoded> {
    let encode = AssertUnwindSafe(|| encode_by_habit(quickly, with_tags, setting, out));
    catch_unwind(encode).unwrap_or_else(|payload| match payload.downcast_ref() {
        Some(NoMemory(len)) => {
            Err(Error::new(ErrorKind::Limit, format!("there is no memory to encode {len} bytes")))
        }
        None => std::panic::resume_unwind(payload),
    })
}

#[inline]
fn encode_by_habit(
    quickly: Pass<'_, Doubt>,
    with_tags: Pass<'_, Transcript>,
    setting: &Setting,
    out: &mut Vec<u8>,
) -> Result<Encoded> {
    let receiver = setting.receiver();
    let habit = receiver.habit();
    let mut first_pass = None;
    if habit == Habit::Plain {
        let mut writer =
            Writer::new(out, RunWriter::new(setting.first_part), receiver, Doubt::default());
        pass(quickly, &mut writer)?;
        if !writer.notes.raised {
            writer.out.keep();
            return Ok(Encoded { parts: writer.runs.parts, trial: None });
        }
        first_pass = Some(digest(&writer));
    }
    encode_unproven(with_tags, setting, habit, first_pass, out)
}

#[inline(never)]
fn encode_unproven(
    with_tags: Pass<'_, Transcript>,
    setting: &Setting,
    habit: Habit,
    first_pass: Option<u64>,
    out: &mut Vec<u8>,
) -> Result<Encoded> {
    let (receiver, runs) = (setting.receiver(), RunWriter::new(setting.first_part));
    let mut writer = Writer::new(out, runs, receiver, Transcript::new(habit != Habit::Tagged));
    pass(with_tags, &mut writer)?;
    // The first pass may have drained an iterator, and then this one is not the user's value.
    if first_pass.is_some_and(|first| first != digest(&writer)) {
        receiver.adopt(Habit::Tagged);
        let text = "a value changed while it was being serialized; send a copy that holds still";
        return Err(Error::new(ErrorKind::Encoding, text));
    }
    let mut trial = None;
    if habit == Habit::Tagged || !prove(setting, &writer) {
        if habit == Habit::Plain && is_large(&writer) {
            receiver.adopt(Habit::Noted);
        }
        if (setting.needs_trial)() {
            let verdict = rehearse(setting.rehearse, &writer, Manner::ByName);
            trial = (verdict != Verdict::TooLarge).then_some(verdict == Verdict::Read);
        }
        writer.out.replace_first_byte(TAGGED, writer.notes.tags.bytes());
    }
    writer.out.keep();
    Ok(Encoded { parts: writer.runs.parts, trial })
}

#[inline]
fn pass<N: Notes>(serialize: Pass<'_, N>, writer: &mut Writer<'_, N>) -> Result<()> {
    writer.out.byte(PLAIN);
    let outcome = serialize(writer);
    writer.depth.conclude(outcome, "serialized")
}

fn digest<N>(writer: &Writer<'_, N>) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(writer.out.written());
    writer.runs.parts.iter().for_each(|part| hasher.write(part.bytes()));
    hasher.finish()
}

fn is_large(writer: &Writer<'_, Transcript>) -> bool {
    writer.out.written().len() + writer.runs.size() > LARGEST_REHEARSED
}

/// Whether the receiver will read what was written rightly without tags. Remembers what it finds out.
fn prove(setting: &Setting, writer: &Writer<'_, Transcript>) -> bool {
    let (receiver, Transcript { tags, unproven, irregular, .. }) =
        (setting.receiver(), &writer.notes);
    if *irregular {
        receiver.adopt(Habit::Tagged);
        return false;
    }
    if unproven.is_empty() {
        return true;
    }
    let rest = tags.bytes().len() + writer.out.written().len();
    if is_large(writer) && rest <= writer.runs.size() / RUNS_DWARF_THE_REST {
        return false;
    }
    let verdict = rehearse(setting.rehearse, writer, Manner::Strict);
    match verdict {
        Verdict::Read => receiver.record(unproven),
        Verdict::NeedsTags => receiver.adopt(Habit::Tagged),
        // It is sent all the same. The receiver then reports it, as for a value whose shape is proven.
        Verdict::Failed | Verdict::TooLarge => {}
    }
    verdict == Verdict::Read
}

#[derive(PartialEq, Eq)]
enum Verdict {
    Read,
    NeedsTags,
    TooLarge,
    Failed,
}

fn rehearse(reading: Rehearse, writer: &Writer<'_, Transcript>, manner: Manner) -> Verdict {
    let earlier = iter::repeat_n(Span::EMPTY, writer.runs.first.unwrap_or(0));
    let parts = earlier.chain(writer.runs.parts.iter().map(|part| Span::Private(part.bytes())));
    let data = Data::new(&writer.out.written()[1..], Parts::new(parts));
    let mut reader = TaggedReader::new(writer.notes.tags.bytes(), data, manner);
    let is_sample = is_large(writer) && manner == Manner::Strict;
    if is_large(writer) {
        reader.limit(LARGEST_REHEARSED / 4);
    }
    if is_sample {
        reader.sample(&writer.notes.novel);
    }
    let mut rehearsal = Rehearsal { reader, is_sample };
    let outcome = catch_unwind(AssertUnwindSafe(|| reading(&mut rehearsal)));
    match (outcome, rehearsal.reader) {
        (_, reader) if reader.needs_tags() => Verdict::NeedsTags,
        (_, reader) if reader.has_run_out() => Verdict::TooLarge,
        (Ok(outcome), reader) => {
            reader.conclude(outcome).map_or(Verdict::Failed, |()| Verdict::Read)
        }
        (Err(_), _) => Verdict::Failed,
    }
}
