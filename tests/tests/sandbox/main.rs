//! Sandboxes: each promise, tried from inside a sink, on things that the test has made.

mod attempts;
mod bounds;
mod grants;
mod ordinary;
mod refusals;
mod scene;
mod start;
mod support;
