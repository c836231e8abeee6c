//! The source's side of a `Resident`.

use std::any::Any;
use std::sync::Arc;

use offload_sink::process::{Role, role};
use offload_sink::wire::message::Message;
use offload_sink::wire::object::{Access, ObjectId, ObjectName};

use super::builtins;
use super::call::Outcome;
use super::hold::HeldQueue;
use super::object::Object;
use super::process::Process;
use super::queue::CallQueue;
use crate::Result;
use crate::sink_side::residents;

/// A value that lives on a pipeline's thread. Dropping this drops it there.
pub(crate) struct ResidentValue {
    id: ObjectId,
    home: Arc<HeldQueue>,
}

impl Object for ResidentValue {
    #[inline]
    fn id(&self) -> ObjectId {
        self.id
    }

    #[inline]
    fn needs_staging(&self) -> bool {
        false
    }

    #[inline]
    fn home(&self) -> Option<&Arc<HeldQueue>> {
        Some(&self.home)
    }
}

impl Drop for ResidentValue {
    fn drop(&mut self) {
        if role() == Role::Source {
            let objects = vec![ObjectName { id: self.id, access: Access::Move }];
            let message = Message { objects, ..Message::default() };
            builtins::post(&self.home.queue, &residents::DROP, message);
        }
    }
}

/// Makes the handles on the values that a call has left on the pipeline of `queue`.
pub(super) fn adopt(
    process: &Arc<Process>,
    queue: &Arc<CallQueue>,
    objects: &[ObjectName],
) -> Result<Box<dyn Any + Send>> {
    let home = HeldQueue::new(process, queue.clone());
    let value = |object: &ObjectName| Arc::new(ResidentValue { id: object.id, home: home.clone() });
    let values: Vec<_> = objects.iter().map(value).collect();
    Ok(Box::new(values))
}

/// What [`adopt`] made for a reply, in the order of its table.
#[inline]
pub(crate) fn adopted(outcome: &Outcome) -> &[Arc<ResidentValue>] {
    outcome.made.as_ref().and_then(|made| made.downcast_ref::<Vec<_>>()).map_or(&[], Vec::as_slice)
}
