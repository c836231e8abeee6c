//! Reading the items of an iterator that lives in a sink.

use std::panic;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use offload_sink::channel::{Arrived, Request};
use offload_sink::process::{Role, role};
use offload_sink::wire::shm::spin;

use super::batch::WINDOW;
use super::call::Outcome;
use super::check_may_call;
use super::event::Event;
use super::generator::Owner;
use super::hosting::{Hosting, Hosts};
use super::listener::Patience;
use super::mailbox::Ending;
use super::nesting::{Nesting, Retry};
use super::sink::Sink;
use crate::{Error, Result};

/// A reader that finds fewer bytes than this has caught up. It then gives the sink a start, as each look slows
/// that down.
const SHORT_BATCH: usize = 8 << 10;

const READING: &str = "reading an offloaded iterator";

pub(crate) struct Cursor {
    /// Dropped first, so that the iterator is stopped before its stand-ins fail.
    owner: Arc<Owner>,
    hosting: Hosting,
    nesting: Nesting,
    /// By how much the sink may run ahead.
    window: u64,
    /// The latest.
    pump: Option<Event>,
    /// When a pump first ended with no item, since it last had some.
    dry_since: Option<Instant>,
    has_caught_up: bool,
    /// Set once the end or a failure has been given.
    is_spent: bool,
    /// That of an item which could not be read, until it has been given.
    failure: Option<Error>,
}

impl Cursor {
    /// For the iterator that a call has left, if it has.
    pub(crate) fn of(outcome: &Outcome) -> Option<Self> {
        let owner = outcome.made.as_ref()?.downcast_ref::<Arc<Owner>>()?.clone();
        owner.0.note_reader();
        let hosting = Hosting::new(owner.0.mailbox.clone());
        Some(Self {
            hosting,
            owner,
            nesting: Nesting::default(),
            window: WINDOW,
            pump: None,
            dry_since: None,
            has_caught_up: false,
            is_spent: false,
            failure: None,
        })
    }

    /// Goes on with what has answered the stand-ins so far. Unless it `runs_ahead`, the sink makes each item
    /// only when it is asked for.
    pub(crate) fn take_over(&mut self, hosting: Hosting, runs_ahead: bool) {
        std::mem::replace(&mut self.hosting, hosting).listener.has_successor = true;
        self.window = if runs_ahead { WINDOW } else { 1 };
    }

