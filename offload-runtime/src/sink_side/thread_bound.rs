//! A value that any thread may hold, and only one may touch.

use std::mem::ManuallyDrop;
use std::thread::ThreadId;

use crate::sync::thread_id;

pub(crate) struct ThreadBound<T> {
    value: ManuallyDrop<T>,
    owner: ThreadId,
}

// SAFETY: every use of the value, its drop included, first checks the thread. Ids are never reused.
unsafe impl<T> Send for ThreadBound<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for ThreadBound<T> {}

impl<T> ThreadBound<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), owner: thread_id() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_home().then(|| &*self.value)
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        self.is_home().then(|| &mut *self.value)
    }

    #[inline]
    pub(crate) fn into_inner(self) -> Option<T> {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: the value is not used again, as `this` is never dropped.
        this.is_home().then(|| unsafe { ManuallyDrop::take(&mut this.value) })
    }

    #[inline]
    fn is_home(&self) -> bool {
        thread_id() == self.owner
    }
}

/// On another thread, the value is leaked.
impl<T> Drop for ThreadBound<T> {
    fn drop(&mut self) {
        if self.is_home() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
