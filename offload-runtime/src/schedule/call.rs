//! A call, as the scheduler tracks it: something that ends once, well or not, and tells its observers.
//!
//! User events and operations on buffers are calls in this sense too.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::cascade;
use super::label;
use super::locality::Locality;
use super::name::Name;
use super::outgoing::{Blocking, Outgoing};
use super::sink::Sink;
use super::slot::{self, Contents, Phase, Ref, Remains};
use super::watcher::Watcher;
use crate::error::report;
use crate::link::Reply;
use crate::{Error, ErrorKind, Result};

pub(super) type Call = Ref<OfCall>;
pub(super) type Label = label::Label<dyn Venue>;
pub(super) type Slot = slot::Slot<OfCall>;
pub(super) type Permit = slot::Permit<OfCall>;

/// What a call's slot holds.
pub(super) enum OfCall {}

impl Contents for OfCall {
    type Label = Label;
    type Job = Box<dyn Job>;
    type Value = Outcome;
    type Failure = Error;
    type Observers = Observers;

    fn report(failure: &Error) {
        report(format_args!("nobody waited for this failure: {failure}"));
    }
}

// Each transition is one atomic step, so a panic leaves no slot half changed.
impl UnwindSafe for Call {}
impl RefUnwindSafe for Call {}

/// The reply of a call that succeeded.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) reply: ManuallyDrop<Reply>,
    /// The handles on the objects that it left in the sink. They are freed even if it is never decoded.
    pub(super) made: ManuallyDrop<Option<Box<dyn Any + Send>>>,
}

/// Most own nothing, which is quicker to see here than field by field.
impl Drop for Outcome {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn free(outcome: &mut Outcome) {
            (*outcome.reply, *outcome.made) = Default::default();
        }
        if self.reply.owns_memory() | self.made.is_some() {
            free(self);
        }
    }
}

/// A call's request, with whatever must last until the call ends.
pub(super) trait Job: Send {
    fn outgoing(&mut self) -> &mut Outgoing<'static>;

    /// Gives `sink` what the call needs. Returns false if that would block, and may not, or if an object
    /// has yet to be made.
    fn stage(&mut self, _sink: &Arc<Sink>, _blocking: Blocking) -> Result<bool> {
        Ok(true)
    }

    /// Holds the call up until the objects that staging could not bring have been made.
    fn hold_up(&self, _blocker: &Blocker) {}

    fn locality(&self) -> Locality {
        Locality::default()
    }

    /// The most bytes that staging it can move.
    fn size_of_objects(&self) -> usize {
        0
    }

    /// Whether its result may be an open file.
    fn takes_descriptor(&self) -> bool {
        false
    }

    /// What is still needed once the request has been copied to the link.
    fn after_sending(self: Box<Self>) -> Option<Box<dyn Job>> {
        None
    }

    /// Gives up what the call has held.
    fn finish(self: Box<Self>, _failure: Option<&Error>) {}
}

/// One of the runtime's own calls.
impl Job for Outgoing<'static> {
    fn outgoing(&mut self) -> &mut Outgoing<'static> {
        self
    }
}

/// Where calls wait for their turn.
pub(super) trait Venue: Any + Send + Sync {
    /// Nothing blocks `call` any more.
    fn take_ready(self: Arc<Self>, call: Call);

    /// Likewise for a call that has just been made, and so may yet be refused.
    fn take_new(self: Arc<Self>, call: Call) {
        self.take_ready(call);
    }

    /// One of its calls has ended while it waited.
    fn note_dropout(self: Arc<Self>);

    /// These calls wait again, as the sink that had them will not answer them.
    fn take_back(self: Arc<Self>, calls: Vec<Call>) {
        calls.into_iter().for_each(|call| self.clone().take_ready(call));
    }
}

/// One reason for a call to wait.
pub(crate) struct Blocker {
    call: Call,
    venue: Arc<dyn Venue>,
}

