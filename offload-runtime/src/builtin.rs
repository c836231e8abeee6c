//! Declaring the runtime's own run functions. They travel like any call, so every link has them.

use offload_sink::registry::{FunctionId, Lookup, Origin};
use offload_sink::wire::message::{Failure, Message};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// A run function of the runtime. Declare one with [`builtin!`].
pub(crate) struct Builtin(pub(crate) Lookup);

/// What the body of a [`Builtin`] returns.
pub(crate) type Served = Result<(), Failure>;

/// `builtin!(NAME, "name in messages", serve)`, where `serve` is a
/// `fn(Incoming<'_>, &mut Message<'static>) -> Served`.
macro_rules! builtin {
    ($visibility:vis $item:ident, $name:literal, $serve:path) => {
        $visibility static $item: $crate::builtin::Builtin = {
            use offload_sink::registry::{Function, Lookup, Origin, Side};

            const ORIGIN: Origin = $crate::builtin::origin($name);
            inventory::submit!(Function::new(ORIGIN, 0, Side::Sink, $serve));
            $crate::builtin::Builtin(Lookup::new(ORIGIN, 0))
        };
    };
}
pub(crate) use builtin;

pub(crate) const fn origin(path: &'static str) -> Origin {
    Origin { path, version: Origin::BUILTIN, line: 0, column: 0, signature: 0 }
}

impl Builtin {
    pub(crate) fn id(&self) -> Result<FunctionId> {
        self.0.id().ok_or_else(|| Error::misuse("offload cannot be used before `main`"))
    }
}

/// A message of plain fields.
pub(crate) fn message<'a>(fields: &impl Serialize) -> Message<'a> {
    let mut message = Message::default();
    put(&mut message, fields);
    message
}

pub(crate) fn put(message: &mut Message<'_>, fields: &impl Serialize) {
    postcard::to_io(fields, &mut *message.misc).expect("postcard encodes numbers and strings");
}

/// Takes what [`put`] wrote off the front of `misc`.
pub(crate) fn take<'de, T: Deserialize<'de>>(misc: &mut &'de [u8]) -> Result<T> {
    let (fields, rest) = postcard::take_from_bytes(misc).map_err(|error| {
        Error::new(ErrorKind::Encoding, format!("a malformed message: {error}"))
    })?;
    *misc = rest;
    Ok(fields)
}
