//! Spinning before a sleep, for as long as spinning pays.
//!
//! Waking an idle core takes tens of microseconds, so a short wait is best spent spinning. But where
//! the other side needs this very core, every spin is wasted. So each failed spin doubles the number
//! of waits that go straight to sleep, and each success halves it.

use std::hint::spin_loop;
use std::time::{Duration, Instant};

/// Longer than waking the other side takes, or the two would never both be awake again.
const LONGEST_SPIN: Duration = Duration::from_micros(60);

/// At this many, failed spins add under half a microsecond to each wait.
const MOST_SKIPPED: u32 = 255;

/// One waiter's memory of how spinning has gone.
#[derive(Default)]
pub struct Spinner {
    /// How many waits to skip after the next failure.
    penalty: u32,
    /// How many waits are still to skip.
    skip: u32,
}

impl Spinner {
    /// Spins until `ready`, or gives up and returns false.
    #[inline]
    pub fn spin(&mut self, mut ready: impl FnMut() -> bool) -> bool {
        if ready() {
            return true;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        let mut deadline = None;
        loop {
            for _ in 0..32 {
                spin_loop();
                if ready() {
                    self.penalty /= 2;
                    return true;
                }
            }
            let now = Instant::now();
            if now > *deadline.get_or_insert(now + LONGEST_SPIN) {
                self.skip = self.penalty;
                self.penalty = (self.penalty * 2 + 1).min(MOST_SKIPPED);
                return false;
            }
        }
    }
}

/// Lets a stream of requests get ahead. A sink that polls the slot that the source is about to fill
/// takes its cache line away, and makes the source wait for it on every call.
pub(crate) fn fall_behind() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(5) {
        spin_loop();
    }
}
