//! Locks that ignore poisoning, and the runtime's own threads.

use std::thread::{self, JoinHandle, ThreadId};

use offload_sink::process::cpus;
pub(crate) use offload_sink::sync::{Lock, wait_while};

use crate::{Error, ErrorKind, Result};

/// Starts a thread of the runtime, on all the process's CPUs even if the caller is pinned.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    spawn_boxed(name, Box::new(body))
}

/// The standard library's `spawn` is long, and is compiled for each type of body.
fn spawn_boxed<T: Send + 'static>(
    name: &str,
    body: Box<dyn FnOnce() -> T + Send>,
) -> Result<JoinHandle<T>> {
    let body = move || {
        let _ = cpus::confine_thread(&cpus::of_the_process());
        body()
    };
    thread::Builder::new().name(format!("offload-{name}")).spawn(body).map_err(|error| {
        let text = format!("cannot start a thread: {error}; raise `ulimit -u`, or use fewer sinks");
        Error::new(ErrorKind::Limit, text)
    })
}

/// `thread::current().id()`, without its two locked instructions.
#[inline]
pub(crate) fn thread_id() -> ThreadId {
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}

/// Runs `handler` when the process exits, before the handlers that were registered earlier.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function that lives as long as this code.
    unsafe { libc::atexit(handler) };
}
