//! The encoding of serde values, with the arrays and the handles inside them.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::ptr;

use offload_sink::process::{Role, role};
use offload_sink::wire::message::Message;
use offload_sink::wire::object::Access;
use serde::{Deserialize, Serialize};

use super::encoding::{ByMut, ByRef, ByValue, Encoding, Parameter, Replaces, Returned, Spent};
use super::nested::{self, Found, Scope, Stage};
use super::request::{Answer, Request};
use super::response::{Response, Rest};
use super::span::Span;
use super::value::{self, Encoded, Fault, Parts, Rehearsal, Rehearse, Setting};
use super::{Arguments, malformed};
use crate::Result;
use crate::sink_side::residents;

/// Goes before a value whose `Shared`s are not marked, because its receiver reads their plain values. No
/// value starts with this byte.
const UNMARKED: u8 = u8::MAX;

/// The serde types as which a `Target` is written and read.
pub trait Form<'de>: Encoding {
    type Written: Serialize + ?Sized;
    type Read: Deserialize<'de> + Borrow<Self::Written>;
    type Decoded: Borrow<Self::Target>;

    fn written(value: &Self::Target) -> &Self::Written;

    fn decoded(read: Self::Read) -> Result<Self::Decoded>;
}

/// A `T` is written as itself, and read as a `D`.
pub struct As<T: ?Sized, D>(PhantomData<T>, PhantomData<D>);

impl<T: ?Sized, D> Encoding for As<T, D> {
    type Target = T;
}

impl<'de, T: Serialize + ?Sized, D: Deserialize<'de> + Borrow<T>> Form<'de> for As<T, D> {
    type Written = T;
    type Read = D;
    type Decoded = D;

    fn written(value: &T) -> &T {
        value
    }

    fn decoded(read: D) -> Result<D> {
        Ok(read)
    }
}

/// An array is a sequence, because serde knows arrays only up to 32 elements.
pub struct AsSequence<T, const N: usize>(PhantomData<T>);

impl<T, const N: usize> Encoding for AsSequence<T, N> {
    type Target = [T; N];
}

impl<'de, T: Serialize + Deserialize<'de>, const N: usize> Form<'de> for AsSequence<T, N> {
    type Written = [T];
    type Read = Vec<T>;
    type Decoded = [T; N];

    fn written(value: &[T; N]) -> &[T] {
        value
    }

    fn decoded(read: Vec<T>) -> Result<[T; N]> {
        read.try_into().map_err(|_| malformed())
    }
}

/// Carries a value in the form `F`.
pub struct BySerde<F>(PhantomData<F>);

impl<F: Encoding> Encoding for BySerde<F> {
    type Target = F::Target;
}

impl<'de, F: Form<'de>> Parameter<'de> for BySerde<F> {
    fn rehearse(rehearsal: &mut Rehearsal<'de>) -> Result<(), Fault> {
        rehearsal.read::<F::Read>()
    }
}

impl<'de, F: Form<'de>> ByRef<'de> for BySerde<F> {
    type Held = F::Decoded;

    #[inline]
    fn send_ref(value: &F::Target, rehearse: Rehearse, to: &mut Arguments<'_>) -> Result<()> {
        lend(F::written(value), Access::Read, rehearse, to).map(drop)
    }

    #[inline]
    fn receive_ref(from: &mut Request<'de>) -> Result<F::Decoded> {
        borrow::<F>(from).map(|(value, _)| value)
    }

    #[inline]
    fn lend(held: &F::Decoded) -> &F::Target {
        held.borrow()
    }
}

impl<'de, T, F: Form<'de, Target = T, Decoded = T>> ByValue<'de> for BySerde<F> {
    #[inline]
    fn send_value(value: T, rehearse: Rehearse, to: &mut Arguments<'_>) -> Spent<T> {
        lend(F::written(&value), Access::Move, rehearse, to).map(|_| Some(value))
    }

    #[inline]
    fn receive_value(from: &mut Request<'de>) -> Result<T> {
        Self::receive_ref(from)
    }
}

impl<D: Replaces<F::Target>, F: for<'de> Form<'de, Decoded = D>> ByMut for BySerde<F> {
    type Kept = Found;
    type HeldMut<'de> = (D, Found);

    #[inline]
    fn send_mut(value: &mut F::Target, to: &mut Arguments<'_>) -> Result<Found> {
        lend(F::written(value), Access::Write, rehearse_owned::<F>, to)
    }

    #[inline]
    fn receive_mut(from: &mut Request<'_>) -> Result<(D, Found)> {
        borrow::<F>(from)
    }

    #[inline]
    fn lend_mut((held, _): &mut (D, Found)) -> &mut F::Target {
        held.borrow_mut()
    }

    #[inline]
    fn send_back((held, lent): (D, Found), to: &mut Answer<'_>) -> Result<()> {
        give(F::written(held.borrow()), Some(&lent), rehearse_owned::<F>, to)
            .map_err(|error| error.context("cannot send a `&mut` argument back"))
    }

    #[inline]
    fn write_back(
        target: &mut F::Target,
        lent: &Found,
        from: &mut Response<'_>,
        rest: Rest<'_>,
    ) -> Result<()> {
        receive::<F>(Some(lent), from)?.write_over(target, from, rest)
    }
}

impl<T, F: Encoding<Target = T> + for<'de> Form<'de, Decoded = T>> Returned for BySerde<F> {
    #[inline]
    fn send(value: T, to: &mut Answer<'_>) -> Result<()> {
        give(F::written(&value), None, rehearse_owned::<F>, to)
    }

