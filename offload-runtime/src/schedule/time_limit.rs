//! The time that a call with `kill_after` has left.
//!
//! It is counted in slices, and one that ends far too late does not count. The source was stopped or
//! starved then, so the result may have been ready in time, with nobody there to receive it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const SLICES: u32 = 8;
const SHORTEST_SLICE: Duration = Duration::from_millis(1);
const LONGEST_SLICE: Duration = Duration::from_millis(500);

/// More than a thread that sleeps usually oversleeps.
const FAR_TOO_LATE: Duration = Duration::from_millis(20);

/// On a machine that is always late, the limit must still run out.
const MOST_PARDONS: u8 = 8;

pub(super) struct TimeLimit {
    pub(super) total: Duration,
    left: Duration,
    /// The start and the end of this slice. Counting starts at the first look, which a quick call
    /// never needs.
    slice: Option<(Instant, Instant)>,
    pardons: u8,
    arrival: Option<Arrival>,
}

/// While a large request is on its way: the flag that its arrival sets, and for how long that is still believed.
pub(super) type Arrival = (Arc<AtomicBool>, Duration);

impl TimeLimit {
    #[inline]
    pub(super) fn new(total: Duration, arrival: Option<Arrival>) -> Self {
        Self { total, left: total, slice: None, pardons: 0, arrival }
    }

    /// When to look again, or `None` if the time has run out.
    pub(super) fn next_look(&mut self, now: Instant) -> Option<Instant> {
        match self.slice {
            Some((_, end)) if now < end => return Some(end),
            Some((start, end)) if self.arrival.is_some() => {
                self.arrival.take_if(|(arrived, grace)| {
                    *grace = grace.saturating_sub(end - start);
                    arrived.load(Relaxed) || grace.is_zero()
                });
            }
            Some((_, end)) if now - end > FAR_TOO_LATE && self.pardons < MOST_PARDONS => {
                self.pardons += 1;
                self.left = self.left.max(FAR_TOO_LATE);
            }
            Some((start, _)) => self.left = self.left.checked_sub(now - start)?,
            None => {}
        }
        let slice = (self.total / SLICES).min(self.left).clamp(SHORTEST_SLICE, LONGEST_SLICE);
        self.slice = Some((now, now + slice));
        Some(now + slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_millis(600);

    /// How long the limit lasts if look number `n` comes `lateness(n)` after its time.
    fn lasts(mut limit: TimeLimit, mut lateness: impl FnMut(u32) -> Duration) -> Duration {
        let start = Instant::now();
        let (mut now, mut looks) = (start, 0);
        while let Some(next) = limit.next_look(now) {
            assert_eq!(limit.next_look(now), Some(next), "an early look changes nothing");
            (now, looks) = (next + lateness(looks), looks + 1);
        }
        now - start
    }

    #[test]
    fn it_runs_out_on_time() {
        let lasted = lasts(TimeLimit::new(LIMIT, None), |_| Duration::from_micros(100));
        assert!(LIMIT <= lasted && lasted < LIMIT + 2 * SHORTEST_SLICE, "{lasted:?}");
    }

    #[test]
    fn a_stop_in_any_slice_does_not_count() {
        let stop = Duration::from_secs(1);
        for stopped in 0..SLICES {
            let lateness = |look| if look == stopped { stop } else { Duration::ZERO };
            assert!(lasts(TimeLimit::new(LIMIT, None), lateness) > LIMIT + stop);
        }
    }

    #[test]
    fn it_runs_out_although_every_look_is_late() {
        assert!(lasts(TimeLimit::new(LIMIT, None), |_| 2 * FAR_TOO_LATE) < 3 * LIMIT);
    }

    #[test]
    fn it_starts_when_the_request_has_arrived() {
        let arrived = Arc::new(AtomicBool::new(false));
        let lateness = |look| {
            arrived.store(look >= 2 * SLICES, Relaxed);
            Duration::ZERO
        };
        assert!(
            lasts(TimeLimit::new(LIMIT, Some((arrived.clone(), Duration::MAX))), lateness)
                > 3 * LIMIT
        );
    }

    #[test]
    fn or_when_it_should_have() {
        let lasted =
            lasts(TimeLimit::new(LIMIT, Some((Arc::default(), LIMIT))), |_| Duration::ZERO);
        assert!(2 * LIMIT <= lasted && lasted < 3 * LIMIT, "{lasted:?}");
    }
}
