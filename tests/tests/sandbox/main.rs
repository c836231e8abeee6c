//! Sandboxes: each promise, tried from inside a sink, on things that the test has made.

mod attempts;
mod attribute;
mod bounds;
mod grants;
mod hostile;
mod ordinary;
mod refusals;
mod scene;
mod start;
mod support;