    #[inline]
    fn receive(from: &mut Response<'_>) -> Result<T> {
        receive::<F>(None, from)
    }

    #[cold]
    fn into_owned(value: T) -> Result<T> {
        let mut bytes = Vec::new();
        nested::outside(|| {
            value::encode(F::written(&value), rehearse_owned::<F>, &mut bytes)?;
            decode::<F>(&mut &*bytes, Parts::default())
        })
    }
}

#[inline]
fn decode<'de, F: Form<'de>>(input: &mut &'de [u8], parts: Parts<'de>) -> Result<F::Decoded> {
    value::decode_as::<F::Written, F::Read>(input, parts).and_then(F::decoded)
}

fn rehearse_owned<F: for<'de> Form<'de>>(rehearsal: &mut Rehearsal<'_>) -> Result<(), Fault> {
    BySerde::<F>::rehearse(rehearsal)
}

/// Encodes a value, whatever its type.
type Encode<'a> = &'a dyn Fn(&Setting, &mut Vec<u8>) -> Result<Encoded>;

/// The scope of a `stage` that belongs in a sink, or in the source. In the other, the call is a reverse one.
#[inline]
fn scope(stage: Stage<'_>, in_sink: bool) -> Scope<'_> {
    Scope::new(if (role() == Role::Sink) == in_sink { stage } else { Stage::Reverse })
}

/// Encodes an argument. Unless `access` is `Read`, nothing else refers to `value`.
#[inline]
fn lend<T: Serialize + ?Sized>(
    value: &T,
    access: Access,
    rehearse: Rehearse,
    to: &mut Arguments<'_>,
) -> Result<Found> {
    let start = ptr::from_ref(value).addr();
    let exclusive = start..start + if access == Access::Read { 0 } else { size_of_val(value) };
    let stage = Stage::Lending { access, exclusive, first: to.message.objects.len() };
    put_argument(&|setting, out| value::encode_in(setting, value, out), rehearse, stage, to)
}

fn put_argument(
    encode: Encode<'_>,
    rehearse: Rehearse,
    stage: Stage<'_>,
    to: &mut Arguments<'_>,
) -> Result<Found> {
    let mut scope = scope(stage, false);
    let encoded = put(encode, rehearse, &mut scope, &mut to.message);
    // Also after a failure, which must poison the buffers that the call was to write.
    if !scope.found.is_empty() {
        scope.found.take_objects().for_each(|(object, access)| to.attach_nested(object, access));
    }
    encoded.map(|()| scope.found)
}

/// Encodes a result, or the new value of a `&mut` argument that was `lent` handles.
#[inline]
fn give<T: Serialize + ?Sized>(
    value: &T,
    lent: Option<&Found>,
    rehearse: Rehearse,
    to: &mut Answer<'_>,
) -> Result<()> {
    let mut scope = scope(Stage::Returning { lent, residents: &mut to.residents }, true);
    put(&|setting, out| value::encode_in(setting, value, out), rehearse, &mut scope, to.message)
}

fn put(
    encode: Encode<'_>,
    rehearse: Rehearse,
    scope: &mut Scope<'_>,
    to: &mut Message<'_>,
) -> Result<()> {
    let (start, first_part) = (to.misc.len(), Some(to.parts.len()));
    loop {
        let setting = Setting {
            rehearse,
            dialect: scope.marks_shared.into(),
            first_part,
            needs_trial: nested::has_shared,
        };
        let Encoded { parts, trial } = scope.enter(|| encode(&setting, &mut to.misc))?;
        if trial.is_none_or(|is_read| is_read && !scope.found.has_unread_shared()) {
            if !parts.is_empty() {
                parts.into_iter().for_each(|part| to.parts.push(part.finish()));
            }
            return Ok(());
        }
        to.misc.truncate(start);
        to.misc.push(UNMARKED);
        (scope.marks_shared, scope.found) = (false, Found::default());
    }
}

/// Decodes an argument.
#[inline]
fn borrow<'de, F: Form<'de>>(from: &mut Request<'de>) -> Result<(F::Decoded, Found)> {
    let Request { incoming, value_parts, loans, .. } = from;
    let parts = value_parts
        .get_or_insert_with(|| Parts::new(incoming.parts.iter().copied().map(Span::Private)));
    let mut scope = scope(Stage::Borrowing { table: incoming.objects, loans }, true);
    let (value, found) = (take::<F>(&mut incoming.misc, parts.clone(), &mut scope)?, scope.found);
    if !found.is_empty() {
        // Not before, since an untagged enum may read one and drop it again.
        let moved = found.indices().filter_map(|index| incoming.objects[index].id(Access::Move));
        moved.for_each(residents::forget);
    }
    Ok((value, found))
}

/// Decodes a result, or the new value of a `&mut` argument that has `lent` handles.
#[inline]
fn receive<'r, F: Form<'r>>(lent: Option<&Found>, from: &mut Response<'r>) -> Result<F::Decoded> {
    let (parts, mut scope) =
        (from.value_parts(), scope(Stage::Receiving { lent, residents: from.residents() }, false));
    take::<F>(&mut from.misc, parts, &mut scope)
}

#[inline]
fn take<'de, F: Form<'de>>(
    input: &mut &'de [u8],
    parts: Parts<'de>,
    scope: &mut Scope<'_>,
) -> Result<F::Decoded> {
    if let [UNMARKED, rest @ ..] = *input {
        (*input, scope.marks_shared) = (rest, false);
    }
    scope.enter(|| decode::<F>(input, parts))
}
