//! Handles inside serde values.

mod buffers;
mod others;
