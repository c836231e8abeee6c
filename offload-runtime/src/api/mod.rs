//! The public types.

pub(crate) mod attributes;
pub(crate) mod engine;
pub(crate) mod hooks;
