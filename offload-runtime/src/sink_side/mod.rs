//! The runtime's part in a sink: the state that outlasts a call, the run functions that look after it,
//! and the way back to the source.

pub(crate) mod buffers;
pub(crate) mod control;
#[cfg(feature = "tracing")]
pub(crate) mod events;
pub(crate) mod generators;
pub(crate) mod hooks;
pub(crate) mod libraries;
pub(crate) mod residents;
pub(crate) mod reverse;
pub(crate) mod shared;
pub(crate) mod stand_in;
pub(crate) mod thread_bound;
