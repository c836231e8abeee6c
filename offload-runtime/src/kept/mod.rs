//! What a sink keeps from one call to the next.

pub(crate) mod libraries;
pub(crate) mod residents;
pub(crate) mod shared;
pub(crate) mod thread_bound;
