//! Threads for work that blocks. They start when it comes, and end soon after it stops.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::time::Duration;

use crate::Result;
use crate::sync::{self, Lock, wait_while};

const LINGER: Duration = Duration::from_millis(200);

type Work = Box<dyn FnOnce() + Send>;

/// A queue of work, and at most so many threads.
pub(super) struct Workers {
    name: &'static str,
    most: usize,
    state: Mutex<State>,
    arrived: Condvar,
}

struct State {
    queue: VecDeque<Work>,
    threads: usize,
    idle: usize,
}

impl Workers {
    pub(super) const fn new(name: &'static str, most: usize) -> Self {
        let state = Mutex::new(State { queue: VecDeque::new(), threads: 0, idle: 0 });
        Self { name, most, state, arrived: Condvar::new() }
    }

    /// The threads for what belongs to no sink.
    pub(super) fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Workers>> =
            LazyLock::new(|| Arc::new(Workers::new("worker", 8)));
        SHARED.clone()
    }

    /// Queues `work`. It fails only if there is no thread and none can start.
    pub(super) fn run(
        this: impl std::ops::Deref<Target = Self> + Clone + Send + 'static,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let mut state = this.state.locked();
        if state.queue.len() >= state.idle && state.threads < this.most {
            let workers = this.clone();
            match sync::spawn(this.name, move || workers.serve()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.queue.push_back(Box::new(work));
        this.arrived.notify_one();
        Ok(())
    }

    fn serve(&self) {
        loop {
            let mut state = self.state.locked();
            state.idle += 1;
            state = wait_while(&self.arrived, state, LINGER, |state| state.queue.is_empty());
            state.idle -= 1;
            let Some(work) = state.queue.pop_front() else { return state.threads -= 1 };
            drop(state);
            work();
        }
    }
}
