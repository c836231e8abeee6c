//! One thread for all deadlines, which exists only while there are some.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::Result;
use crate::sync::{self, Lock};

/// How long the thread waits for another deadline before it ends.
const LINGER: Duration = Duration::from_millis(200);

type Key = (Instant, u64);

struct Timers {
    due: BTreeMap<Key, Box<dyn FnOnce() + Send>>,
    serial: u64,
    /// When the thread will look next, if there is a thread.
    wakes_at: Option<Instant>,
}

static TIMERS: Mutex<Timers> =
    Mutex::new(Timers { due: BTreeMap::new(), serial: 0, wakes_at: None });
static SOONER: Condvar = Condvar::new();

/// A deadline. Dropping this calls it off.
#[must_use]
pub(super) struct Timer(Option<Key>);

impl Timer {
    /// Runs `action`, which must not block, after `delay`. A delay beyond the clock's range never ends.
    pub(super) fn start(delay: Duration, action: impl FnOnce() + Send + 'static) -> Result<Self> {
        let Some(at) = Instant::now().checked_add(delay) else { return Ok(Self(None)) };
        let mut timers = TIMERS.locked();
        match timers.wakes_at {
            None => drop(sync::spawn("timer", serve)?),
            Some(later) if later > at => SOONER.notify_one(),
            Some(_) => {}
        }
        timers.wakes_at = Some(timers.wakes_at.map_or(at, |planned| planned.min(at)));
        timers.serial += 1;
        let key = (at, timers.serial);
        timers.due.insert(key, Box::new(action));
        Ok(Self(Some(key)))
    }

    /// Lets the deadline stand.
    pub(super) fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let action = self.0.and_then(|key| TIMERS.locked().due.remove(&key));
        drop(action);
    }
}

fn serve() {
    let mut timers = TIMERS.locked();
    let mut last_serial = 0;
    loop {
        let now = Instant::now();
        let unused = timers.serial == last_serial;
        let next = match timers.due.first_entry() {
            Some(entry) if entry.key().0 <= now => {
                let action = entry.remove();
                drop(timers);
                action();
                timers = TIMERS.locked();
                continue;
            }
            // Waking early lets the thread end soon after a far deadline is called off.
            Some(entry) => entry.key().0.min(now + 2 * LINGER),
            None if unused => return timers.wakes_at = None,
            None => now + LINGER,
        };
        last_serial = timers.serial;
        timers.wakes_at = Some(next);
        timers = SOONER.wait_timeout(timers, next - now).unwrap_or_else(PoisonError::into_inner).0;
    }
}
