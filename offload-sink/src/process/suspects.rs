//! Which functions a sink was running when it died.
//!
//! The sink keeps that on a [`Board`] in memory that outlives it, which the source or the supervisor reads.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::wire::memfd::Atomics;

/// The most that are reported.
pub(crate) const MOST_SUSPECTS: usize = 6;

/// Each is the index of a function plus one, or zero.
pub(crate) type Suspects = [u32; MOST_SUSPECTS];

/// The indices of the functions among `suspects`.
pub fn indices(suspects: Suspects) -> Vec<u32> {
    suspects.into_iter().filter_map(|suspect| suspect.checked_sub(1)).collect()
}

/// A function's index plus one, or zero, and its pipeline's part in [`Board::started`], on a cache line of
/// their own.
#[repr(C, align(64))]
struct Entry(AtomicU32, AtomicU64);

/// What is known of the thread on which a fatal signal was raised.
#[repr(C, align(64))]
struct Culprit {
    /// As in an [`Entry`].
    function: AtomicU32,
    /// Not zero if the memory limit had just refused it an allocation.
    is_out_of_memory: AtomicU32,
}

/// All zeros is a valid one.
#[repr(C)]
pub struct Board {
    culprit: Culprit,
    /// What each pipeline is running. Any further ones are left out.
    running: [Entry; 63],
}

// SAFETY: it consists of atomic integers, and padding that is never read.
unsafe impl Atomics for Board {}

impl Board {
    /// The culprit if that is known, and otherwise the functions that were running.
    pub fn suspects(&self) -> Suspects {
        let load = |entry: &AtomicU32| Some(entry.load(Relaxed)).filter(|&function| function != 0);
        let mut all: Vec<_> = self.running.iter().filter_map(|entry| load(&entry.0)).collect();
        all.sort_unstable();
        all.dedup();
        let all = load(&self.culprit.function).map_or(all, |culprit| vec![culprit]);
        std::array::from_fn(|index| all.get(index).copied().unwrap_or(0))
    }

    /// Whether the sink crashed because of its memory limit.
    pub fn is_out_of_memory(&self) -> bool {
        self.culprit.is_out_of_memory.load(Relaxed) != 0
    }

    /// In no lane has a cancellable call with this number, or a higher one, started.
    pub fn started(&self) -> u64 {
        self.running.iter().fold(0, |most, entry| entry.1.load(Relaxed).max(most))
    }
}

/// With the id of the process that it is for, which a forked child is not.
static BOARD: OnceLock<(&'static Board, u32)> = OnceLock::new();

/// The entries that are taken.
static TAKEN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The entry of this thread's latest call.
    static CURRENT: Cell<u32> = const { Cell::new(0) };
}

/// A link calls this once, before it runs any function.
pub(crate) fn install(board: &'static Board) {
    BOARD.get_or_init(|| (board, std::process::id()));
}

/// Blames the function that this thread runs, if any. It is async-signal-safe.
pub(super) fn blame_this_thread(is_out_of_memory: bool) {
    if let Some(&(board, _)) = BOARD.get().filter(|(_, sink)| *sink == std::process::id()) {
        let _ = board.culprit.function.compare_exchange(0, CURRENT.get(), Relaxed, Relaxed);
        board.culprit.is_out_of_memory.fetch_or(is_out_of_memory.into(), Relaxed);
    }
}

/// One pipeline's entry.
pub(crate) struct Seat {
    entry: &'static Entry,
    bit: u64,
}

impl Seat {
    pub(crate) fn take() -> Self {
        static NOWHERE: Entry = Entry(AtomicU32::new(0), AtomicU64::new(0));
        let lowest_free = |taken: u64| (taken != u64::MAX >> 1).then(|| taken | (taken + 1));
        match (BOARD.get(), TAKEN.fetch_update(Relaxed, Relaxed, lowest_free)) {
            (Some((board, _)), Ok(taken)) => {
                let index = taken.trailing_ones();
                Self { entry: &board.running[index as usize], bit: 1 << index }
            }
            _ => Self { entry: &NOWHERE, bit: 0 },
        }
    }

    /// Shows that the cancellable call with this number starts.
    #[inline(always)]
    pub(crate) fn start(&self, call: u64) {
        self.entry.1.store(call + 1, Relaxed);
    }

    /// Shows `function` as running while `call` does.
    #[inline(always)]
    pub(crate) fn during<T>(&self, function: u32, call: impl FnOnce() -> T) -> T {
        CURRENT.set(function + 1);
        self.entry.0.store(function + 1, Relaxed);
        let result = call();
        self.entry.0.store(0, Relaxed);
        result
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        TAKEN.fetch_and(!self.bit, Relaxed);
    }
}
