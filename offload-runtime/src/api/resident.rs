//! Objects that stay in the sink.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use offload_sink::function::Incoming;
use offload_sink::wire::object::Access;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::codec::nested::{self, Arrival, Departure};
use crate::codec::{Arguments, Handle, MoveHandle, WriteHandle, put_object, take_object};
use crate::schedule::resident::ResidentValue;
use crate::sink_side::residents::{self, Entry};
use crate::sink_side::thread_bound::ThreadBound;
use crate::{Error, Result, is_sink};

const OFF_ITS_THREAD: &str = "a `Resident` is usable only in the sink, on the thread that made it; \
    make it and use it in offloaded functions, and not on threads that they start";

/// A handle on a value that stays on the pipeline thread that made it. The value needs no serde, and
/// need not be `Send`.
///
/// A function returns one, bare or inside another value, and later functions take it as a whole
/// parameter: by `&`, by `&mut` or by value. Such a call runs on the value's pipeline, whatever is
/// installed. Dropping the handle drops the value there. A [`Pool`](crate::Pool) cannot return one.
///
/// ```
/// use std::collections::HashSet;
/// use offload::{Resident, offload};
///
/// #[offload]
/// fn new_set() -> Resident<HashSet<u64>> {
///     Resident::new(HashSet::new())
/// }
///
/// #[offload]
/// fn insert(set: &mut Resident<HashSet<u64>>, key: u64) -> bool {
///     set.get_mut().insert(key)
/// }
///
/// let mut set = new_set();
/// assert!(insert(&mut set, 7));
/// assert!(!insert(&mut set, 7));
/// ```
pub struct Resident<T: 'static>(Inner<T>);

enum Inner<T> {
    /// In the sink.
    Here(ThreadBound<Rc<T>>),
    InSink(Arc<ResidentValue>),
    /// The copy that the codec makes and drops, to check that a result will arrive equal.
    Rehearsal,
}

impl<T: 'static> Resident<T> {
    /// Makes `value` a resident of this thread.
    ///
    /// # Panics
    /// In the source.
    #[track_caller]
    pub fn new(value: T) -> Self {
        assert!(is_sink(), "{OFF_ITS_THREAD}");
        Self::here(Rc::new(value))
    }

    /// The value.
    ///
    /// # Panics
    /// In the source, or on another thread than the one that made it.
    #[track_caller]
    #[inline]
    pub fn get(&self) -> &T {
        self.value().expect(OFF_ITS_THREAD)
    }

    /// The value, to change.
    ///
    /// # Panics
    /// As for [`get`](Self::get).
    #[track_caller]
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        let Inner::Here(value) = &mut self.0 else { panic!("{OFF_ITS_THREAD}") };
        let value = Rc::get_mut(value.get_mut().expect(OFF_ITS_THREAD));
        value.expect(
            "this `Resident` was returned by reference, so it is shared; return it by value",
        )
    }

    fn here(value: Rc<T>) -> Self {
        Self(Inner::Here(ThreadBound::new(value)))
    }

    fn value(&self) -> Option<&Rc<T>> {
        let Inner::Here(value) = &self.0 else { return None };
        value.get()
    }
}

impl<T: 'static> fmt::Debug for Resident<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resident").finish_non_exhaustive()
    }
}

/// Works only for the result of a call to a sink.
impl<T: 'static> Serialize for Resident<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let index = self.value().map(|value| nested::depart(Departure::Resident(value.clone())));
        let refusal = match (&self.0, index) {
            (_, Some(Some(index))) => return serializer.serialize_u64(index),
            (Inner::Here(_), None) => OFF_ITS_THREAD,
            _ => {
                "a `Resident` can be returned, or be a whole parameter; give it a parameter of its own"
            }
        };
        Err(ser::Error::custom(nested::refuse(refusal)))
    }
}

/// Works only for the result of a call to a sink.
impl<'de, T: 'static> Deserialize<'de> for Resident<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let index = u64::deserialize(deserializer)?;
        if is_sink() && nested::is_encoding() {
            return Ok(Self(Inner::Rehearsal));
        }
        match nested::arrival(index) {
            Some(Arrival::Resident(value)) => Ok(Self(Inner::InSink(value))),
            _ => Err(de::Error::custom(nested::ONLY_FROM_A_SINK)),
        }
    }
}

impl<T: 'static> Handle for Resident<T> {
    /// Where to keep what the parameter holds afterwards, if it was taken out.
    type Receipt = Option<Entry>;

    #[inline]
    fn attach(&self, access: Access, arguments: &mut Arguments<'_>) -> Result<()> {
        let Inner::InSink(resident) = &self.0 else { return Err(super::stays_in_the_sink()) };
        put_object(resident.clone(), access, arguments);
        Ok(())
    }

    #[inline(always)]
    unsafe fn receive(access: Access, request: &mut Incoming<'_>) -> Result<(Self, Self::Receipt)> {
        let lent = residents::lend(take_object(access, request)?.1, access);
        let gone = || Error::misuse("the value of its `Resident` was lost in an earlier call");
        let (value, entry) = lent.ok_or_else(gone)?;
        Ok((Self::here(value.downcast().map_err(|_| gone())?), entry))
    }

    #[inline(always)]
    fn give_back(self, entry: Option<Entry>) -> Result<()> {
        let Some(entry) = entry else { return Ok(()) };
        let value = if let Inner::Here(value) = self.0 { value.into_inner() } else { None };
        value.map(|value| entry.put_back(value)).ok_or_else(|| Error::misuse(OFF_ITS_THREAD))
    }
}

impl<T: 'static> WriteHandle for Resident<T> {}

impl<T: 'static> MoveHandle for Resident<T> {}
