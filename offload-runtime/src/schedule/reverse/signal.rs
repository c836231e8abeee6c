//! User events. Each lives in the source, and a sink reaches it by reverse calls.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use offload_sink::function::Incoming;
use offload_sink::process::{Role, role};
use offload_sink::wire::message::Message;

use super::listener::CALLER;
use crate::builtin::{self, Builtin, Served, builtin};
use crate::schedule::task::{Name, Task};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The signals that have been sent to a sink.
static SENT: Mutex<BTreeMap<u64, Weak<Signal>>> = Mutex::new(BTreeMap::new());

/// The right to fire a user event. When the last is dropped, the event's waiters are cancelled.
pub(crate) struct Signal {
    id: u64,
    pub(crate) task: Arc<Task>,
}

impl Signal {
    pub(crate) fn new() -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let task = Task::manual(Name::Other("UserEvent"));
        task.mark_seen();
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Relaxed), task })
    }

    pub(crate) fn fire(&self) {
        if role() != Role::Forked {
            self.task.end(Ok(None));
        }
    }

    /// The id by which a sink names it.
    pub(crate) fn export(self: &Arc<Self>) -> u64 {
        SENT.locked().insert(self.id, Arc::downgrade(self));
        self.id
    }

    pub(crate) fn find(id: u64) -> Result<Arc<Self>> {
        let signal = SENT.locked().get(&id).and_then(Weak::upgrade);
        signal.ok_or_else(|| Error::new(ErrorKind::Encoding, "there is no such `UserEvent`"))
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if role() != Role::Forked {
            SENT.locked().remove(&self.id);
            let text = "a `UserEvent` was dropped before it was signalled";
            self.task.end(Err(Error::new(ErrorKind::Cancelled, text)));
        }
    }
}

/// The signals that one sink holds, each as often as it was received there. They go when it does.
#[derive(Default)]
pub(super) struct Retained(Mutex<HashMap<u64, Vec<Arc<Signal>>>>);

/// A sink's handle on a [`Signal`].
pub(crate) struct RemoteSignal(u64);

impl RemoteSignal {
    /// The call that brought the id keeps the signal alive until this has taken hold of it.
    pub(crate) fn retain(id: u64) -> Result<Self> {
        tell_source(&RETAIN, id).map(|()| Self(id))
    }

    /// Returns once the source has fired it, so that a crash afterwards cannot lose it.
    pub(crate) fn fire(&self) {
        let _ = tell_source(&FIRE, self.0);
    }
}

impl Drop for RemoteSignal {
    fn drop(&mut self) {
        let _ = tell_source(&RELEASE, self.0);
    }
}

fn tell_source(what: &Builtin, id: u64) -> Result<()> {
    super::call(what.id()?, builtin::message(&id), &[]).map(drop)
}

builtin!(RETAIN, "UserEvent::clone", serve_retain);
builtin!(RELEASE, "UserEvent::drop", serve_release);
builtin!(FIRE, "UserEvent::signal", serve_fire);

fn serve_retain(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let signal = Signal::find(builtin::take(&mut request.misc)?)?;
    with_retained(|retained| retained.entry(signal.id).or_default().push(signal));
    Ok(())
}

fn serve_release(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let id = builtin::take(&mut request.misc)?;
    let released = with_retained(|retained| match retained.get_mut(&id) {
        Some(handles) if handles.len() > 1 => handles.pop(),
        _ => retained.remove(&id)?.pop(),
    });
    drop(released);
    Ok(())
}

fn serve_fire(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    Signal::find(builtin::take(&mut request.misc)?)?.fire();
    Ok(())
}

fn with_retained<T>(change: impl FnOnce(&mut HashMap<u64, Vec<Arc<Signal>>>) -> T) -> T {
    CALLER.with_borrow(|caller| {
        change(&mut caller.as_ref().expect("inside a reverse call").0.locked())
    })
}
