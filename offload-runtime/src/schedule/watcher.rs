//! Waiting, on a thread or in a future, for the next of some tasks to end.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::task::{Observer, Task};
use crate::sync::{Lock, wait_while};

/// Collects the labels of tasks as they end. Tasks refer to it weakly.
#[derive(Default)]
pub(crate) struct Watcher {
    state: Mutex<State>,
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    ended: VecDeque<usize>,
    waker: Option<Waker>,
    blocked: bool,
}

impl Watcher {
    /// A watcher of one task.
    pub(crate) fn of(task: &Task) -> Arc<Self> {
        let watcher = Arc::<Self>::default();
        watcher.watch(task, 0);
        watcher
    }

    pub(crate) fn watch(self: &Arc<Self>, task: &Task, label: usize) {
        if task.observe(Observer::Watcher(Arc::downgrade(self), label)).is_some() {
            self.notify(label);
        }
    }

    pub(super) fn notify(&self, label: usize) {
        let mut state = self.state.locked();
        state.ended.push_back(label);
        let (waker, blocked) = (state.waker.take(), state.blocked);
        drop(state);
        if blocked {
            self.arrived.notify_one();
        }
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// The next label, if a task ends within `limit`.
    pub(crate) fn next(&self, limit: Duration) -> Option<usize> {
        let mut state = self.state.locked();
        state.blocked = true;
        state = wait_while(&self.arrived, state, limit, |state| state.ended.is_empty());
        state.blocked = false;
        state.ended.pop_front()
    }

    /// Ready from when the first task has ended.
    pub(crate) fn poll(&self, context: &Context<'_>) -> Poll<()> {
        let waker = context.waker().clone();
        let mut state = self.state.locked();
        if !state.ended.is_empty() {
            return Poll::Ready(());
        }
        let replaced = state.waker.replace(waker);
        drop((state, replaced));
        Poll::Pending
    }
}
