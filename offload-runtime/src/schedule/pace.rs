//! When the driver should stand back.
//!
//! Waking the driver for a reply costs as much as dozens of small calls, and takes a core from the
//! caller or the sink. So while callers collect results quickly, a pipeline is *left to its callers*: they
//! read the replies and send the next calls, and the driver only looks at each tick whether they still do.
//! A thread that is about to sleep [recalls](recall_drivers) the drivers, since what it waits for may depend
//! on them.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::sync::Lock;

/// Callers that stop collecting delay the next call by at most two of these.
const TICK: Duration = Duration::from_micros(500);

/// A caller that comes back this often is quicker than a wake-up.
const QUICK: Duration = Duration::from_micros(20);

/// So many results show a habit.
const SAMPLE: u32 = 4;

/// How quickly one pipeline's results are being collected.
#[derive(Default)]
pub(super) struct Pace {
    /// When the rate was last judged, and how many results had been collected by then.
    judged: Option<Instant>,
    collected: u32,
    is_quick: bool,
}

impl Pace {
    /// Whether [`judge`](Self::judge) is due although no alarm has rung.
    #[inline]
    pub(super) fn has_sample(&self, collected: u32) -> bool {
        !self.is_quick && collected.wrapping_sub(self.collected) >= SAMPLE
    }

    /// Judges the rate at which the count has come to `collected`.
    pub(super) fn judge(&mut self, collected: u32, now: Instant) {
        if self.next_tick().map_or(self.has_sample(collected), |tick| now >= tick) {
            let earned = QUICK * collected.wrapping_sub(self.collected);
            let is_quick = self.judged.is_some_and(|then| now - then < earned);
            *self = Self { judged: Some(now), collected, is_quick };
        }
    }

    /// Set while the pipeline is left to its callers.
    #[inline]
    pub(super) fn next_tick(&self) -> Option<Instant> {
        self.judged.filter(|_| self.is_quick).map(|judged| judged + TICK)
    }

    #[inline]
    pub(super) fn is_quick(&self) -> bool {
        self.is_quick
    }

    /// Has the callers prove themselves again.
    pub(super) fn reset(&mut self, collected: u32, now: Instant) {
        *self = Self { judged: Some(now), collected, is_quick: false };
    }
}

/// A pipeline that may be left to its callers.
pub(super) trait Recall: Send + Sync {
    fn recall_driver(self: Arc<Self>);
}

static LEFT: Mutex<Vec<Weak<dyn Recall>>> = Mutex::new(Vec::new());
static ANY_LEFT: AtomicBool = AtomicBool::new(false);

/// Has the next [`recall_drivers`] tell `pipeline`.
pub(super) fn list(pipeline: Weak<dyn Recall>) {
    let mut left = LEFT.locked();
    left.retain(|pipeline| pipeline.strong_count() > 0);
    left.push(pipeline);
    ANY_LEFT.store(true, Relaxed);
}

/// For a thread that is about to sleep. A pipeline that it misses has its driver back after a tick.
pub(super) fn recall_drivers() {
    if ANY_LEFT.load(Relaxed) {
        let mut left = LEFT.locked();
        ANY_LEFT.store(false, Relaxed);
        let pipelines = mem::take(&mut *left);
        drop(left);
        pipelines.iter().filter_map(Weak::upgrade).for_each(Recall::recall_driver);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipeline_is_left_to_its_callers_only_while_they_are_quick() {
        let (mut pace, mut now, mut collected) = (Pace::default(), Instant::now(), 0);
        let mut after = |results: u32, time: Duration| {
            (collected, now) = (collected + results, now + time);
            pace.judge(collected, now);
            pace.is_quick()
        };
        assert!(!after(SAMPLE, Duration::ZERO), "the first sample has no length");
        assert!(!after(SAMPLE - 1, QUICK), "too few to tell");
        assert!(after(1, QUICK));
        assert!(after(0, TICK / 2), "it stands until the tick");
        assert!(after(1000, TICK));
        assert!(!after(2, TICK));
        assert!(!after(SAMPLE, QUICK * 2 * SAMPLE));
    }
}
