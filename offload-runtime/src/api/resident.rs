//! Objects that stay in the sink.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use offload_sink::function::Incoming;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::builtin;
use crate::codec::nested::{self, Found};
use crate::codec::{Arguments, Handle, Mode, MoveHandle, WriteHandle};
use crate::kept::residents;
use crate::kept::thread_bound::ThreadBound;
use crate::schedule::handles::ResidentRef;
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
    /// In the sink, with the id under which it is kept if it is returned.
    Here(ThreadBound<Rc<T>>, u64),
    InSink(Arc<ResidentRef>),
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
    pub fn get(&self) -> &T {
        self.value().expect(OFF_ITS_THREAD)
    }

    /// The value, to change.
    ///
    /// # Panics
    /// As for [`get`](Self::get).
    #[track_caller]
    pub fn get_mut(&mut self) -> &mut T {
        let Inner::Here(value, _) = &mut self.0 else { panic!("{OFF_ITS_THREAD}") };
        let value = Rc::get_mut(value.get_mut().expect(OFF_ITS_THREAD));
        value.expect(
            "this `Resident` was returned by reference, so it is shared; return it by value",
        )
    }

    fn here(value: Rc<T>) -> Self {
        Self(Inner::Here(ThreadBound::new(value), residents::new_id()))
    }

    fn value(&self) -> Option<&Rc<T>> {
        let Inner::Here(value, _) = &self.0 else { return None };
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
        let refusal = match (&self.0, self.value()) {
            (Inner::Here(_, id), Some(value))
                if nested::note(Found::Resident(*id, value.clone())) =>
            {
                return serializer.serialize_u64(*id);
            }
            (Inner::Here(..), None) => OFF_ITS_THREAD,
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
        let id = u64::deserialize(deserializer)?;
        if is_sink() && nested::is_encoding() {
            return Ok(Self(Inner::Rehearsal));
        }
        nested::arrival(id).map(|resident| Self(Inner::InSink(resident))).map_err(de::Error::custom)
    }
}

impl<T: 'static> Handle for Resident<T> {
    /// The id under which to keep what the parameter holds afterwards.
    type Ticket = u64;

    fn attach(&self, _: Mode, arguments: &mut Arguments<'_>) -> Result<()> {
        let Inner::InSink(resident) = &self.0 else { return Err(super::stays_in_the_sink()) };
        builtin::put(&mut arguments.message, &resident.id);
        arguments.handles().residents.push(resident.clone());
        Ok(())
    }

    unsafe fn receive(mode: Mode, request: &mut Incoming<'_>) -> Result<(Self, u64)> {
        let id = builtin::take(&mut request.misc)?;
        let value = if mode == Mode::Read { residents::get(id) } else { residents::remove(id) };
        let gone = || Error::misuse("the value of its `Resident` was lost in an earlier call");
        Ok((Self::here(value.and_then(|value| value.downcast().ok()).ok_or_else(gone)?), id))
    }

    fn give_back(self, id: u64) -> Result<()> {
        residents::keep(id, self.value().ok_or_else(|| Error::misuse(OFF_ITS_THREAD))?.clone());
        Ok(())
    }
}

impl<T: 'static> WriteHandle for Resident<T> {}

impl<T: 'static> MoveHandle for Resident<T> {}
