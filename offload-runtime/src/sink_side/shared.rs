//! The values of `Shared`s. Each arrives as bytes, and is decoded by the first call that takes it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use offload_sink::function::Incoming;
use offload_sink::wire::message::Message;

use crate::builtin::{Served, builtin, take};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

enum Value {
    Encoded(Vec<u8>),
    Decoded(Arc<dyn Any + Send + Sync>),
}

static VALUES: Mutex<BTreeMap<u64, Arc<Mutex<Value>>>> = Mutex::new(BTreeMap::new());

builtin!(pub(crate) KEEP, "Shared::new", serve_keep);

fn serve_keep(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let value = Value::Encoded(request.parts.concat());
    VALUES.locked().insert(take(&mut request.misc)?, Arc::new(Mutex::new(value)));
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

pub(crate) fn get<T: Send + Sync + 'static>(
    id: u64,
    decode: fn(&[u8]) -> Result<T>,
) -> Result<Arc<T>> {
    let unknown = || Error::new(ErrorKind::Encoding, "the sink does not have this `Shared`");
    let entry = VALUES.locked().get(&id).cloned().ok_or_else(unknown)?;
    let mut value = entry.locked();
    match &*value {
        Value::Decoded(decoded) => decoded.clone().downcast().map_err(|_| unknown()),
        Value::Encoded(bytes) => {
            let decoded = Arc::new(decode(bytes)?);
            *value = Value::Decoded(decoded.clone());
            Ok(decoded)
        }
    }
}
