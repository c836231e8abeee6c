//! Read-only values that are sent once to each process.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Mutex, OnceLock};

use offload_sink::function::Incoming;
use offload_sink::wire::object::{Access, ObjectId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::event::Event;
use crate::codec::nested::{self, Entry, Kind, Lent, Nested};
use crate::codec::sharing::{decode, encode};
use crate::codec::{Arguments, Handle, malformed, put_object, stays_in_the_sink, take_object};
use crate::schedule::event;
use crate::schedule::name::Name;
use crate::schedule::object::Object;
use crate::schedule::shared::SharedValue;
use crate::sync::Lock;
use crate::{Result, is_sink, sink_side};

/// A read-only value that many calls take, as a parameter or inside one.
///
/// It is encoded once, sent to each process when a call there first needs it, and freed there when its
/// last clone in the source is dropped. That first call decodes it, which counts towards its
/// [`kill_after`](crate::Call::kill_after). In a result, and outside a call, it serializes as its value.
///
/// It may also be the result of a call, which [`share`](crate::Call::share) leaves in the sink. The source then gets
/// the value only if it reads it. Dereferencing waits for that, and panics where [`try_get`](Self::try_get) fails.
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
pub struct Shared<T>(Value<T>);

enum Value<T> {
    Here(Arc<T>, Origin),
    /// The function keeps bounds on `T` out of `Deref`.
    Result(Arc<Made>, fn(&Made) -> Result<&T>),
}

/// The result of a call, with its value once the source has fetched that.
struct Made {
    encoded: Arc<SharedValue>,
    decoded: OnceLock<Box<dyn Any + Send + Sync>>,
    /// Has threads that read it at once decode it once.
    decoding: Mutex<()>,
}

// The handle's own `T` decides that.
impl RefUnwindSafe for Made {}

impl Made {
    fn get<T: Serialize + DeserializeOwned + Send + Sync + 'static>(&self) -> Result<&T> {
        if self.decoded.get().is_none() {
            let bytes = self.encoded.fetch()?;
            let _decoding = self.decoding.locked();
            if self.decoded.get().is_none() {
                let value: T = decode(&bytes)?;
                self.decoded.get_or_init(|| Box::new(value));
            }
        }
        self.decoded.get().and_then(|it| it.downcast_ref()).ok_or_else(malformed)
    }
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
        let encoded = || encode(&value).map_err(|error| error.context("cannot share the value"));
        let origin =
            if is_sink() { Origin::Sink } else { Origin::Source(SharedValue::new(encoded()?)) };
        Ok(Self(Value::Here(Arc::new(value), origin)))
    }

    pub(super) fn of_call(encoded: Arc<SharedValue>) -> Self {
        let made = Made { encoded, decoded: OnceLock::new(), decoding: Mutex::default() };
        Self(Value::Result(Arc::new(made), Made::get))
    }

    fn encoded(&self) -> Result<Arc<SharedValue>> {
        self.in_source().cloned().ok_or_else(stays_in_the_sink)
    }

    fn sent_as(id: ObjectId) -> Result<Self> {
        let ObjectId::Shared(id) = id else { return Err(malformed()) };
        Ok(Self(Value::Here(sink_side::shared::get(id, decode)?, Origin::Sent(id))))
    }
}

impl<T> Shared<T> {
    /// The value. If it is a call's result, this waits for the call, and fetches it once.
    ///
    /// # Errors
    /// That of the call, or [`Cancelled`](crate::ErrorKind::Cancelled) if the only copy has been lost.
    #[inline]
    pub fn try_get(this: &Self) -> Result<&T> {
        match &this.0 {
            Value::Here(value, _) => Ok(value),
            Value::Result(made, get) => get(made),
        }
    }

    /// The end of the call whose result this is. Any other value's event has fired.
    pub fn event(this: &Self) -> Event {
        let fired = || event::Event::ended(Name::SHARED, Ok(()));
        Event::new(this.in_source().and_then(|value| value.event()).unwrap_or_else(fired))
    }

    fn in_source(&self) -> Option<&Arc<SharedValue>> {
        match &self.0 {
            Value::Here(_, Origin::Source(encoded)) => Some(encoded),
            Value::Result(made, _) => Some(&made.encoded),
            Value::Here(..) => None,
        }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Value::Here(value, origin) => Value::Here(value.clone(), origin.clone()),
            Value::Result(made, get) => Value::Result(made.clone(), *get),
        })
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    #[track_caller]
    fn deref(&self) -> &T {
        match Self::try_get(self) {
            Ok(value) => value,
            Err(error) => panic!("a `Shared` has no value: {error}"),
        }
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
        nested::serialize_shared(self, || Self::try_get(self), serializer)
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
        match self.0 {
            Value::Here(_, Origin::Sent(id)) => Some(ObjectId::Shared(id)),
            _ => self.in_source().map(|encoded| encoded.id()),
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
