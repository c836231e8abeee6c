//! Locks that ignore poisoning.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// For a `Mutex`.
pub trait Lock<T> {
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
pub fn wait_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Duration,
    pending: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    changed.wait_timeout_while(guard, limit, pending).unwrap_or_else(PoisonError::into_inner).0
}
