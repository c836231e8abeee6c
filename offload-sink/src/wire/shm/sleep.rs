//! A word in shared memory on which one side waits and the other publishes.
//!
//! # Why no wake-up is lost
//!
//! The stamp and the flags that say "wake me" share one word, and every change to it is a
//! read-modify-write. So all changes have one order, and each sees the one before it.
//!
//! A waiter sets its flag only while the word still holds the stamp that it has seen, and a
//! publisher swaps in the new stamp. If the swap comes first, setting the flag fails, and the waiter
//! looks again without sleeping. If the flag comes first, the swap returns it, and the publisher wakes
//! the waiter. That wake may come before the waiter has reached the kernel. But the kernel compares
//! the word with the flagged old stamp before it blocks, and the swap has changed it.
//!
//! The loom tests below check this, against a model of the futex.

#[cfg(not(all(loom, test)))]
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

#[cfg(all(loom, test))]
use loom::sync::atomic::AtomicU32;

/// Someone sleeps on the word.
const ASLEEP: u32 = 1;
/// Someone sleeps elsewhere, and wants the publisher to know.
const ARMED: u32 = 2;
const FLAG_BITS: u32 = 2;

/// A 30-bit stamp that can be waited for. All zeros is a valid one.
#[derive(Default)]
#[repr(transparent)]
pub struct Futex(AtomicU32);

impl Futex {
    /// The largest stamp.
    pub const MAX: u32 = u32::MAX >> FLAG_BITS;

    /// The current stamp. What its publisher wrote before it is visible.
    #[inline]
    pub fn stamp(&self) -> u32 {
        self.0.load(Acquire) >> FLAG_BITS
    }

    /// Sets the stamp, and wakes a sleeper. Returns whether the futex was [armed](Self::arm).
    #[inline]
    pub fn publish(&self, stamp: u32) -> bool {
        let before = self.0.swap(stamp << FLAG_BITS, AcqRel);
        if before & ASLEEP != 0 {
            futex::wake(&self.0);
        }
        before & ARMED != 0
    }

    /// Has the next publisher told, unless the stamp is no longer `seen`. Returns whether it did.
    pub fn arm(&self, seen: u32) -> bool {
        self.set_flags(seen, ARMED)
    }

    /// Undoes [`arm`](Self::arm).
    pub fn disarm(&self, seen: u32) {
        self.set_flags(seen, 0);
    }

    /// Sleeps while the stamp is `seen`, for at most `limit`. It may return early.
    ///
    /// It does not outlast an [`interrupt`](Self::interrupt) that came after `give_up` became true.
    pub fn sleep(&self, seen: u32, limit: Option<Duration>, give_up: impl FnOnce() -> bool) {
        if self.set_flags(seen, ASLEEP) && !give_up() {
            futex::wait(&self.0, seen << FLAG_BITS | ASLEEP, limit);
        }
    }

    /// Wakes a sleeper without changing the stamp.
    pub fn interrupt(&self) {
        self.0.fetch_and(!ASLEEP, AcqRel);
        futex::wake(&self.0);
    }

    fn set_flags(&self, seen: u32, flags: u32) -> bool {
        let flagged = |word: u32| (word >> FLAG_BITS == seen).then_some(seen << FLAG_BITS | flags);
        self.0.fetch_update(AcqRel, Acquire, flagged).is_ok()
    }
}

#[cfg(not(all(loom, test)))]
mod futex {
    use rustix::thread::futex::{self, Flags};

    use super::{AtomicU32, Duration};

    #[cold]
    pub fn wake(word: &AtomicU32) {
        let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
    }

    pub fn wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| limit.try_into().ok());
        // Every error (changed, interrupted, timed out) means "look again".
        let _ = futex::wait(word, Flags::empty(), expected, limit.as_ref());
    }
}

/// The kernel compares and blocks under a lock that a wake also takes. Time never runs out here.
#[cfg(all(loom, test))]
mod futex {
    use loom::sync::{Condvar, Mutex};

    use super::{Acquire, AtomicU32, Duration};

    loom::lazy_static! {
        static ref BUCKET: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    pub fn wake(_: &AtomicU32) {
        let _bucket = BUCKET.0.lock().unwrap();
        BUCKET.1.notify_all();
    }

    pub fn wait(word: &AtomicU32, expected: u32, _: Option<Duration>) {
        let bucket = BUCKET.0.lock().unwrap();
        if word.load(Acquire) == expected {
            drop(BUCKET.1.wait(bucket).unwrap());
        }
    }
}

/// A lost wake-up is a deadlock here, which loom reports.
#[cfg(all(loom, test))]
mod loom_tests {
    use std::sync::atomic::Ordering::Relaxed;

    use loom::sync::Arc;
    use loom::sync::atomic::AtomicBool;
    use loom::thread;

    use super::*;

    fn wait_for(futex: &Futex, wanted: u32) {
        loop {
            match futex.stamp() {
                stamp if stamp == wanted => return,
                seen => futex.sleep(seen, None, || false),
            }
        }
    }

    #[test]
    fn two_round_trips_through_one_slot_deliver_their_data() {
        // Without a bound, this one has too many schedules to finish.
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(4);
        model.check(|| {
            let slot = Arc::new((Futex::default(), AtomicU32::new(0)));
            let theirs = slot.clone();
            let sink = thread::spawn(move || {
                for request in [1, 3] {
                    wait_for(&theirs.0, request);
                    theirs.1.store(theirs.1.load(Relaxed) * 10, Relaxed);
                    theirs.0.publish(request + 1);
                }
            });
            for request in [1, 3] {
                slot.1.store(request, Relaxed);
                slot.0.publish(request);
                wait_for(&slot.0, request + 1);
                assert_eq!(slot.1.load(Relaxed), request * 10);
            }
            sink.join().unwrap();
        });
    }

    #[test]
    fn an_armed_slot_rings_the_bell() {
        loom::model(|| {
            let shared = Arc::new((Futex::default(), Futex::default()));
            let theirs = shared.clone();
            let sink = thread::spawn(move || theirs.0.publish(1) && theirs.1.publish(1));
            let (slot, doorbell) = &*shared;
            if slot.arm(0) {
                wait_for(doorbell, 1);
            }
            assert_eq!(slot.stamp(), 1);
            sink.join().unwrap();
        });
    }

    #[test]
    fn a_death_ends_the_sleep() {
        loom::model(|| {
            let shared = Arc::new((Futex::default(), AtomicBool::new(false)));
            let theirs = shared.clone();
            let monitor = thread::spawn(move || {
                theirs.1.store(true, Relaxed);
                theirs.0.interrupt();
            });
            let (slot, dead) = &*shared;
            while !dead.load(Relaxed) {
                slot.sleep(0, None, || dead.load(Relaxed));
            }
            assert_eq!(slot.stamp(), 0);
            monitor.join().unwrap();
        });
    }
}
