//! What stays on its own side: callbacks, iterators and readers, and the iterators that functions return.

mod callbacks;
mod cancelling;
mod inputs;
mod loops;
mod readers;
mod results;
mod signatures;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use offload::{Resident, offload};
use serde::{Deserialize, Serialize};

use crate::support::A_WHILE;

#[offload]
fn numbers(count: u64) -> impl Iterator<Item = u64> {
    0..count
}

#[offload]
fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.sum()
}

#[offload]
fn doubled(numbers: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    numbers.map(|number| 2 * number)
}

#[offload]
fn each(count: u64, mut visit: impl FnMut(u64)) {
    (0..count).for_each(&mut visit);
}

#[derive(Serialize, Deserialize)]
struct Table(Resident<Vec<u64>>);

#[offload]
impl Table {
    fn new(len: u64) -> Self {
        Self(Resident::new((0..len).map(|row| row * row).collect()))
    }

    fn get(&self, row: u64) -> u64 {
        self.0.get()[row as usize]
    }

    fn rows(&self) -> impl Iterator<Item = u64> {
        self.0.get().iter().copied()
    }

    fn look_up(&self, rows: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
        rows.map(|row| self.get(row))
    }

    fn count_among(&self, values: impl Iterator<Item = u64>) -> usize {
        values.filter(|value| self.0.get().binary_search(value).is_ok()).count()
    }

    fn visit(&self, mut visit: impl FnMut(u64)) {
        self.0.get().iter().for_each(|&value| visit(value));
    }
}

/// In a sink of the test's own: how many items have been made, and whether their iterator has been dropped.
static MADE: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicBool = AtomicBool::new(false);

struct Tracker;

impl Tracker {
    fn count(&self) -> u64 {
        MADE.fetch_add(1, SeqCst)
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        DROPPED.store(true, SeqCst);
    }
}

#[offload]
fn endless(bytes: usize) -> impl Iterator<Item = Vec<u8>> {
    let tracker = Tracker;
    std::iter::repeat_with(move || vec![tracker.count() as u8; bytes])
}

#[offload]
fn progress() -> (u64, bool) {
    (MADE.load(SeqCst), DROPPED.load(SeqCst))
}

/// Tells a callback of each step, and of its own end.
struct Guard<F: Fn(bool)>(F);

impl<F: Fn(bool)> Guard<F> {
    fn tick(&self) {
        (self.0)(false);
    }
}

impl<F: Fn(bool)> Drop for Guard<F> {
    fn drop(&mut self) {
        (self.0)(true);
    }
}

/// What `count` gives once it has stopped growing.
fn settled(mut count: impl FnMut() -> u64) -> u64 {
    let mut last = count();
    loop {
        thread::sleep(A_WHILE);
        match count() {
            now if now == last => return now,
            now => last = now,
        }
    }
}

/// The message with which `code` panics.
#[track_caller]
fn panic_of<T>(code: impl FnOnce() -> T) -> String {
    let payload = catch_unwind(AssertUnwindSafe(code)).err().expect("it panics");
    payload
        .downcast::<String>()
        .map_or_else(|it| it.downcast_ref::<&str>().unwrap().to_string(), |it| *it)
}
