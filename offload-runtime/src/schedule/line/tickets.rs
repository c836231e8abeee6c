//! Calls that go straight to their line without being waited for, and so have only a [`Ticket`].

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};

use offload_sink::registry::FunctionId;

use super::{Borrowed, End, Line};
use crate::Result;
use crate::schedule::handles::Outcome;
use crate::schedule::task::{Name, Task};
use crate::sync::Lock;

/// A call that has been sent. Its holder must [redeem](Line::redeem) it, or else take
/// [its task](Line::task_of_ticket) once.
pub(in crate::schedule) struct Ticket {
    pub(in crate::schedule) line: Arc<Line>,
    pub(in crate::schedule) call: u64,
    pub(in crate::schedule) function: FunctionId,
}

/// A call whose reply has not been read.
pub(super) struct InFlight {
    pub(super) function: FunctionId,
    /// None for a ticket.
    pub(super) task: Option<Arc<Task>>,
}

/// Where a ticket's holder and its line meet. The first to need a task leaves it here for the other.
#[derive(Default)]
pub(super) struct Tickets(Mutex<BTreeMap<u64, Arc<Task>>>);

impl End {
    /// The number of the oldest call in flight.
    #[inline]
    fn oldest(&self) -> u64 {
        self.sent - self.in_flight.len() as u64
    }

    /// How many replies come before that of `task`, if it is in flight.
    pub(super) fn calls_ahead_of(&self, task: &Arc<Task>) -> Option<usize> {
        let is_it = |call: &InFlight| call.task.as_ref().is_some_and(|it| Arc::ptr_eq(it, task));
        match task.ticket() {
            Some(call) => call.checked_sub(self.oldest()).map(|ahead| ahead as usize),
            None => self.in_flight.iter().position(is_it),
        }
    }
}

impl Line {
    /// Sends a call and gives its number, if nothing is ahead of it in the source. An `awaited` call
    /// is one that its caller is about to redeem.
    #[inline]
    pub(in crate::schedule) fn try_spawn(
        self: &Arc<Self>,
        call: Borrowed<'_>,
        awaited: bool,
    ) -> Option<Result<u64>> {
        let mut end = self.end.try_take()?;
        if end.in_flight.len() == end.window {
            self.read_ready(&mut end);
        }
        let room = if awaited { 1 } else { end.window };
        let mut number = None;
        if end.in_flight.len() < room && self.may_jump_in(&end) {
            number = Some(self.send_plain(&mut end, call, awaited).map(|()| {
                end.in_flight.push_back(InFlight { function: call.function, task: None });
                end.sent - 1
            }));
        }
        self.let_go(end);
        number
    }

    /// Waits for the reply of a ticket, if it is the oldest in flight and no other thread is reading.
    #[inline(always)]
    pub(in crate::schedule) fn redeem(
        self: &Arc<Self>,
        ticket: &Ticket,
        outcome: &mut Outcome,
    ) -> Option<Result<()>> {
        let mut end = self.end.try_take()?;
        let mut result = None;
        if let (true, Some(lane)) = (end.oldest() == ticket.call, &mut end.lane)
            && lane.wait(&mut outcome.reply).is_ok()
        {
            end.in_flight.pop_front();
            result = Some(self.accept(&mut end, Name::Function(ticket.function), outcome));
        }
        if end.driven {
            self.tend(&mut end);
        }
        self.let_go(end);
        result
    }

    /// The task of a ticket. Its holder and its line each ask once, or neither does.
    pub(in crate::schedule) fn task_of_ticket(
        self: &Arc<Self>,
        function: FunctionId,
        call: u64,
    ) -> Arc<Task> {
        match self.tickets.0.locked().entry(call) {
            Entry::Occupied(left) => left.remove(),
            Entry::Vacant(place) => place.insert(Task::sent(function, self.clone(), call)).clone(),
        }
    }

    /// Takes the oldest call out of flight.
    pub(super) fn pop_task(self: &Arc<Self>, end: &mut End) -> Option<Arc<Task>> {
        let call = end.oldest();
        let InFlight { function, task } = end.in_flight.pop_front()?;
        Some(task.unwrap_or_else(|| self.task_of_ticket(function, call)))
    }
}
