//! Places: where calls can go.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use super::call::{Call, Venue};
use super::hold::{HeldQueue, Hold};
use super::intake::Defaults;
use super::mapping::Mapping;
use super::pool::Pool;
use super::pool::seats::Seats;
use super::queue::CallQueue;
use super::sink::Sink;
use super::succession::Succession;

/// The scheduler's form of a place, which cannot be named outside this crate.
pub struct Destination(pub(crate) Target);

/// A place, which this keeps alive.
#[derive(Clone)]
pub(crate) enum Target {
    Pipeline(Arc<HeldQueue>),
    Process(Arc<Hold>),
    Pool(Arc<Pool>),
    Map(Arc<Mapping>),
}

impl Target {
    /// Whether its calls run in `sink`.
    pub(super) fn is_in(&self, sink: &Arc<Sink>) -> bool {
        match self {
            Self::Pipeline(held) => Arc::ptr_eq(&held.queue.sink, sink),
            Self::Process(hold) => Arc::ptr_eq(&hold.0.sink, sink),
            Self::Pool(_) | Self::Map(_) => false,
        }
    }

    /// Whether it is `queue`, or has it.
    pub(super) fn has(&self, queue: &Arc<CallQueue>) -> bool {
        match self {
            Self::Pipeline(held) => Arc::ptr_eq(&held.queue, queue),
            Self::Pool(pool) => {
                queue.intake().is_some_and(|intake| ptr::addr_eq(&*intake.pool, &*pool.0))
            }
            place => place.is_in(&queue.sink),
        }
    }
}

/// Where one call queues at its place. Only that of a `map` keeps the place alive.
#[derive(Clone)]
pub(super) enum Route {
    Queue(Arc<CallQueue>),
    Pool(Arc<Seats>),
    Map(Arc<Mapping>),
    Succession(Arc<Succession>),
}

impl Route {
    pub(super) fn venue(&self) -> Arc<dyn Venue> {
        match self {
            Self::Queue(queue) => queue.clone(),
            Self::Pool(seats) => seats.clone(),
            Self::Map(mapping) => mapping.clone(),
            Self::Succession(succession) => succession.clone(),
        }
    }

    #[inline]
    pub(super) fn pool(&self) -> Option<&Arc<Seats>> {
        match self {
            Self::Pool(seats) => Some(seats),
            Self::Map(mapping) => Some(&mapping.pool.0),
            Self::Queue(_) | Self::Succession(_) => None,
        }
    }

    /// The queue that has `call` now, if one has.
    pub(super) fn queue_of(&self, call: &Call) -> Option<Arc<CallQueue>> {
        match self {
            Self::Queue(queue) => match queue.intake().filter(|_| call.label.may_move()) {
                Some(intake) => (&*intake.pool as &dyn Any).downcast_ref::<Seats>()?.queue_of(call),
                None => Some(queue.clone()),
            },
            Self::Succession(succession) => Some(succession.queue()),
            route => route.pool()?.queue_of(call),
        }
    }

    pub(super) fn defaults(&self) -> Defaults {
        match self {
            Self::Queue(queue) => queue.intake().map(|intake| intake.defaults).unwrap_or_default(),
            route => route.pool().map(|seats| seats.settings.defaults).unwrap_or_default(),
        }
    }
}
