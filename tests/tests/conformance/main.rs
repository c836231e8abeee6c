//! The conformance suite: what every engine must do.
//!
//! It runs on the engines in `OFFLOAD_ENGINES`. For another target, `OFFLOAD_IMAGE` names this same
//! suite built for it, and `OFFLOAD_TEST_ARCH` the architecture on which the sinks must turn out to run.

mod arrays;
mod asynchronous;
mod buffers;
mod declared;
mod descriptors;
mod dropping;
mod errors;
mod failure;
mod hooks;
mod killing;
mod layouts;
mod libraries;
mod maps;
mod memory;
mod model;
mod nested;
mod order;
mod output;
mod parts;
mod places;
mod pools;
mod processes;
mod residents;
mod retries;
mod reverse;
mod scattered;
mod serde_types;
mod services;
mod sharing;
mod signatures;
mod slices;
mod staying;
mod support;
mod surroundings;
mod timing;
mod views;
