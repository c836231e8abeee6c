//! Events that the program fires itself.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::event::Event;
use crate::codec::nested::{self, Arrival, Departure};
use crate::is_sink;
use crate::schedule::event;
use crate::schedule::name::Name;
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
        if let (Inner::Here(trigger), false) = (&self.0, is_sink())
            && let Some(index) = nested::depart(Departure::UserEvent(trigger.clone()))
        {
            return serializer.serialize_u64(index);
        }
        Err(ser::Error::custom(nested::refuse(
            "a `UserEvent` travels only from the source, in the arguments of a call",
        )))
    }
}

/// Works only for the arguments of a call to a sink.
impl<'de> Deserialize<'de> for UserEvent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let index = u64::deserialize(deserializer)?;
        Ok(Self(match (nested::departure(index), nested::arrival(index)) {
            (Some(Departure::UserEvent(trigger)), _) => Inner::Here(trigger),
            (_, Some(Arrival::UserEvent(id))) => {
                Inner::InSource(Arc::new(RemoteTrigger::keep(id).map_err(de::Error::custom)?))
            }
            _ => return Err(de::Error::custom(nested::ONLY_FROM_THE_SOURCE)),
        }))
    }
}
