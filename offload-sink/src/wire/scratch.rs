//! Byte vectors that a thread reuses, so that a plain call allocates nothing.

use std::cell::Cell;
use std::mem;
use std::ops::{Deref, DerefMut};

/// A larger vector goes back to the allocator, so that one huge call does not pin its memory.
pub const LARGEST_KEPT: usize = 1 << 20;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A `Vec<u8>` that starts empty, and whose allocation passes to this thread's next `Scratch`.
#[derive(Debug)]
pub struct Scratch(Vec<u8>);

impl Default for Scratch {
    #[inline]
    fn default() -> Self {
        Self(SPARE.try_with(Cell::take).unwrap_or_default())
    }
}

impl From<Vec<u8>> for Scratch {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if (1..=LARGEST_KEPT).contains(&self.0.capacity()) {
            self.0.clear();
            let _ = SPARE.try_with(|spare| spare.set(mem::take(&mut self.0)));
        }
    }
}

impl Deref for Scratch {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}
