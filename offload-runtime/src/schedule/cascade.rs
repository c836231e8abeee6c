//! Runs the consequences of a call's end in a loop, so that a long chain of them needs no deep stack.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How many consequences may nest before the next is left to the outermost.
const DEEPEST: u32 = 4;

type Postponed = VecDeque<Box<dyn FnOnce()>>;

// They have no destructors, so that those of other thread-locals can use them.
thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static POSTPONED: ManuallyDrop<Cell<Postponed>> =
        const { ManuallyDrop::new(Cell::new(VecDeque::new())) };
}

struct RestoreDepth(u32);

impl Drop for RestoreDepth {
    fn drop(&mut self) {
        DEPTH.set(self.0);
    }
}

/// Runs `work` now, or, deep inside other such work, before the outermost returns.
pub(super) fn run(work: impl FnOnce() + 'static) {
    let depth = DEPTH.get();
    if depth >= DEEPEST {
        return with_postponed(|all| all.push_back(Box::new(work)));
    }
    let _restore = RestoreDepth(DEPTH.replace(depth + 1));
    work();
    while depth == 0
        && let Some(work) = with_postponed(VecDeque::pop_front)
    {
        work();
    }
}

fn with_postponed<T>(change: impl FnOnce(&mut Postponed) -> T) -> T {
    POSTPONED.with(|cell| {
        let mut all = cell.take();
        let result = change(&mut all);
        if !all.is_empty() {
            cell.set(all);
        }
        result
    })
}

/// Runs code of the user's, such as a waker. It may spawn calls of its own, and its panic, which the
/// panic hook has printed, stops nothing else.
pub(super) fn isolate(user_code: impl FnOnce()) {
    let _restore = RestoreDepth(DEPTH.replace(0));
    // The payload's destructor could panic too.
    catch_unwind(AssertUnwindSafe(user_code)).unwrap_or_else(mem::forget);
}
