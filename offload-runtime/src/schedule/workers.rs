//! Threads for work that blocks. They start when it comes, and end soon after it stops.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::sync::{self, Lock, wait_while};

const LINGER: Duration = Duration::from_millis(200);

/// How long a shortage of threads may last before work that cannot just fail is given up.
const SHORTAGE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(10);

type Work = Box<dyn FnOnce() + Send>;

/// A queue of work, and its threads.
pub(super) struct Workers {
    /// With no such limit, work may last for ever, so none waits for other work.
    most: Option<usize>,
    state: Mutex<State>,
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Work>,
    threads: usize,
    idle: usize,
}

/// For work that waits for a sink or for the user's code, and so needs a thread at once.
pub(super) static UNLIMITED: LazyLock<Arc<Workers>> = LazyLock::new(|| Workers::new(None));

/// For copies within the source.
pub(super) static COPIERS: LazyLock<Arc<Workers>> = LazyLock::new(|| Workers::new(Some(8)));

impl Workers {
    pub(super) fn new(most: Option<usize>) -> Arc<Self> {
        Arc::new(Self { most, state: Mutex::default(), arrived: Condvar::new() })
    }

    /// Queues `work`, or drops it if no thread can be had.
    pub(super) fn run(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.reserve().map(|thread| thread.run(work))
    }

    /// Like [`run`](Self::run), but waits out a passing shortage. For work that has no call to fail.
    pub(super) fn insist(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let start = Instant::now();
        loop {
            match self.reserve() {
                Err(_) if start.elapsed() < SHORTAGE => thread::sleep(RETRY_AFTER),
                reserved => return reserved.map(|thread| thread.run(work)),
            }
        }
    }

    /// Makes sure that a thread will take one more piece of work.
    pub(super) fn reserve(self: &Arc<Self>) -> Result<Reservation<'_>> {
        let mut state = self.state.locked();
        if state.queue.len() >= state.idle && self.most.is_none_or(|most| state.threads < most) {
            let workers = self.clone();
            match sync::spawn("worker", move || workers.serve()) {
                Ok(_) => (state.threads, state.idle) = (state.threads + 1, state.idle + 1),
                Err(_) if self.most.is_some() && state.threads > 0 => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Reservation { state, arrived: &self.arrived })
    }

    fn serve(&self) {
        let mut state = self.state.locked();
        loop {
            state = wait_while(&self.arrived, state, LINGER, |state| state.queue.is_empty());
            state.idle -= 1;
            let Some(work) = state.queue.pop_front() else { return state.threads -= 1 };
            drop(state);
            work();
            state = self.state.locked();
            state.idle += 1;
        }
    }
}

/// It holds the workers' lock, so it must be used at once.
pub(super) struct Reservation<'a> {
    state: MutexGuard<'a, State>,
    arrived: &'a Condvar,
}

impl Reservation<'_> {
    pub(super) fn run(mut self, work: impl FnOnce() + Send + 'static) {
        self.state.queue.push_back(Box::new(work));
        drop(self.state);
        self.arrived.notify_one();
    }
}
