//! Waiting, on a thread or in a future, for the next of some calls to end.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{cascade, pace};
use crate::sync::{Lock, wait_while};

/// Collects the indices of calls as they end. Their slots refer to it weakly.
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
    pub(super) fn notify(&self, index: usize) {
        let mut state = self.state.locked();
        state.ended.push_back(index);
        let (waker, blocked) = (state.waker.take(), state.blocked);
        drop(state);
        if blocked {
            self.arrived.notify_one();
        }
        if let Some(waker) = waker {
            cascade::isolate(|| waker.wake());
        }
    }

    /// The next index, if a call has ended.
    pub(crate) fn try_next(&self) -> Option<usize> {
        self.state.locked().ended.pop_front()
    }

    /// The next index, if a call ends within `limit`.
    pub(crate) fn next(&self, limit: Duration) -> Option<usize> {
        if let Some(index) = self.try_next() {
            return Some(index);
        }
        pace::recall_drivers();
        let mut state = self.state.locked();
        state.blocked = true;
        state = wait_while(&self.arrived, state, limit, |state| state.ended.is_empty());
        state.blocked = false;
        state.ended.pop_front()
    }

    /// Ready from when the first call has ended.
    pub(super) fn poll(&self, context: &Context<'_>) -> Poll<()> {
        pace::recall_drivers();
        // Cloning and dropping a waker run the user's code, so both stay outside the lock.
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
