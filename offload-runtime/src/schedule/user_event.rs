//! The source's side of a `UserEvent`. A sink signals one through its channel.

use std::sync::{Arc, Weak};

use offload_sink::process::{Role, role};
use offload_sink::wire::object::{Access, ObjectId};

use super::call::Call;
use super::event::Event;
use super::grants::{Grant, Granted};
use super::name::Name;
use super::object::{self, Object};
use super::outgoing::Blocking;
use super::sink::Sink;
use super::switchboard;
use crate::{Error, ErrorKind, Result};

/// The right to fire a user event. When the last is dropped, the event's waiters are cancelled.
pub(crate) struct Trigger {
    id: u64,
    call: Call,
    this: Weak<Self>,
}

impl Trigger {
    pub(crate) fn new() -> Arc<Self> {
        let call = Call::manual(Name::USER_EVENT);
        call.mark_seen();
        Arc::new_cyclic(|this| Self { id: object::new_id(), call, this: this.clone() })
    }

    pub(crate) fn event(&self) -> Event {
        Event::new(self.call.clone(), Weak::new())
    }

    pub(crate) fn fire(&self) {
        self.end(Ok(()));
    }

    fn end(&self, result: Result<()>) {
        if role() != Role::Forked {
            self.call.finish(result.map(|()| None), None);
        }
    }
}

impl Object for Trigger {
    fn id(&self) -> ObjectId {
        ObjectId::UserEvent(self.id)
    }

    fn bring_to(&self, sink: &Arc<Sink>, _: Access, _: Blocking) -> Result<bool> {
        switchboard::serve(sink).map(|()| true)
    }

    fn grant(&self, sink: &Arc<Sink>) -> Option<Grant> {
        Some(sink.grants.lend(self.id, self.this.upgrade()?))
    }
}

impl Granted for Trigger {
    fn signal(&self) {
        self.fire();
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        if !self.call.has_ended() {
            let text = "a `UserEvent` was dropped before it was signalled";
            self.end(Err(Error::new(ErrorKind::Cancelled, text)));
        }
    }
}
