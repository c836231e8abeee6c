//! Events that the program fires itself.

use std::fmt;
use std::sync::Arc;

use offload_sink::wire::object::{Access, ObjectId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::event::Event;
use crate::Result;
use crate::codec::nested::{self, Entry, Kind, Lent, Nested};
use crate::codec::{malformed, stays_in_the_sink};
use crate::schedule::event;
use crate::schedule::name::Name;
use crate::schedule::object::Object;
use crate::schedule::user_event::Trigger;
use crate::sink_side::reverse::RemoteTrigger;

/// An event that fires when the source or a sink [signals](Self::signal) it.
///
/// It goes to a sink as an argument, also inside another value, and the sink may keep it. If the last
/// handle on either side is dropped first, whatever waits for it fails with
/// [`Cancelled`](crate::ErrorKind::Cancelled).
///
/// ```
/// use offload::{UserEvent, offload};
///
/// #[offload]
/// fn work(halfway: UserEvent) -> u32 {
///     halfway.signal();
///     7
/// }
///
/// let halfway = UserEvent::new();
/// let call = work_call(halfway.clone()).spawn();
/// halfway.event().wait()?;
/// assert_eq!(call.wait()?, 7);
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone)]
pub struct UserEvent(Inner);

#[derive(Clone)]
enum Inner {
    Here(Arc<Trigger>),
    InSource(Arc<RemoteTrigger>),
}

impl UserEvent {
    /// One that has not fired.
    pub fn new() -> Self {
        Self(Inner::Here(Trigger::new()))
    }

    /// The event to wait for, or to queue calls after. Only the source can do either.
    pub fn event(&self) -> Event {
        match &self.0 {
            Inner::Here(trigger) => Event::new(trigger.event()),
            Inner::InSource(_) => Event::new(event::Event::never(Name::USER_EVENT)),
        }
    }

    /// Fires the event, unless it has fired. In a sink, this returns once the source knows.
    pub fn signal(&self) {
        match &self.0 {
            Inner::Here(trigger) => trigger.fire(),
            Inner::InSource(trigger) => trigger.fire(),
        }
    }
}

impl Default for UserEvent {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for UserEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserEvent").finish_non_exhaustive()
    }
}

/// Works only for the arguments of a call to a sink.
impl Serialize for UserEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        nested::serialize(self, serializer)
    }
}

/// Works only for the arguments of a call to a sink.
impl<'de> Deserialize<'de> for UserEvent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        nested::deserialize(deserializer)
    }
}

impl Nested for UserEvent {
    const KIND: Kind = Kind::UserEvent;
    const NAME: &str = "UserEvent";

    fn id(&self) -> Option<ObjectId> {
        match &self.0 {
            Inner::Here(trigger) => (!crate::is_sink()).then(|| trigger.id()),
            Inner::InSource(trigger) => Some(ObjectId::UserEvent(trigger.0)),
        }
    }

    fn lend(&self, _: Access, _: bool) -> Result<Lent<Self>> {
        let Inner::Here(trigger) = &self.0 else { return Err(stays_in_the_sink()) };
        Ok(Lent { object: trigger.clone(), access: Access::Read, handle: self.clone() })
    }

    fn borrow(entry: Entry<'_>) -> Result<Self> {
        let ObjectId::UserEvent(id) = entry.id else { return Err(malformed()) };
        Ok(Self(Inner::InSource(Arc::new(RemoteTrigger::keep(id)?))))
    }

    fn alias(&self) -> Self {
        self.clone()
    }
}
