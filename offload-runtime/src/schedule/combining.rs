//! A combining lock: nobody waits for it, and whoever finds it held may leave work to its holder.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::primitives::{AtomicU8, UnsafeCell};

const HELD: u8 = 1;
const WORK_LEFT: u8 = 2;

pub(super) struct CombiningLock<T> {
    state: AtomicU8,
    value: UnsafeCell<T>,
}

// SAFETY: only the one holder reaches the value.
unsafe impl<T: Send> Sync for CombiningLock<T> {}

/// The work that a lock's holder does for other threads.
pub(super) trait Combine<T> {
    /// Does all that any thread may have left.
    fn catch_up(&self, value: &mut T);

    /// Runs as a [`Guard`] is dropped, before it catches up.
    fn leave(&self, value: &mut T);
}

impl<T> CombiningLock<T> {
    pub(super) fn new(value: T) -> Self {
        Self { state: AtomicU8::new(0), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(super) fn try_lock<'a, C: Combine<T>>(&'a self, work: &'a C) -> Option<Guard<'a, T, C>> {
        let taken = self.state.compare_exchange(0, HELD, Acquire, Relaxed).is_ok();
        taken.then(|| Guard { held: Held { lock: self, work, value: PhantomData } })
    }

    /// Only a hint.
    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.state.load(Relaxed) != 0
    }

    /// Has [`Combine::catch_up`] run: now, or else by the holder before it lets go.
    pub(super) fn notify(&self, work: &impl Combine<T>) {
        let next = |state| Some(if state == 0 { HELD } else { HELD | WORK_LEFT });
        if self.state.fetch_update(AcqRel, Relaxed, next) == Ok(0) {
            work.catch_up(Held { lock: self, work, value: PhantomData }.value());
        }
    }
}

struct Held<'a, T, C: Combine<T>> {
    lock: &'a CombiningLock<T>,
    work: &'a C,
    value: PhantomData<&'a mut T>,
}

impl<T, C: Combine<T>> Held<'_, T, C> {
    #[inline]
    fn value(&mut self) -> &mut T {
        // SAFETY: this is the one holder.
        self.lock.value.with_mut(|value| unsafe { &mut *value })
    }

    #[inline(always)]
    fn try_unlock(&self) -> bool {
        self.lock.state.compare_exchange(HELD, 0, Release, Relaxed).is_ok()
    }

    #[cold]
    fn catch_up_and_unlock(&mut self) {
        loop {
            self.lock.state.swap(HELD, Acquire);
            let work = self.work;
            work.catch_up(self.value());
            if self.try_unlock() {
                return;
            }
        }
    }
}

impl<T, C: Combine<T>> Drop for Held<'_, T, C> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.try_unlock() {
            self.catch_up_and_unlock();
        }
    }
}

/// Holds the lock. Dropping it first does the work that others have left.
pub(super) struct Guard<'a, T, C: Combine<T>> {
    held: Held<'a, T, C>,
}

impl<'a, T, C: Combine<T>> Guard<'a, T, C> {
    #[inline]
    pub(super) fn work(&self) -> &'a C {
        self.held.work
    }
}

impl<T, C: Combine<T>> Drop for Guard<'_, T, C> {
    #[inline(always)]
    fn drop(&mut self) {
        let work = self.held.work;
        work.leave(self.held.value());
    }
}

impl<T, C: Combine<T>> Deref for Guard<'_, T, C> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the one holder.
        self.held.lock.value.with(|value| unsafe { &*value })
    }
}

impl<T, C: Combine<T>> DerefMut for Guard<'_, T, C> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.held.value()
    }
}

#[cfg(all(loom, test))]
mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    /// A lane, which counts the calls that were sent, and the calls that wait for it.
    struct Model {
        lane: CombiningLock<u8>,
        backlog: AtomicU8,
    }

    impl Combine<u8> for Model {
        fn catch_up(&self, sent: &mut u8) {
            *sent += self.backlog.swap(0, Relaxed);
        }

        fn leave(&self, _: &mut u8) {}
    }

    impl Model {
        fn submit(&self) {
            match self.lane.try_lock(self) {
                Some(mut sent) => *sent += 1,
                None => {
                    self.backlog.fetch_add(1, Relaxed);
                    self.lane.notify(self);
                }
            }
        }
    }

    #[test]
    fn no_call_is_left_behind_when_a_lane_changes_hands() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let model = Arc::new(Model { lane: CombiningLock::new(0), backlog: AtomicU8::new(0) });
            let others = [model.clone(), model.clone()].map(|m| thread::spawn(move || m.submit()));
            model.submit();
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(*model.lane.try_lock(&*model).unwrap(), 3);
        });
    }
}
