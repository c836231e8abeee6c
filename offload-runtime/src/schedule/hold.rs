//! What keeps a process from being shut down.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use offload_sink::process::{Role, role};

use super::closing;
use super::process::Process;
use super::queue::CallQueue;

pub(crate) struct Hold(pub(crate) Arc<Process>);

impl Hold {
    pub(super) fn new(process: &Arc<Process>) -> Self {
        process.holds.fetch_add(1, Relaxed);
        Self(process.clone())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.0.holds.fetch_sub(1, AcqRel) == 1 {
            closing::when_unused(&self.0);
        }
    }
}

/// A queue that keeps its process alive, and that is not lent to another thread.
pub(crate) struct HeldQueue {
    pub(crate) queue: Arc<CallQueue>,
    _hold: Hold,
}

impl HeldQueue {
    pub(crate) fn new(process: &Arc<Process>, queue: Arc<CallQueue>) -> Arc<Self> {
        queue.holders.fetch_add(1, Relaxed);
        Arc::new(Self { queue, _hold: Hold::new(process) })
    }
}

impl Drop for HeldQueue {
    fn drop(&mut self) {
        self.queue.holders.fetch_sub(1, Relaxed);
        // `max_calls` may have waited for this.
        if self.queue.intake().is_some() && role() == Role::Source {
            self.queue.notify();
        }
    }
}
