//! A lock that is given back with a plain store. A mutex takes an atomic exchange for that, which is a fifth
//! of the time of a small item.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::sync::Lock;

/// A holder may look for waiters before its store has reached them. They then miss each other, until this.
const LOOK_AGAIN: Duration = Duration::from_millis(5);

/// Far longer than that store takes, so that a miss is rare.
const SPINS: usize = 64;

pub(super) struct QuickLock<T> {
    is_held: AtomicBool,
    waiters: AtomicUsize,
    value: UnsafeCell<T>,
    room: Mutex<()>,
    freed: Condvar,
}

// SAFETY: only the thread that has set `is_held` reaches the value.
unsafe impl<T: Send> Sync for QuickLock<T> {}

struct Held<'a, T>(&'a QuickLock<T>);

impl<T> QuickLock<T> {
    pub(super) fn new(value: T) -> Self {
        let (is_held, waiters, room, freed) = Default::default();
        Self { is_held, waiters, value: UnsafeCell::new(value), room, freed }
    }

    #[inline]
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        self.try_hold().unwrap_or_else(|| self.wait()).run(work)
    }

    /// `None` if another thread has it.
    pub(super) fn try_with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.try_hold().map(|held| held.run(work))
    }

    #[inline]
    fn try_hold(&self) -> Option<Held<'_, T>> {
        (!self.is_held.swap(true, Acquire)).then(|| Held(self))
    }

    #[cold]
    fn wait(&self) -> Held<'_, T> {
        let spin = |_| {
            std::hint::spin_loop();
            (!self.is_held.load(Relaxed)).then(|| self.try_hold())?
        };
        let mut room = self.room.locked();
        self.waiters.fetch_add(1, SeqCst);
        loop {
            if let Some(held) = (0..SPINS).find_map(spin) {
                self.waiters.fetch_sub(1, Relaxed);
                return held;
            }
            room =
                self.freed.wait_timeout(room, LOOK_AGAIN).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    #[cold]
    fn wake(&self) {
        drop(self.room.lock());
        self.freed.notify_one();
    }
}

impl<T> Held<'_, T> {
    #[inline]
    fn run<R>(self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: this is the one holder, until `work` has ended.
        work(unsafe { &mut *self.0.value.get() })
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_held.store(false, Release);
        if self.0.waiters.load(Relaxed) > 0 {
            self.0.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn one_thread_at_a_time_has_the_value() {
        let count = QuickLock::new(0);
        let add = |count: &mut u32| {
            let before = *count;
            before.is_multiple_of(64).then(thread::yield_now);
            *count = before + 1;
        };
        thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| (0..2000).for_each(|_| count.with(add))))
        });
        assert_eq!(count.with(|_| count.try_with(|_| ())), None);
        assert_eq!(count.try_with(|count| *count), Some(8000));
    }
}
