//! A lock that nobody waits for: whoever finds it held leaves the work to its holder.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const HELD: u8 = 1;
const FLAGGED: u8 = 2;

pub(super) struct Baton<T> {
    state: AtomicU8,
    value: UnsafeCell<T>,
}

// SAFETY: only the one holder reaches the value.
unsafe impl<T: Send> Sync for Baton<T> {}

impl<T> Baton<T> {
    pub(super) fn new(value: T) -> Self {
        Self { state: AtomicU8::new(0), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(super) fn try_take(&self) -> Option<Held<'_, T>> {
        let taken = self.state.compare_exchange(0, HELD, Acquire, Relaxed).is_ok();
        taken.then(|| Held(self, PhantomData))
    }

    /// Takes the baton, or else makes its holder's [`Held::release`] fail once.
    pub(super) fn take_or_flag(&self) -> Option<Held<'_, T>> {
        let next = |state| Some(if state == 0 { HELD } else { HELD | FLAGGED });
        (self.state.fetch_update(AcqRel, Relaxed, next) == Ok(0)).then(|| Held(self, PhantomData))
    }
}

pub(super) struct Held<'a, T>(&'a Baton<T>, PhantomData<&'a mut T>);

impl<T> Held<'_, T> {
    /// Lets go, unless someone has left work: then the flag is cleared and the baton comes back.
    #[inline]
    #[must_use]
    pub(super) fn release(self) -> Option<Self> {
        if self.0.state.compare_exchange(HELD, 0, Release, Relaxed).is_ok() {
            mem::forget(self);
            return None;
        }
        self.0.state.swap(HELD, Acquire);
        Some(self)
    }
}

/// Only a panic, in a user's waker for instance, gets here.
impl<T> Drop for Held<'_, T> {
    fn drop(&mut self) {
        self.0.state.store(0, Release);
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the one holder.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the one holder.
        unsafe { &mut *self.0.value.get() }
    }
}
