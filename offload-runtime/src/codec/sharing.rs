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
use crate::{Result, sink_side};

thread_local! {
    /// The result that `keep` lends to the encoder, and its type.
    static RESULT: Cell<Option<(TypeId, NonNull<()>)>> = const { Cell::new(None) };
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
        with_result(|result: &R| store(result, request, reply))
    })
}

/// The encoder of its `Ok`. An `Err` fails the call.
pub(crate) fn ok_encoder<T, E>() -> Option<FunctionId>
where
    T: Serialize + DeserializeOwned + 'static,
    E: Display + 'static,
{
    register(|request: Incoming<'_>, reply: &mut Message<'static>| {
        with_result(|result: &Result<T, E>| match result {
            Ok(value) => store(value, request, reply),
            Err(error) => Err(Failure::new(Status::Returned, format!("{error:#}"))),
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
    let bytes = encode(value).map_err(|error| error.context("cannot share the result"))?;
    builtin::put(reply, &bytes.len());
    sink_side::shared::keep(builtin::take(&mut request.misc)?, bytes, true);
    Ok(())
}

fn with_result<R: 'static>(encode: impl FnOnce(&R) -> Served) -> Served {
    let lent = RESULT.take().filter(|&(type_id, _)| type_id == TypeId::of::<R>());
    // SAFETY: `keep` borrows the result until it has emptied the cell, and an encoder returns before that. The
    // types can differ only in lifetimes, and a result holds no borrow, as its caller could not decode one.
    encode(unsafe { lent.ok_or_else(malformed)?.1.cast().as_ref() })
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

    #[inline]
    pub(super) fn keep<R>(self, result: R, reply: &mut Message<'static>) -> Served {
        self.lend((typeid::of::<R>(), NonNull::from(&result).cast()), reply)
    }

    #[inline(never)]
    fn lend(self, result: (TypeId, NonNull<()>), reply: &mut Message<'static>) -> Served {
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
