//! Encoding a result that stays in its sink.
//!
//! A run function need not know that its result has serde, since a `Pod` travels without. So `share` registers an
//! *encoder* for the type, as a generic function registers an instance, and the request names that. A program
//! compiles none for results that it never shares.

use std::any::TypeId;
use std::cell::Cell;
use std::fmt::Display;
use std::ptr::NonNull;

use offload_sink::function::{Incoming, Object, Serve};
use offload_sink::registry::{self, FunctionId};
use offload_sink::wire::message::{Failure, Layout, Message, Status};
use offload_sink::wire::object::{Access, ObjectId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::value::{self, Parts};
use super::{malformed, nested};
use crate::builtin::{self, Served};
use crate::{Error, Result, sink_side};

thread_local! {
    static RESULT: Cell<Option<Lent>> = const { Cell::new(None) };
}

/// The result that `keep` lends to the encoder.
#[derive(Clone, Copy)]
struct Lent {
    /// It tells no lifetimes apart.
    type_id: TypeId,
    address: NonNull<()>,
    /// Whether it is known to borrow nothing from the request.
    is_owned: bool,
}

impl Lent {
    fn new<R>(result: &R, is_owned: bool) -> Self {
        Self { type_id: typeid::of::<R>(), address: NonNull::from(result).cast(), is_owned }
    }
}

/// The bytes of a `Shared`, which are the same on every machine.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    nested::outside(|| value::encode(value, |rehearsal| rehearsal.read::<T>(), &mut bytes))?;
    bytes.shrink_to_fit();
    Ok(bytes)
}

pub(crate) fn decode<T: Serialize + DeserializeOwned>(mut bytes: &[u8]) -> Result<T> {
    nested::outside(|| value::decode_as::<T, T>(&mut bytes, Parts::default()))
}

/// The encoder of a whole result.
pub(crate) fn encoder<R: Serialize + DeserializeOwned + 'static>() -> Option<FunctionId> {
    register(|request: Incoming<'_>, reply: &mut Message<'static>| {
        with_result(|result: &R, _| store(result, request, reply))
    })
}

/// The encoder of its `Ok`. An `Err` fails the call.
pub(crate) fn ok_encoder<T, E>() -> Option<FunctionId>
where
    T: Serialize + DeserializeOwned + 'static,
    E: Display + 'static,
{
    register(|request: Incoming<'_>, reply: &mut Message<'static>| {
        with_result(|result: &Result<T, E>, is_owned| match result {
            Ok(value) => store(value, request, reply),
            Err(error) if is_owned => Err(Failure::new(Status::Returned, format!("{error:#}"))),
            // `Display` may be there for `'static` alone, and keep what it is shown.
            Err(_) => Err(Failure::new(Status::Returned, "")),
        })
    })
}

fn register<F: Serve>(encoder: F) -> Option<FunctionId> {
    registry::instance::<F, (), 0, 0, 0, false>(encoder)
}

/// The reply tells the source its size.
fn store<T: Serialize + DeserializeOwned>(
    value: &T,
    mut request: Incoming<'_>,
    reply: &mut Message<'static>,
) -> Served {
    let bytes = encode(value).map_err(unsharable)?;
    builtin::put(reply, &bytes.len());
    sink_side::shared::keep(builtin::take(&mut request.misc)?, bytes, true);
    Ok(())
}

#[cold]
fn unsharable(error: Error) -> Error {
    error.context("cannot share the result")
}

fn with_result<R: 'static>(encode: impl FnOnce(&R, bool) -> Served) -> Served {
    let lent = RESULT.take().filter(|it| it.type_id == TypeId::of::<R>()).ok_or_else(malformed)?;
    // SAFETY: `keep` borrows the result until it has emptied the cell, and an encoder returns before that. The
    // types can differ only in lifetimes. Unless the result is owned, an encoder uses only `Serialize`, which the
    // callee's encoding needs at the true lifetimes too.
    encode(unsafe { lent.address.cast().as_ref() }, lent.is_owned)
}

/// Where a call's result is to stay.
#[derive(Clone, Copy)]
pub(super) struct Output {
    id: u64,
    encoder: u32,
}

impl Output {
    /// It is the last of a request's objects.
    #[inline]
    pub(super) fn among(objects: &[Object]) -> Option<Self> {
        match objects.last()?.id(Access::Move)? {
            ObjectId::Output { id, encoder } => Some(Self { id, encoder }),
            _ => None,
        }
    }

    /// An `Err` is lent twice: the second time as a copy, for its text.
    #[inline]
    pub(super) fn keep<R>(
        self,
        result: R,
        into_owned: impl FnOnce(R) -> Result<R>,
        reply: &mut Message<'static>,
    ) -> Served {
        match self.lend(Lent::new(&result, false), reply) {
            Err(failure) if failure.status == Status::Returned => {
                self.lend(Lent::new(&into_owned(result).map_err(unsharable)?, true), reply)
            }
            kept => kept,
        }
    }

    #[inline(never)]
    fn lend(self, result: Lent, reply: &mut Message<'static>) -> Served {
        let encoder = registry::functions().get(self.encoder as usize).ok_or_else(malformed)?;
        let request = builtin::message(&self.id);
        RESULT.set(Some(result));
        // A run function does not unwind.
        let status = encoder.run.call(Incoming::new(Layout::NATIVE, &request.misc), reply);
        RESULT.set(None);
        match status {
            Status::Done => Ok(()),
            status => Err(Failure::new(status, String::from_utf8_lossy(&reply.misc).into_owned())),
        }
    }
}
