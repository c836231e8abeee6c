//! A call that has been queued, as its caller holds it.
//!
//! One that went straight to its line is only a *ticket*: its number there. Most are collected in
//! order, by their holder, and never need more. A ticket gets a [`Task`] when something else must know
//! of it: an event, a cancellation, or a line that has to put its reply somewhere.

use std::sync::{Arc, OnceLock};

use offload_sink::process::{Role, role};

use super::check_may_call;
use super::handles::Outcome;
use super::line::Ticket;
use super::task::{Name, Task};
use crate::Result;

/// It has a ticket, a task or both, until its ticket is redeemed.
pub(crate) struct Pending {
    ticket: Option<Ticket>,
    task: OnceLock<Arc<Task>>,
}

impl From<Arc<Task>> for Pending {
    #[inline]
    fn from(task: Arc<Task>) -> Self {
        Self { ticket: None, task: task.into() }
    }
}

impl Pending {
    #[inline]
    pub(super) fn new(ticket: Ticket) -> Self {
        Self { ticket: Some(ticket), task: OnceLock::new() }
    }

    #[inline]
    pub(crate) fn name(&self) -> Name {
        match (&self.ticket, self.task.get()) {
            (Some(ticket), _) => Name::Function(ticket.function),
            (None, Some(task)) => task.name,
            (None, None) => Name::Other("a finished call"),
        }
    }

    pub(crate) fn task(&self) -> &Arc<Task> {
        self.task.get_or_init(|| {
            let Ticket { line, call, function } =
                self.ticket.as_ref().expect("it has not been redeemed");
            // In a forked child, the line's lock may be held by a thread that is not there.
            match role() {
                Role::Source => line.task_of_ticket(*function, *call),
                _ => Task::manual(Name::Function(*function)),
            }
        })
    }

    #[inline]
    pub(crate) fn is_redeemed(&self) -> bool {
        self.ticket.is_none() && self.task.get().is_none()
    }

    /// Waits for the call, reading the reply on this thread if it can. Unless it has a task,
    /// nothing may be asked of it afterwards.
    pub(crate) fn finish(&mut self, outcome: &mut Outcome) -> Result<()> {
        // A call that was itself refused for this reason has nothing more to report.
        check_may_call("waiting for a call").inspect_err(|_| self.task().mark_seen())?;
        if let (Some(ticket), None) = (&self.ticket, self.task.get())
            && let Some(result) = ticket.line.redeem(ticket, outcome)
        {
            self.ticket = None;
            return result;
        }
        self.finish_task(outcome)
    }

    #[inline(never)]
    fn finish_task(&mut self, outcome: &mut Outcome) -> Result<()> {
        let finished = self.task().finish();
        self.ticket = None;
        finished.map(|finished| *outcome = finished)
    }

    #[inline(never)]
    fn abandon(&self) {
        if role() == Role::Source {
            self.task().attend();
        }
    }
}

impl Drop for Pending {
    #[inline]
    fn drop(&mut self) {
        // A line attends by itself to every task that has waited in it.
        if self.ticket.is_some() {
            self.abandon();
        }
    }
}
