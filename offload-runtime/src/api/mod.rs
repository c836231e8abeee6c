//! The public types.

pub(crate) mod attributes;
pub(crate) mod buffer;
pub(crate) mod call;
pub(crate) mod call_handle;
pub(crate) mod engine;
pub(crate) mod engine_info;
pub(crate) mod event;
mod hardware;
pub(crate) mod hosted;
pub(crate) mod items;
pub(crate) mod map;
pub(crate) mod pipeline;
pub(crate) mod place;
pub(crate) mod pool;
pub(crate) mod process;
pub(crate) mod resident;
pub(crate) mod run_function;
pub(crate) mod sandbox;
pub(crate) mod shared;
pub(crate) mod user_event;
