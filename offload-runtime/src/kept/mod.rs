//! What a sink keeps from one call to the next, and the hooks that set that up and take it down.

pub(crate) mod hooks;
pub(crate) mod libraries;
pub(crate) mod residents;
pub(crate) mod shared;
pub(crate) mod thread_bound;
