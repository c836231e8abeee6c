//! Where the driver sleeps, on links that have no shared memory.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::sync::{Lock, wait_while};

#[derive(Default)]
pub(super) struct Parker {
    woken: Mutex<bool>,
    changed: Condvar,
}

impl Parker {
    pub(super) fn wake(&self) {
        *self.woken.locked() = true;
        self.changed.notify_one();
    }

    /// A wake-up since the last return counts.
    pub(super) fn park(&self, deadline: Option<Instant>) {
        *wait_while(&self.changed, self.woken.locked(), time_until(deadline), |it| !*it) = false;
    }
}

pub(super) fn time_until(deadline: Option<Instant>) -> Duration {
    deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()))
}
