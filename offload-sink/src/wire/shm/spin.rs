//! Spinning before a sleep, for as long as spinning pays.
//!
//! Waking an idle core takes tens of microseconds, so a short wait is best spent spinning. But where
//! the other side needs this very core, every spin is wasted. So each failed spin doubles the number
//! of waits that go straight to sleep, and each success halves it.

use std::hint::spin_loop;
use std::mem;
use std::time::{Duration, Instant};

/// Longer than waking the other side takes, or the two would never both be awake again.
const USUAL_SPIN: Duration = Duration::from_micros(60);

/// Beside a wait of this length, the time to wake up is small.
const LONGEST_SPIN: Duration = Duration::from_micros(500);

/// With what comes before and after the spin, a poll then stays within five microseconds.
const MOMENT: Duration = Duration::from_micros(3);

/// About what it takes to decode, use and encode a byte of small records.
const NANOSECONDS_PER_BYTE: u64 = 2;

/// At this many, failed spins add under half a microsecond to each wait.
const MOST_SKIPPED: u32 = 255;

/// One waiter's memory of how spinning has gone.
#[derive(Default)]
pub struct Spinner {
    /// How many waits to skip after the next failure.
    penalty: u32,
    /// How many waits are still to skip.
    skip: u32,
    /// How many bytes the other side has to work through during the next wait.
    work: usize,
    /// Only the source has one. If both sides held back, each would learn to outwait the other.
    restraint: Option<Restraint>,
}

impl Spinner {
    /// For the side that waits for replies.
    pub fn for_replies() -> Self {
        Self { restraint: Some(Restraint::default()), ..Self::default() }
    }

    /// Says which function the next replies come from.
    #[inline]
    pub fn expect_reply_from(&mut self, function: u32) {
        if let Some(restraint) = &mut self.restraint {
            restraint.function = function;
        }
    }

    /// Lets the next spin last longer, by what the other side needs for a message of this size.
    pub fn expect_work_on(&mut self, bytes: usize) {
        self.work = self.work.saturating_add(bytes);
    }

    /// Lets the next spin last as long as any, since threads of the other side must wake up first.
    pub(crate) fn expect_wake_ups(&mut self) {
        self.work = usize::MAX;
    }

    /// Spins until `ready`, or gives up and returns false.
    #[inline]
    pub fn spin(&mut self, mut ready: impl FnMut() -> bool) -> bool {
        let work = mem::take(&mut self.work);
        ready() || self.keep_spinning(work, ready)
    }

    /// Spins until `ready`, for no longer than a future may keep its executor waiting.
    #[inline]
    pub fn spin_for_a_moment(&mut self, mut ready: impl FnMut() -> bool) -> bool {
        self.work = 0;
        if ready() {
            return true;
        }
        let start = Instant::now();
        if self.restraint.as_mut().is_some_and(|restraint| restraint.comes_soon(&mut ready)) {
            return true;
        }
        while start.elapsed() < MOMENT {
            spin_loop();
            if ready() {
                return true;
            }
        }
        false
    }

    #[inline(never)]
    fn keep_spinning(&mut self, work: usize, mut ready: impl FnMut() -> bool) -> bool {
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        if self.restraint.as_mut().is_some_and(|restraint| restraint.comes_soon(&mut ready)) {
            self.penalty /= 2;
            return true;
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
            if now > *deadline.get_or_insert_with(|| now + patience(work)) {
                self.skip = self.penalty;
                self.penalty = (self.penalty * 2 + 1).min(MOST_SKIPPED);
                return false;
            }
        }
    }
}

/// Learns how long a quick reply takes, and does not look before then. A look takes the cache line from
/// the sink, which must fetch it again to write the reply.
#[derive(Default)]
struct Restraint {
    /// The pauses before the first look, times [`Self::SCALE`]. Functions share these only when there are
    /// many, so that a quick one does not wait as long as a slower one.
    levels: [u32; 16],
    function: u32,
}

impl Restraint {
    const SCALE: u32 = 16;
    /// How much more a look that was just too early counts than one that may have been late.
    const EARLY: u32 = 8;
    /// The most pauses by which a look is just too early.
    const NEAR: usize = 3;
    /// The longest wait before the first look, and after it, in pauses. A slower reply gains little.
    const PAUSES: u32 = 32;

    #[inline]
    fn comes_soon(&mut self, mut ready: impl FnMut() -> bool) -> bool {
        let level = &mut self.levels[self.function as usize % self.levels.len()];
        (0..*level / Self::SCALE).for_each(|_| spin_loop());
        let early_looks = (0..Self::PAUSES).position(|_| {
            spin_loop();
            ready()
        });
        *level = match early_looks {
            Some(1..=Self::NEAR) => *level + Self::EARLY,
            // These decide only when they are the most, so a few slow replies do not delay the others.
            Some(1..) => *level + 1,
            Some(0) | None => level.saturating_sub(1),
        }
        .min(Self::PAUSES * Self::SCALE);
        early_looks.is_some()
    }
}

fn patience(work: usize) -> Duration {
    let extra = Duration::from_nanos(NANOSECONDS_PER_BYTE.saturating_mul(work as u64));
    (USUAL_SPIN + extra).min(LONGEST_SPIN)
}

/// Lets a stream of requests get ahead. A sink that polls the slot that the source is about to fill
/// takes its cache line away, and makes the source wait for it on every call.
pub fn fall_behind() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(5) {
        // Reading the clock all the time would slow a source that shares this core.
        (0..32).for_each(|_| spin_loop());
    }
}
