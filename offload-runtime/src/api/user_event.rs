//! Events that the program fires itself.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::event::Event;
use crate::codec::nested::{self, Found};
use crate::is_sink;
use crate::schedule::reverse::{RemoteSignal, Signal};
use crate::schedule::task::{Name, Task};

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
    Here(Arc<Signal>),
    InSource(Arc<RemoteSignal>),
}

impl UserEvent {
    /// One that has not fired.
    pub fn new() -> Self {
        Self(Inner::Here(Signal::new()))
    }

    /// The event to wait for, or to queue calls after. Only the source can do either.
    pub fn event(&self) -> Event {
        match &self.0 {
            Inner::Here(signal) => Event::new(signal.task.clone()),
            Inner::InSource(_) => Event::new(Task::manual(Name::Other("UserEvent"))),
        }
    }

    /// Fires the event, unless it has fired. In a sink, this returns once the source knows.
    pub fn signal(&self) {
        match &self.0 {
            Inner::Here(signal) => signal.fire(),
            Inner::InSource(signal) => signal.fire(),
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
        match &self.0 {
            Inner::Here(signal) if !is_sink() && nested::note(Found::Signal(signal.clone())) => {
                serializer.serialize_u64(signal.export())
            }
            _ => Err(ser::Error::custom(nested::refuse(
                "a `UserEvent` travels only from the source, in the arguments of a call",
            ))),
        }
    }
}

/// Works only for the arguments of a call to a sink.
impl<'de> Deserialize<'de> for UserEvent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = u64::deserialize(deserializer)?;
        let inner = match is_sink() {
            true => RemoteSignal::retain(id).map(|signal| Inner::InSource(Arc::new(signal))),
            // The codec is checking that the arguments will arrive equal.
            false => Signal::find(id).map(Inner::Here),
        };
        inner.map(Self).map_err(de::Error::custom)
    }
}
