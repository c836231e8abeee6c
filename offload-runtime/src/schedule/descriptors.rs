//! What a call that passes descriptors needs of its sink.

use std::sync::Arc;

use offload_sink::wire::object::{Access, ObjectId};

use super::object::{Object, Table};
use super::outgoing::Blocking;
use super::sink::Sink;
use crate::{Error, Result};

/// Has the call of `table` fail unless its sink can pass descriptors. It then goes only to an empty lane,
/// since the kernel limits how many may be on their way.
pub(crate) fn require(table: &mut Table) {
    table.push(Arc::new(Passage), Access::Read);
}

pub(super) fn are_required(table: &Table) -> bool {
    table.has(Passage.id())
}

struct Passage;

impl Object for Passage {
    /// No message names it.
    fn id(&self) -> ObjectId {
        ObjectId::Range { at: 0, len: 0 }
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn bring_to(&self, sink: &Arc<Sink>, _: Access, blocking: Blocking) -> Result<bool> {
        let ready = sink.link.prepare_for_descriptors(blocking == Blocking::Forbidden);
        ready.map_err(|error| Error::from_failure(&error.into()))
    }
}
