//! Objects that stay in the sink.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use offload_sink::function::Incoming;
use offload_sink::wire::object::{Access, ObjectId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::nested::{self, Kind, Lent, Nested, NewResident};
use crate::codec::{
    Arguments, Handle, MoveHandle, WriteHandle, malformed, put_object, stays_in_the_sink,
    take_object,
};
use crate::schedule::object::Object;
use crate::schedule::resident::ResidentValue;
use crate::sink_side::residents::{self, Entry};
use crate::sink_side::thread_bound::ThreadBound;
use crate::{Error, Result, is_sink};

const OFF_ITS_THREAD: &str = "a `Resident` is usable only in the sink, on the thread that made it; \
    make it and use it in offloaded functions, and not on threads that they start";

/// A handle on a value that stays on the pipeline thread that made it. The value needs no serde, and
/// need not be `Send`.
///
/// A function returns one, and later functions take it by `&`, by `&mut` or by value, in each case bare
/// or inside another value. Such a call runs on the value's pipeline, whatever is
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

enum Inner<T: 'static> {
    /// In the sink.
    Here(ThreadBound<Here<T>>),
    InSink(Arc<ResidentValue>),
    /// The copy that the codec makes and drops, to check that a value will arrive equal.
    Rehearsal,
}

struct Here<T: 'static> {
    /// Taken only as this ends.
    value: Option<Rc<T>>,
    /// Where the value goes back when this is dropped, if it was lent inside another value.
    lent_as: Option<ObjectId>,
}

impl<T: 'static> Drop for Here<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some((id, value)) = self.lent_as.and_then(|id| Some((id, self.value.take()?))) {
            residents::put_back(id, value);
        }
    }
}

impl<T: 'static> Resident<T> {
    /// Makes `value` a resident of this thread.
    ///
    /// # Panics
    /// In the source.
    #[track_caller]
    pub fn new(value: T) -> Self {
        assert!(is_sink(), "{OFF_ITS_THREAD}");
        Self::here(Rc::new(value), None)
    }

    /// The value.
    ///
    /// # Panics
    /// In the source, or on another thread than the one that made it.
    #[track_caller]
    #[inline]
    pub fn get(&self) -> &T {
        self.state().and_then(|here| here.value.as_deref()).expect(OFF_ITS_THREAD)
    }

    /// The value, to change.
    ///
    /// # Panics
    /// As for [`get`](Self::get).
    #[track_caller]
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        let Inner::Here(here) = &mut self.0 else { panic!("{OFF_ITS_THREAD}") };
        let value = here.get_mut().expect(OFF_ITS_THREAD).value.as_mut().and_then(Rc::get_mut);
        value.expect(
            "this `Resident` is shared: an iterator has it by `&`, and must be dropped first, or it was \
             returned by reference, and must be returned by value",
        )
    }

    fn here(value: Rc<T>, lent_as: Option<ObjectId>) -> Self {
        Self(Inner::Here(ThreadBound::new(Here { value: Some(value), lent_as })))
    }

    #[inline]
    fn state(&self) -> Option<&Here<T>> {
        let Inner::Here(here) = &self.0 else { return None };
        here.get()
    }
}

fn lost() -> Error {
    Error::misuse(
        "the value of its `Resident` was lost in an earlier call, or is in use under another name, or by an \
         iterator that has yet to be finished or dropped",
    )
}

impl<T: 'static> fmt::Debug for Resident<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resident").finish_non_exhaustive()
    }
}

/// Works only in the arguments and the result of a call to a sink.
impl<T: 'static> Serialize for Resident<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        nested::serialize(self, serializer)
    }
}

/// Works only in the arguments and the result of a call to a sink.
impl<'de, T: 'static> Deserialize<'de> for Resident<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        nested::deserialize(deserializer)
    }
}

impl<T: 'static> Nested for Resident<T> {
    const KIND: Kind = Kind::Resident;
    const NAME: &str = "Resident";

    fn id(&self) -> Option<ObjectId> {
        match &self.0 {
            Inner::InSink(resident) => Some(resident.id()),
            _ => self.state()?.lent_as,
        }
    }

    fn lend(&self, access: Access, is_exclusive: bool) -> Result<Lent<Self>> {
        let Inner::InSink(resident) = &self.0 else { return Err(stays_in_the_sink()) };
        // Behind a pointer, the handle may outlive the argument.
        let access = if access == Access::Move && !is_exclusive { Access::Write } else { access };
        Ok(Lent { object: resident.clone(), access, handle: self.alias() })
    }

    fn borrow(nested::Entry { id, access, .. }: nested::Entry<'_>) -> Result<Self> {
        // One that is moved keeps its entry until the whole argument has been read.
        let access = if access == Access::Move { Access::Write } else { access };
        let (value, _) = residents::lend(id, access).ok_or_else(lost)?;
        let value = value.downcast().map_err(|other| {
            residents::put_back(id, other);
            malformed()
        })?;
        Ok(Self::here(value, Some(id)))
    }

    fn alias(&self) -> Self {
        match &self.0 {
            Inner::InSink(resident) => Self(Inner::InSink(resident.clone())),
            _ => Self(Inner::Rehearsal),
        }
    }

    fn stand_in(&self) -> Self {
        Self(Inner::Rehearsal)
    }

    fn leave(&self) -> Result<NewResident> {
        let Some(Here { value: Some(value), lent_as }) = self.state() else {
            return Err(Error::misuse(OFF_ITS_THREAD));
        };
        let former = lent_as.filter(|_| Rc::strong_count(value) == 1);
        Ok(NewResident { value: value.clone(), former })
    }

    fn adopt(value: &Arc<ResidentValue>) -> Option<Self> {
        Some(Self(Inner::InSink(value.clone())))
    }
}

impl<T: 'static> Handle for Resident<T> {
    /// Where to keep what the parameter holds afterwards, if it was taken out.
    type Receipt = Option<Entry>;

    #[inline]
    fn attach(&self, access: Access, arguments: &mut Arguments<'_>) -> Result<()> {
        let Inner::InSink(resident) = &self.0 else { return Err(stays_in_the_sink()) };
        put_object(resident.clone(), access, arguments);
        Ok(())
    }

    #[inline(always)]
    unsafe fn receive(access: Access, request: &mut Incoming<'_>) -> Result<(Self, Self::Receipt)> {
        let lent = residents::lend(take_object(access, request)?.1, access);
        let (value, entry) = lent.ok_or_else(lost)?;
        Ok((Self::here(value.downcast().map_err(|_| lost())?, None), entry))
    }

    #[inline(always)]
    fn give_back(self, entry: Option<Entry>) -> Result<()> {
        let Some(entry) = entry else { return Ok(()) };
        let here = if let Inner::Here(here) = self.0 { here.into_inner() } else { None };
        let value = here.and_then(|mut here| here.value.take());
        value.map(|value| entry.put_back(value)).ok_or_else(|| Error::misuse(OFF_ITS_THREAD))
    }
}

impl<T: 'static> WriteHandle for Resident<T> {}

impl<T: 'static> MoveHandle for Resident<T> {}
