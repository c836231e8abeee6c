//! Limiting how many of this process's threads do the same thing at once.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::sync::{Lock, wait_while};

static TAKEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
static RETURNED: Condvar = Condvar::new();

/// The right to do a job, until it is dropped.
pub(super) struct SemaphoreGuard(String);

impl SemaphoreGuard {
    /// Waits until fewer than `most` threads are doing `job`.
    pub(super) fn take(job: String, most: usize) -> Self {
        let is_full = |taken: &mut Vec<String>| taken.iter().filter(|&j| *j == job).count() >= most;
        wait_while(&RETURNED, TAKEN.locked(), Duration::MAX, is_full).push(job.clone());
        Self(job)
    }
}

impl Drop for SemaphoreGuard {
    fn drop(&mut self) {
        let mut taken = TAKEN.locked();
        let ours = taken.iter().position(|job| *job == self.0).expect("a turn stays listed");
        taken.swap_remove(ours);
        RETURNED.notify_all();
    }
}
