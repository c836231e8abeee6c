//! Locks that ignore poisoning, and the runtime's own threads.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use offload_sink::process::cpus;

use crate::{Error, ErrorKind, Result};

pub(crate) trait Lock<T> {
    /// Locks, poisoned or not. The only user code that can unwind under a lock is a `Shared`'s decoder
    /// in a sink, and what that lock guards changes only after it has returned.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Lock<T> for Mutex<T> {
    #[inline]
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sleeps while `pending` holds, for at most `limit`. `Duration::MAX` is no limit.
pub(crate) fn wait_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Duration,
    pending: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    changed.wait_timeout_while(guard, limit, pending).unwrap_or_else(PoisonError::into_inner).0
}

/// Starts a thread of the runtime, on all the process's CPUs even if the caller is pinned.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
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
