//! Who may use a buffer, in the order in which they asked: readers together, a writer alone.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::Error;
use crate::schedule::task::Task;

#[derive(Default)]
pub(super) struct Claims {
    queue: VecDeque<Entry>,
    /// The ticket of the first entry.
    first: u64,
    /// How many entries, from the first, have been granted.
    granted: usize,
    writers: usize,
    /// Why the contents cannot be trusted.
    pub(super) poison: Option<Error>,
}

struct Entry {
    /// Set while its task waits for it.
    waiter: Option<Arc<Task>>,
    writes: bool,
    released: bool,
    /// Poisons the buffer only once the earlier claims are gone, since those may still read it.
    failure: Option<Error>,
}

impl Claims {
    /// Joins the queue, and blocks `task` unless the claim is granted at once. Returns its ticket.
    pub(super) fn join(&mut self, task: &Arc<Task>, writes: bool) -> u64 {
        let ticket = self.first + self.queue.len() as u64;
        let at_once = self.granted == self.queue.len() && self.may_grant(writes);
        if at_once {
            self.granted += 1;
        } else {
            task.block();
        }
        self.writers += usize::from(writes);
        let waiter = (!at_once).then(|| task.clone());
        self.queue.push_back(Entry { waiter, writes, released: false, failure: None });
        ticket
    }

    /// Gives up a claim, granted or not. Returns the tasks to unblock.
    pub(super) fn release(&mut self, ticket: u64, failure: Option<&Error>) -> Vec<Arc<Task>> {
        let entry = &mut self.queue[(ticket - self.first) as usize];
        entry.released = true;
        entry.failure = failure.filter(|_| entry.writes).cloned();
        let mut unblocked = Vec::from_iter(entry.waiter.take());
        while let Some(entry) = self.queue.pop_front_if(|entry| entry.released) {
            self.first += 1;
            self.granted = self.granted.saturating_sub(1);
            self.writers -= usize::from(entry.writes);
            self.poison = self.poison.take().or(entry.failure);
        }
        while self.queue.get(self.granted).is_some_and(|next| self.may_grant(next.writes)) {
            unblocked.extend(self.queue[self.granted].waiter.take());
            self.granted += 1;
        }
        unblocked
    }

    fn may_grant(&self, writes: bool) -> bool {
        self.granted == 0 || !(writes || self.queue[0].writes)
    }

    /// Whether the source must wait before it reads, or before it writes.
    pub(super) fn hold_up(&self, writes: bool) -> bool {
        if writes { !self.queue.is_empty() } else { self.writers > 0 }
    }
}
