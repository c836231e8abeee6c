//! The untyped half of offload: becoming a sink, finding and calling run functions, and the wire
//! formats that both sides use.
//!
//! This crate is private to `offload-runtime`, and its interface changes without notice.

pub mod function;
pub mod pipeline;
pub mod process;
pub mod registry;
mod serve;
pub mod wire;
