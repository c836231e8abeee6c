//! Places: where calls can go.

use std::sync::Arc;

use super::call::Venue;
use super::hold::{HeldQueue, Hold};
use super::pool::{Pool, Seats};
use super::queue::CallQueue;
use super::sink::Sink;

/// A place, which this keeps alive.
#[derive(Clone)]
pub(crate) enum Target {
    Pipeline(Arc<HeldQueue>),
    Process(Arc<Hold>),
    Pool(Arc<Pool>),
}

impl Target {
    /// Whether its calls run in `sink`.
    pub(super) fn is_in(&self, sink: &Arc<Sink>) -> bool {
        match self {
            Self::Pipeline(held) => Arc::ptr_eq(&held.queue.sink, sink),
            Self::Process(hold) => Arc::ptr_eq(&hold.0.sink, sink),
            Self::Pool(_) => false,
        }
    }
}

/// Where one call queues at its place. This does not keep the place alive.
#[derive(Clone)]
pub(super) enum Route {
    Queue(Arc<CallQueue>),
    Pool(Arc<Seats>),
}

impl Route {
    pub(super) fn venue(&self) -> Arc<dyn Venue> {
        match self {
            Self::Queue(queue) => queue.clone(),
            Self::Pool(seats) => seats.clone(),
        }
    }
}
