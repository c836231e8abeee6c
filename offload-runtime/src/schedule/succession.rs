//! The queues that a call with `retries` goes to on an automatic process, which is replaced when it dies.

use std::panic::RefUnwindSafe;
use std::sync::{Arc, LazyLock, Mutex};

use super::call::{Call, Venue};
use super::queue::CallQueue;
use super::workers::Workers;
use crate::Result;
use crate::sync::Lock;

/// One thread, so that retried calls keep their order.
static MOVER: LazyLock<Arc<Workers>> = LazyLock::new(|| Workers::new(Some(1)));

pub(super) struct Succession {
    queue: Mutex<Arc<CallQueue>>,
    /// Gives the queue for retries in the next process, and blocks while that starts.
    successor: Box<dyn Fn() -> Result<Arc<CallQueue>> + Send + Sync + RefUnwindSafe>,
}

impl Succession {
    pub(super) fn new(
        first: Arc<CallQueue>,
        successor: impl Fn() -> Result<Arc<CallQueue>> + Send + Sync + RefUnwindSafe + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { queue: Mutex::new(first), successor: Box::new(successor) })
    }

    /// Where the call is now.
    pub(super) fn queue(&self) -> Arc<CallQueue> {
        self.queue.locked().clone()
    }

    fn move_on(&self, call: &Call) -> Result<()> {
        let next = (self.successor)()?;
        next.sink.driver.start()?;
        let dead = std::mem::replace(&mut *self.queue.locked(), next.clone());
        drop(dead);
        next.push(call.clone());
        next.notify();
        Ok(())
    }
}

impl Venue for Succession {
    fn take_ready(self: Arc<Self>, call: Call) {
        self.queue().take_ready(call);
    }

    fn note_dropout(self: Arc<Self>) {
        self.queue().note_dropout();
    }

    fn take_back(self: Arc<Self>, calls: Vec<Call>) {
        for call in calls {
            let fail =
                |call: &Call, error: crate::Error| _ = call.drop_out(error.in_call(call.name()));
            let (succession, moved) = (self.clone(), call.clone());
            let work =
                move || succession.move_on(&moved).unwrap_or_else(|error| fail(&moved, error));
            MOVER.run(work).unwrap_or_else(|error| fail(&call, error));
        }
    }
}