impl Blocker {
    /// Stands for the blocker that a [new call](Call::staging) has.
    pub(super) fn first(call: Call, venue: Arc<dyn Venue>) -> Self {
        Self { call, venue }
    }

    /// One for a call that is being staged, and that must wait after all.
    pub(super) fn late(call: &Call, venue: Arc<dyn Venue>) -> Self {
        Self { call: call.block(), venue }
    }

    /// One more for the same call.
    pub(super) fn another(&self) -> Self {
        Self { call: self.call.block(), venue: self.venue.clone() }
    }

    pub(super) fn is_of(&self, call: &Call) -> bool {
        self.call.is(call)
    }

    pub(super) fn remove(self) {
        if self.call.unblock() {
            self.venue.take_ready(self.call);
        }
    }

    /// Removes the [first](Self::first).
    pub(super) fn remove_first(self) {
        if self.call.unblock() {
            self.venue.take_new(self.call);
        }
    }

    /// Fails the call, unless it has gone out or ended.
    pub(super) fn fail(self, error: Error) {
        if self.call.drop_out(error) {
            self.venue.note_dropout();
        }
    }

    /// Acts on the end of an event that the call was queued `after`.
    fn follow(self, earlier: &Call) {
        match earlier.result().expect("it has ended") {
            Ok(()) => self.remove(),
            Err(cause) => {
                earlier.mark_seen();
                let error = cause.cancels(&format!("`{}` was cancelled", self.call.name()));
                self.fail(error);
            }
        }
    }
}

/// Who is told of a call's end.
enum Observer {
    Dependent(Blocker),
    Watcher(Weak<Watcher>, usize),
}

impl Observer {
    fn has_left(&self) -> bool {
        match self {
            Self::Dependent(blocker) => blocker.call.has_ended(),
            Self::Watcher(watcher, _) => watcher.strong_count() == 0,
        }
    }

    fn tell(self, ended: &Call) {
        match self {
            Self::Dependent(blocker) => blocker.follow(ended),
            Self::Watcher(watcher, index) => watcher.upgrade().iter().for_each(|w| w.notify(index)),
        }
    }
}

#[derive(Default)]
pub(super) struct Observers {
    /// Most calls have one, which then needs no allocation.
    first: Option<Observer>,
    rest: Vec<Observer>,
    /// How many may have left since the last sweep.
    doubtful: usize,
}

impl Observers {
    /// Notes that one more may have left. Once half may have, it returns those that did, for the
    /// caller to drop after the lock.
    fn doubt(&mut self) -> Vec<Observer> {
        self.doubtful += 1;
        if 2 * self.doubtful <= self.rest.len() {
            return Vec::new();
        }
        self.doubtful = 0;
        let first = self.first.take_if(|observer| observer.has_left());
        let left = self.rest.extract_if(.., |observer| observer.has_left()).chain(first).collect();
        self.rest.shrink_to(2 * self.rest.len());
        left
    }

    fn push(&mut self, observer: Observer) {
        match self.first.is_none() && self.rest.is_empty() {
            true => self.first = Some(observer),
            false => self.rest.push(observer),
        }
    }
}

impl Call {
    /// One that only [`finish`](Self::finish) ends.
    pub(super) fn manual(name: Name) -> Self {
        let [call] = Slot::new(Label::new(name, false)).share(false);
        call
    }

