//! Runs the consequences of an ending in a loop, so that a long chain of them needs no deep stack.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

type Queue = VecDeque<Box<dyn FnOnce()>>;

thread_local! {
    /// Set while this thread is inside `run`. It has no destructor, so other destructors can use it.
    static QUEUE: ManuallyDrop<Cell<Option<Queue>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

/// Runs `work` now, or, inside another such work, right after it.
pub(super) fn run(work: impl FnOnce() + 'static) {
    struct Outermost;

    impl Drop for Outermost {
        fn drop(&mut self) {
            QUEUE.with(|queue| queue.take());
        }
    }

    QUEUE.with(|cell| {
        if let Some(mut queue) = cell.take() {
            queue.push_back(Box::new(work));
            return cell.set(Some(queue));
        }
        let _outermost = Outermost;
        cell.set(Some(Queue::new()));
        work();
        while let Some(mut queue) = cell.take()
            && let Some(work) = queue.pop_front()
        {
            cell.set(Some(queue));
            work();
        }
    });
}
