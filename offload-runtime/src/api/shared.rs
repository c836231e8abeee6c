//! Read-only values that are sent once to each process.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use offload_sink::function::Incoming;
use offload_sink::wire::object::{Access, ObjectId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::nested::{self, Entry, Kind, Lent, Nested};
use crate::codec::value::{self, Parts};
use crate::codec::{Arguments, Handle, malformed, put_object, stays_in_the_sink, take_object};
use crate::schedule::object::Object;
use crate::schedule::shared::SharedValue;
use crate::{Error, Result, is_sink, sink_side};

/// A read-only value that many calls take, as a parameter or inside one.
///
/// It is encoded once, sent to each process when a call there first needs it, and freed there when its
/// last clone in the source is dropped. That first call decodes it, which counts towards its
/// [`kill_after`](crate::Call::kill_after). In a result, and outside a call, it serializes as its value.
///
/// ```
/// use offload::{Shared, offload};
///
/// #[offload]
/// fn look_up(words: &Shared<Vec<String>>, index: usize) -> String {
///     words[index].clone()
/// }
///
/// let words = Shared::new(vec!["zero".to_owned(), "one".to_owned()])?;
/// assert_eq!(look_up(&words, 1), "one");
/// assert_eq!(look_up(&words, 0), "zero"); // only the index travels
/// # Ok::<(), offload::Error>(())
/// ```
pub struct Shared<T> {
    value: Arc<T>,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    /// In the source, which has its encoding.
    Source(Arc<SharedValue>),
    /// In a sink that was sent it under this id.
    Sent(u64),
    /// In the sink that made it.
    Sink,
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Shared<T> {
    /// Wraps and encodes `value`.
    ///
    /// # Errors
    /// [`Encoding`](crate::ErrorKind::Encoding) or [`Limit`](crate::ErrorKind::Limit) if it could not
    /// arrive equal.
    pub fn new(value: T) -> Result<Self> {
        let encode = || {
            let mut bytes = Vec::new();
            value::encode(&value, |rehearsal| rehearsal.read::<T>(), &mut bytes)?;
            bytes.shrink_to_fit();
            Ok(Origin::Source(SharedValue::new(bytes)))
        };
        let origin = if is_sink() { Ok(Origin::Sink) } else { nested::outside(encode) };
        let origin = origin.map_err(|error: Error| error.context("cannot share the value"))?;
        Ok(Self { value: Arc::new(value), origin })
    }

    fn encoded(&self) -> Result<Arc<SharedValue>> {
        match &self.origin {
            Origin::Source(encoded) => Ok(encoded.clone()),
            _ => Err(stays_in_the_sink()),
        }
    }

    fn sent_as(id: ObjectId) -> Result<Self> {
        let ObjectId::Shared(id) = id else { return Err(malformed()) };
        let value = sink_side::shared::get(id, |mut bytes| {
            value::decode_as::<T, T>(&mut bytes, Parts::default())
        })?;
        Ok(Self { value, origin: Origin::Sent(id) })
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), origin: self.origin.clone() }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Handle for Shared<T> {
    type Receipt = ();

    fn attach(&self, access: Access, arguments: &mut Arguments<'_>) -> Result<()> {
        put_object(self.encoded()?, access, arguments);
        Ok(())
    }

    unsafe fn receive(access: Access, request: &mut Incoming<'_>) -> Result<(Self, ())> {
        Ok((Self::sent_as(take_object(access, request)?.1)?, ()))
    }

    fn give_back(self, (): ()) -> Result<()> {
        Ok(())
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        nested::serialize_shared(self, &*self.value, serializer)
    }
}

impl<'de, T: Serialize + DeserializeOwned + Send + Sync + 'static> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        nested::deserialize_shared(deserializer, Self::new)
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Nested for Shared<T> {
    const KIND: Kind = Kind::Shared;
    const NAME: &str = "Shared";

    fn id(&self) -> Option<ObjectId> {
        match &self.origin {
            Origin::Source(encoded) => Some(encoded.id()),
            Origin::Sent(id) => Some(ObjectId::Shared(*id)),
            Origin::Sink => None,
        }
    }

    fn lend(&self, _: Access, _: bool) -> Result<Lent<Self>> {
        Ok(Lent { object: self.encoded()?, access: Access::Read, handle: self.clone() })
    }

    fn borrow(entry: Entry<'_>) -> Result<Self> {
        Self::sent_as(entry.id)
    }

    fn alias(&self) -> Self {
        self.clone()
    }
}
