//! Order, coherence and failure, written once for all links.
//!
//! A plain call on an idle pipeline goes straight from [`submit`] to its [`line`](mod@line). Any other call
//! becomes a [`task`], which waits in the source until its events have fired and its [`buffer`]s are
//! free. A waiter reads its own reply, and each [`sink`]'s driver thread reads those that nobody
//! waits for.

pub(crate) mod arguments;
mod baton;
pub(crate) mod buffer;
pub(crate) mod closing;
mod deferred;
pub(crate) mod errands;
mod functions;
pub(crate) mod handles;
pub(crate) mod job;
pub(crate) mod line;
pub(crate) mod pending;
pub(crate) mod pool;
pub(crate) mod reverse;
pub(crate) mod route;
pub(crate) mod sink;
pub(crate) mod submit;
pub(crate) mod task;
mod timer;
pub(crate) mod watcher;
mod workers;

use offload_sink::process::{Role, role};

use crate::{Error, Result};

/// Refuses `what` wherever it could hang, or would use links that are another process's.
#[inline]
pub(crate) fn check_may_call(what: &str) -> Result<()> {
    if may_call() { Ok(()) } else { Err(refusal(what)) }
}

#[inline]
fn may_call() -> bool {
    role() == Role::Source && !reverse::is_running_here()
}

#[cold]
fn refusal(what: &str) -> Error {
    let (place, remedy) = match role() {
        Role::Source => ("an `#[offload(source)]` function", "do it before or after the call"),
        Role::Sink => ("a sink", "do it in the source, or call the function by its plain name"),
        Role::Forked => ("a forked child", "fork before using offload, or `exec` in the child"),
    };
    Error::misuse(format!("{what} is not allowed in {place}; {remedy}"))
}
