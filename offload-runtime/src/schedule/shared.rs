//! The source's side of a `Shared`.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use offload_sink::process::{Role, role};
use offload_sink::wire::message::{Message, Part};
use offload_sink::wire::object::{Access, ObjectId};

use super::job::Blocking;
use super::object::{self, Object};
use super::sink::Sink;
use super::workers::UNLIMITED;
use crate::sink_side::shared::{FORGET, KEEP};
use crate::sync::Lock;
use crate::{Result, builtin};

/// The encoded value of a `Shared`, and the sinks that have it.
pub(crate) struct SharedValue {
    id: u64,
    bytes: Vec<u8>,
    sinks: Mutex<Vec<Weak<Sink>>>,
}

impl SharedValue {
    pub(crate) fn new(bytes: Vec<u8>) -> Arc<Self> {
        Arc::new(Self { id: object::new_id(), bytes, sinks: Mutex::default() })
    }

    fn is_in(&self, sink: &Arc<Sink>) -> bool {
        self.sinks.locked().iter().any(|known| known.as_ptr() == Arc::as_ptr(sink))
    }
}

impl Object for SharedValue {
    fn id(&self) -> ObjectId {
        ObjectId::Shared(self.id)
    }

    fn size_since(&self, id: u64) -> usize {
        if self.id >= id { self.bytes.len() } else { 0 }
    }

    fn bring_to(&self, sink: &Arc<Sink>, _: Access, blocking: Blocking) -> Result<bool> {
        if blocking == Blocking::Forbidden {
            return Ok(self.is_in(sink));
        }
        // Asked with the control lane in hand, so that only one of several calls sends it.
        let mut control = sink.control();
        if !self.is_in(sink) {
            let parts = vec![Part::Borrowed(&self.bytes)];
            control.call(&KEEP, &Message { parts, ..builtin::message(&self.id) })?;
            let mut sinks = self.sinks.locked();
            sinks.retain(|sink| sink.upgrade().is_some_and(|sink| !sink.is_dead()));
            sinks.push(Arc::downgrade(sink));
        }
        Ok(true)
    }
}

impl Drop for SharedValue {
    fn drop(&mut self) {
        if role() == Role::Source {
            let sinks = mem::take(&mut *self.sinks.locked());
            sinks.iter().filter_map(Weak::upgrade).for_each(|sink| free(sink, self.id));
        }
    }
}

/// Values that are dropped while one control call runs all go with the next.
fn free(sink: Arc<Sink>, id: u64) {
    let mut holdings = sink.holdings();
    holdings.garbage.push(id);
    if holdings.garbage.len() > 1 || sink.is_dead() {
        return;
    }
    drop(holdings);
    // After a long shortage of threads, the values stay until the sink ends.
    let _ = UNLIMITED.insist(move || {
        let mut control = sink.control();
        let ids = mem::take(&mut sink.holdings().garbage);
        let _ = control.call(&FORGET, &builtin::message(&ids));
    });
}
