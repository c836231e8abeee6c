//! The public types.

pub(crate) mod engine;
