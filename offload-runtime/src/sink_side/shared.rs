//! The values of `Shared`s. Each is kept as bytes, and decoded by the first call that takes it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use offload_sink::function::Incoming;
use offload_sink::peers;
use offload_sink::wire::message::{Failure, Message, Part, Status, try_copy};

use crate::builtin::{Served, builtin, take};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The bytes of a value.
pub(crate) type Encoded = Arc<Vec<u8>>;

struct Entry {
    /// Set if others may get the value from here. To encode it again could give another value.
    passed_on: Option<Encoded>,
    value: Mutex<Value>,
}

enum Value {
    Encoded(Encoded),
    Decoded(Arc<dyn Any + Send + Sync>),
}

static VALUES: Mutex<BTreeMap<u64, Arc<Entry>>> = Mutex::new(BTreeMap::new());

pub(crate) fn keep(id: u64, bytes: Vec<u8>, is_passed_on: bool) {
    peers::serve_values(encoded);
    let bytes = Arc::new(bytes);
    let passed_on = is_passed_on.then(|| bytes.clone());
    let entry = Arc::new(Entry { passed_on, value: Mutex::new(Value::Encoded(bytes)) });
    let former = VALUES.locked().insert(id, entry);
    drop(former);
}

fn encoded(id: u64) -> Option<Encoded> {
    VALUES.locked().get(&id)?.passed_on.clone()
}

builtin!(pub(crate) KEEP, "sending a `Shared`", serve_keep);

fn serve_keep(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let (id, is_passed_on) = take(&mut request.misc)?;
    let sent = request.parts.first().ok_or_else(unknown)?;
    let bytes = try_copy(sent).ok_or_else(|| {
        let text =
            format!("the sink has no memory for {} bytes; raise its memory limit", sent.len());
        Failure::new(Status::Limit, text)
    })?;
    keep(id, bytes, is_passed_on);
    Ok(())
}

builtin!(pub(crate) PULL, "taking a `Shared` from another sink", serve_pull);

fn serve_pull(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let (peer, id) = take(&mut request.misc)?;
    keep(id, peers::pull_value(peer, id)?, true);
    Ok(())
}

builtin!(pub(crate) FETCH, "Shared::try_get", serve_fetch);

fn serve_fetch(mut request: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    reply.parts.push(Part::shared(encoded(take(&mut request.misc)?).ok_or_else(unknown)?));
    Ok(())
}

builtin!(pub(crate) FORGET, "Shared::drop", serve_forget);

fn serve_forget(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    for id in take::<Vec<u64>>(&mut request.misc)? {
        let value = VALUES.locked().remove(&id);
        drop(value);
    }
    Ok(())
}

fn unknown() -> Error {
    Error::new(ErrorKind::Encoding, "the sink does not have this `Shared`")
}

pub(crate) fn get<T: Send + Sync + 'static>(
    id: u64,
    decode: fn(&[u8]) -> Result<T>,
) -> Result<Arc<T>> {
    let entry = VALUES.locked().get(&id).cloned().ok_or_else(unknown)?;
    let mut value = entry.value.locked();
    match &*value {
        Value::Decoded(decoded) => decoded.clone().downcast().map_err(|_| unknown()),
        Value::Encoded(bytes) => {
            let decoded = Arc::new(decode(bytes)?);
            *value = Value::Decoded(decoded.clone());
            Ok(decoded)
        }
    }
}
