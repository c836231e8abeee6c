//! Order, coherence and failure, written once for all links.
//!
//! Imports run one way, within each group of modules below and from each group to those above it. A lower
//! module tells a higher one through a trait, a waker or a returned value. `ARCHITECTURE.md` has the terms.

// Building blocks, which know nothing of sinks.
mod cascade;
mod combining;
mod context;
mod label;
mod locality;
pub(crate) mod name;
mod pace;
mod primitives;
mod slot;
mod time_limit;
pub(crate) mod watcher;
mod workers;

// A sink.
mod driver;
#[cfg(feature = "tracing")]
mod events;
mod functions;
mod grants;
mod notice;
mod peers;
mod reach;
pub(crate) mod sink;

// A call.
mod backlog;
mod blame;
pub(crate) mod call;
mod enclosing;
mod outgoing;
mod records;
mod retry;
mod watchdog;

// A pipeline's queue.
mod attention;
pub(crate) mod builtins;
mod flight;
pub(crate) mod intake;
mod queue;

// Processes, and the places that are made of them.
pub(crate) mod closing;
mod exit;
pub(crate) mod hold;
pub(crate) mod mapping;
pub(crate) mod place;
pub(crate) mod pool;
mod process;
mod succession;

// Waiting.
pub(crate) mod event;
pub(crate) mod pending;

// Objects, and what a sink asks of the source.
mod batch;
pub(crate) mod buffer;
pub(crate) mod descriptors;
mod dispatch;
pub(crate) mod generator;
pub(crate) mod mailbox;
pub(crate) mod object;
mod operation;
pub(crate) mod resident;
pub(crate) mod shared;
mod switchboard;
pub(crate) mod user_event;

// The ways in.
pub(crate) mod arguments;
pub(crate) mod automatic;
pub(crate) mod launch;
pub(crate) mod route;
pub(crate) mod sharing;
pub(crate) mod submit;

// What a caller does while its call runs: it answers stand-ins, and reads items.
pub(crate) mod conversation;
pub(crate) mod cursor;
pub(crate) mod hosting;
mod listener;
mod nesting;

#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;

pub(crate) use context::check_may_call;
