//! Read-only values that are sent once to each process.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use offload_sink::function::Incoming;
use offload_sink::wire::object::{Access, ObjectId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{Arguments, Handle, malformed, put_object, take_object, value};
use crate::schedule::shared::SharedValue;
use crate::{Error, Result, is_sink, sink_side};

/// A read-only value that many calls take, as a `&Shared<T>` parameter.
///
/// It is encoded once, sent to each process when a call there first needs it, and freed there when its
/// last clone in the source is dropped. That first call decodes it, which counts towards its
/// [`kill_after`](crate::Call::kill_after).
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
    /// None in a sink.
    encoded: Option<Arc<SharedValue>>,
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
            Ok(SharedValue::new(bytes))
        };
        let encoded = (!is_sink()).then(encode).transpose();
        let encoded = encoded.map_err(|error: Error| error.context("cannot share the value"))?;
        Ok(Self { value: Arc::new(value), encoded })
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), encoded: self.encoded.clone() }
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
        let encoded = self.encoded.as_ref().ok_or_else(super::stays_in_the_sink)?;
        put_object(encoded.clone(), access, arguments);
        Ok(())
    }

    unsafe fn receive(access: Access, request: &mut Incoming<'_>) -> Result<(Self, ())> {
        let (_, ObjectId::Shared(id)) = take_object(access, request)? else {
            return Err(malformed());
        };
        let value = sink_side::shared::get(id, |mut bytes| value::decode_as::<T, T>(&mut bytes))?;
        Ok((Self { value, encoded: None }, ()))
    }

    fn give_back(self, (): ()) -> Result<()> {
        Ok(())
    }
}