    fn name(&self) -> &'static str {
        self.owner.0.name()
    }

    /// The misc data of the next of the items that have been collected, if that is short.
    #[inline]
    pub(crate) fn pop_short(&mut self) -> Option<&[u8]> {
        self.hosting.listener.mail.items.pop_short()
    }

    /// The next of them, if it is not.
    pub(crate) fn pop_single(&mut self) -> Option<Arrived<Request>> {
        self.hosting.listener.mail.items.pop_single()
    }

    /// Ends it with an item that cannot be read.
    #[cold]
    pub(crate) fn fail(&mut self, error: &Error) {
        let error = error.context("cannot receive an item").in_call(self.name());
        self.hosting.listener.mail.items = Default::default();
        self.owner.0.stop(Some(error.clone()));
        self.failure = Some(error);
    }

    /// Goes on with the panic of a host, if there has been one, now that it has ended so.
    pub(crate) fn resume_panic(&mut self, failure: Option<&Error>) {
        if let Some(payload) = self.hosting.take_panic(failure) {
            panic::resume_unwind(payload);
        }
    }

    /// Collects more items, and answers with `hosts` meanwhile. It gives false at the end, and after a failure.
    /// With a `task`, it does not wait.
    pub(crate) fn refill(
        &mut self,
        hosts: &mut dyn Hosts,
        task: Option<&Waker>,
    ) -> Poll<Result<bool>> {
        if self.is_spent {
            return Poll::Ready(Ok(false));
        }
        let refilled = match self.failure.take().map_or_else(|| check_may_call(READING), Err) {
            Ok(()) => std::task::ready!(self.collect(hosts, task)),
            Err(refusal) => Err(refusal),
        };
        if !matches!(refilled, Ok(true)) {
            self.finish();
        }
        Poll::Ready(refilled)
    }

    fn finish(&mut self) {
        self.is_spent = true;
        if role() == Role::Source {
            self.hosting.listener.depart();
        }
    }

    fn collect(&mut self, hosts: &mut dyn Hosts, task: Option<&Waker>) -> Poll<Result<bool>> {
        self.owner.0.note_reader();
        if self.has_caught_up && task.is_none() {
            spin::fall_behind();
        }
        self.hosting.listener.look(Patience::None);
        self.nesting.reset();
        loop {
            if self.hosting.take_pause() && task.is_none() {
                self.pump.as_ref().inspect(|pump| pump.spin());
            }
            if !self.hosting.listener.mail.items.is_empty() {
                self.dry_since = None;
                let found = self.hosting.listener.mail.items.run_bytes();
                self.hosting.listener.set_requests_aside();
                if self.window > 1 {
                    self.keep_pumping();
                }
                let is_local = self.hosting.listener.parts().is_some_and(|(it, _)| it.is_local);
                self.has_caught_up = self.window > 1 && found < SHORT_BATCH && is_local;
                return Poll::Ready(Ok(true));
            }
            if let Some(ending) = self.hosting.listener.mail.ending.clone() {
                return self.conclude(ending, task);
            }
            if self.hosting.work(hosts) {
                continue;
            }
            if self.pump.as_ref().is_some_and(|pump| matches!(pump.result(), Some(Ok(())))) {
                self.owner
                    .0
                    .note_drought(self.dry_since.get_or_insert_with(Instant::now).elapsed());
            }
            self.keep_pumping();
            let failure = self.pump.as_ref().and_then(Event::result).and_then(Result::err);
            // After a death, items may still be on their way.
            if let Some(error) = failure.clone().filter(|_| !self.sink().is_dead()) {
                self.owner.0.stop(Some(error.clone()));
                return Poll::Ready(Err(error));
            }
            let retry = self.ask_call_in_the_way();
            let pump = self.pump.as_ref().filter(|_| failure.is_none());
            let limit = retry.as_ref().map_or(Duration::MAX, Retry::after);
            if !self.hosting.listener.wait(pump, limit, task) {
                task.filter(|_| matches!(retry, Some(Retry::Soon))).inspect(|it| it.wake_by_ref());
                return Poll::Pending;
            }
        }
    }

    fn sink(&self) -> &Arc<Sink> {
        self.owner.0.mailbox.sink.get().expect("its call has been sent")
    }

    fn credit(&self) -> u64 {
        self.hosting.listener.mail.items.weight + self.window
    }

    fn keep_pumping(&mut self) {
        if self.pump.as_ref().is_none_or(Event::has_ended) {
            self.pump = self.owner.0.pump(self.credit());
        }
    }

    fn ask_call_in_the_way(&mut self) -> Option<Retry> {
        let credit = self.pump.as_ref()?.is_unsent().then(|| self.credit())?;
        Some(self.nesting.ask(&self.owner.0, self.hosting.listener.switchboard()?, credit))
    }

    fn conclude(&mut self, ending: Ending, task: Option<&Waker>) -> Poll<Result<bool>> {
        let generator = self.owner.0.clone();
        generator.end(&ending);
        match ending {
            Ending::Complete => Poll::Ready(Ok(false)),
            Ending::Failed(failure) => {
                let text = failure.text.as_bytes();
                Poll::Ready(Err(Error::from_reply(generator.name(), failure.status, text)))
            }
            Ending::Cut => {
                let sink = self.sink().clone();
                // The calls that fail with a dead sink tell best why.
                while (sink.is_open() || sink.is_dead()) && generator.result().is_none() {
                    if !self.hosting.listener.wait(Some(&generator.event()), Duration::MAX, task) {
                        return Poll::Pending;
                    }
                }
                let failure = generator.result().and_then(Result::err);
                Poll::Ready(Err(failure.unwrap_or_else(|| sink.death().in_call(generator.name()))))
            }
        }
    }
}