    pub(super) fn name(&self) -> &'static str {
        self.label.name.text()
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.phase() == Phase::Ended
    }

    /// Its number in its lane, if it is in flight.
    pub(super) fn number(&self) -> Option<u64> {
        while let Phase::Sent | Phase::Started = self.phase() {
            match self.label.number() {
                // Another thread is copying it to the link.
                None => thread::yield_now(),
                number => return number,
            }
        }
        None
    }

    /// Whether `other` was queued after its event.
    pub(super) fn holds_up(&self, other: &Self) -> bool {
        let is_it =
            |observer: &Observer| matches!(observer, Observer::Dependent(it) if it.is_of(other));
        self.observe(|all| all.first.iter().chain(&all.rest).any(is_it)) == Some(true)
    }

    /// How it ended, if it has. A failure then counts as seen.
    pub(super) fn seen_result(&self) -> Option<Result<()>> {
        Some(self.result()?.map_err(Error::clone).inspect_err(|_| self.mark_seen()))
    }

    /// What a call that has ended gave. A reply can be taken once.
    pub(super) fn take_outcome(&self) -> Result<Outcome> {
        self.seen_result().expect("it has ended")?;
        Ok(self.take_value().expect("a `CallHandle` was used after its future had completed"))
    }

    pub(super) fn cancelled(&self) -> Error {
        Error::new(ErrorKind::Cancelled, format!("`{}` was cancelled", self.name()))
    }

    /// Has `watcher` told `index` when this ends. Returns false if it has, and the watcher been told.
    pub(super) fn add_watcher(&self, watcher: &Arc<Watcher>, index: usize) -> bool {
        let add = |observers: &mut Observers| {
            // Waits that timed out leave their watchers behind.
            let left = observers.doubt();
            observers.push(Observer::Watcher(Arc::downgrade(watcher), index));
            left
        };
        let added = self.observe(add).is_some();
        if !added {
            watcher.notify(index);
        }
        added
    }

    /// Sleeps until the end, for at most `limit`. Some other thread must be about to bring it about.
    pub(super) fn sleep_until_ended(&self, limit: Duration) {
        if !self.has_ended() {
            let watcher = Arc::default();
            self.add_watcher(&watcher, 0);
            watcher.next(limit);
        }
    }

    /// Keeps `blocker` until this ends, and fails its call if this does. Returns false if it has ended.
    pub(super) fn add_dependent(&self, blocker: Blocker) -> bool {
        let mut blocker = Some(blocker);
        self.observe(|observers| blocker.take().map(|it| observers.push(Observer::Dependent(it))));
        blocker.map(|blocker| blocker.follow(self)).is_none()
    }

    /// Notes that a dependent has ended first, so that its memory is not kept for ever.
    pub(super) fn lose_dependent(&self) {
        if !self.has_ended() {
            drop(self.observe(Observers::doubt));
        }
    }

    /// Ends a call that has not gone out. Returns whether it did.
    pub(super) fn drop_out(&self, error: Error) -> bool {
        self.conclude(Phase::Staging, Err(error), None)
    }

    /// Ends the call, unless it has ended. `job` is its job, if the caller has that.
    #[inline]
    pub(super) fn finish(&self, result: Result<Option<Outcome>>, job: Option<Box<dyn Job>>) {
        self.conclude(Phase::Started, result, job);
    }

    fn conclude(
        &self,
        latest: Phase,
        result: Result<Option<Outcome>>,
        held: Option<Box<dyn Job>>,
    ) -> bool {
        let Some(Remains { job, observers }) = self.end(latest, result) else {
            held.into_iter().for_each(|job| self.abandon(job));
            return false;
        };
        let job = job.or(held);
        if job.is_some() || observers.is_some() {
            let call = self.clone();
            cascade::run(move || {
                let failure = call.result().and_then(Result::err);
                job.into_iter().for_each(|job| job.finish(failure));
                if let Some(Observers { first, rest, .. }) = observers {
                    first.into_iter().chain(rest).for_each(|observer| observer.tell(&call));
                }
            });
        }
        true
    }

    /// Gives up the job of a call that another thread has ended.
    #[cold]
    pub(super) fn abandon(&self, job: Box<dyn Job>) {
        let failure = self.result().and_then(Result::err).cloned();
        let failure = failure.unwrap_or_else(|| self.cancelled());
        cascade::run(move || job.finish(Some(&failure)));
    }
}
