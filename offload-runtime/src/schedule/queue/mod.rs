//! A call queue: the source's side of a pipeline. It keeps calls in order, on their way to one lane.
//!
//! Whoever holds the lock owns the lane. Other threads put their calls in the backlog and notify the
//! lock, which leaves the work to its holder. A holder that waits for a reply delays nobody by that, since
//! calls run one at a time anyway.

mod collecting;
mod direct;
mod killing;
mod pooled;
mod staging;

use std::any::Any;
use std::mem;
use std::panic::RefUnwindSafe;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use offload_sink::pipeline::{Notice, ThreadSpec};
use offload_sink::wire::object::ObjectName;

use self::killing::Fence;
use super::attention::{Attention, Plan};
use super::backlog::Backlog;
use super::call::{Call, Job, Outcome, Permit, Venue};
use super::combining::{Combine, CombiningLock, Guard};
use super::driver::Driven;
use super::flight::{Flight, InFlight, Manner};
use super::intake::{Engagement, Intake, Turn};
use super::name::Name;
use super::notice;
use super::outgoing::Blocking;
use super::pace::Recall;
use super::sink::{Sink, Verdict};
use super::slot::Phase;
use crate::Result;
use crate::link::{Lost, Wait};
use crate::sync::Lock;

/// Makes the handles on the objects that a call has left in the sink.
pub(super) type Adopt =
    Box<dyn Fn(&Arc<CallQueue>, &[ObjectName]) -> Result<Box<dyn Any + Send>> + Send + Sync>;

pub(crate) struct CallQueue {
    pub(crate) sink: Arc<Sink>,
    /// The number of its lane.
    pub(super) lane: u32,
    /// How many handles and `Resident`s send calls here.
    pub(super) holders: AtomicUsize,
    state: CombiningLock<State>,
    backlog: Mutex<Backlog>,
    /// Whether the backlog has anything, for callers that would otherwise jump it.
    backlogged: AtomicBool,
    attention: Attention,
    intake: OnceLock<Intake>,
    adopt: Adopt,
}

// A panic leaves no call half made, so handles may be used across `catch_unwind`.
impl RefUnwindSafe for CallQueue {}

pub(super) struct State {
    flight: Flight,
    plan: Plan,
    /// The number of the latest call whose reply did not come in a moment, so that it gets no second one.
    slow_call: Option<u64>,
    fence: Option<Fence>,
}

pub(super) type HeldLane<'a> = Guard<'a, State, Arc<CallQueue>>;

impl CallQueue {
    pub(super) fn open(sink: &Arc<Sink>, thread: ThreadSpec, adopt: Adopt) -> Result<Arc<Self>> {
        let (id, lane) = sink.open_lane(thread)?;
        let state = State {
            flight: Flight::new(sink, id, lane),
            plan: Plan::default(),
            slow_call: None,
            fence: None,
        };
        Ok(Arc::new(Self {
            sink: sink.clone(),
            lane: id,
            holders: AtomicUsize::new(0),
            state: CombiningLock::new(state),
            backlog: Mutex::default(),
            backlogged: AtomicBool::new(false),
            attention: Attention::default(),
            intake: OnceLock::new(),
            adopt,
        }))
    }

    /// The lane, unless another thread has it.
    #[inline(always)]
    pub(super) fn try_hold(self: &Arc<Self>) -> Option<HeldLane<'_>> {
        self.state.try_lock(self)
    }

    /// Gives `call` its place in the order.
    pub(super) fn push(&self, call: Call) {
        self.change_backlog(|backlog| backlog.push_back(call));
    }

    /// Has all done that can be done now, and the driver do the rest when it can be.
    pub(super) fn notify(self: &Arc<Self>) {
        self.state.notify(self);
    }

    /// Has the replies in flight read as soon as they come, although no caller waits for them.
    pub(super) fn attend(self: &Arc<Self>) {
        if !self.attention.is_needed() {
            self.attention.need();
            self.notify();
        }
    }

    /// Gives `call` a notice, if it is in flight.
    pub(super) fn tell(self: &Arc<Self>, call: &Call, notice: Notice) {
        if let Some(number) = call.number() {
            notice::send(&self.sink, (self.lane, number), notice, self.clone());
        }
    }

    /// The call that is first in its backlog.
    pub(super) fn first_waiting(&self) -> Option<Call> {
        self.backlog.locked().front().cloned()
    }

    /// What `look` sees of the lane, if no call is queued or running.
    pub(super) fn if_idle<T>(self: &Arc<Self>, look: impl FnOnce(&Flight) -> T) -> Option<T> {
        let mut held = self.state.try_lock(self)?;
        self.catch_up(&mut held);
        (held.flight.is_empty() && !self.backlogged.load(Acquire)).then(|| look(&held.flight))
    }

    pub(super) fn is_idle(self: &Arc<Self>) -> bool {
        self.if_idle(|_| ()).is_some()
    }

    /// Ends the oldest call in flight. Returns false if its reply has not come.
    fn read_oldest(self: &Arc<Self>, flight: &mut Flight, wait: Wait) -> bool {
        let mut outcome = Outcome::default();
        match flight.receive(&mut outcome.reply, wait) {
            Ok(false) => return false,
            Ok(true) if flight.is_withdrawal(&outcome.reply) => self.take_back_oldest(flight),
            Ok(true) => {
                let InFlight { call, job } = flight.pop();
                if !outcome.reply.parts.is_empty() {
                    // The result may be kept for long, so a sink must not get the source to hold files with it.
                    outcome.reply.close_descriptors_beyond(
                        job.as_ref().is_some_and(|it| it.takes_descriptor()).into(),
                    );
                }
                let result = self.accept(flight, call.label.name, &mut outcome);
                self.note_reply(flight, &call);
                call.finish(result.map(|()| Some(outcome)), job);
                // Its killer may be slow, and must not hit the next call.
                if call.is_killed() && !call.label.may_follow() {
                    self.sink.condemn(Verdict::Killed(call.name()));
                }
            }
            Err(Lost) => self.lose_all(flight),
        }
        true
    }

    #[inline(always)]
    fn accept(
        self: &Arc<Self>,
        flight: &mut Flight,
        name: Name,
        outcome: &mut Outcome,
    ) -> Result<()> {
        flight.check(name, &outcome.reply)?;
        if !outcome.reply.objects.is_empty() {
            let made = (self.adopt)(self, &outcome.reply.objects);
            *outcome.made = Some(made.map_err(|error| error.in_call(name.text()))?);
        }
        Ok(())
    }

    #[cold]
    fn lose_all(&self, flight: &mut Flight) {
        // First, so that a caller who learns of the death finds the pool over it.
        self.intake().inspect(|intake| intake.retire(flight));
        let waiting = self.change_backlog(|backlog| {
            // One that may go elsewhere stays until the thread that stages it has let go.
            let stays = |call: &Call| call.label.may_move() && call.phase() == Phase::Staging;
            let (staying, waiting): (Vec<_>, _) = mem::take(backlog).into_iter().partition(stays);
            staying.into_iter().for_each(|call| backlog.push_back(call));
            waiting
        });
        self.give_back(flight.lose_all(waiting));
    }

    fn change_backlog<T>(&self, change: impl FnOnce(&mut Backlog) -> T) -> T {
        let mut backlog = self.backlog.locked();
        let result = change(&mut backlog);
        self.backlogged.store(!backlog.is_empty(), Release);
        result
    }

    /// Sends the waiting calls whose turn it is.
    fn send_ready(self: &Arc<Self>, flight: &mut Flight) {
        while let Some(call) = self.next_ready(flight) {
            let Ok((permit, mut job)) = call.take_job() else { continue };
            match job.stage(&self.sink, Blocking::Forbidden) {
                Ok(true) => self.send(flight, permit, job),
                Ok(false) => self.stage_in_background(permit, job, flight.default_limit),
                Err(error) => fail(permit.call(), &error, job),
            }
        }
    }

    /// A call that is ready and for which the lane has room, or one that has ended.
    fn next_ready(self: &Arc<Self>, flight: &Flight) -> Option<Call> {
        let (intake, mut first) = (self.intake(), None);
        if self.backlogged.load(Acquire) {
            self.attention.need();
            let mut may_go = |call: &Call| {
                first = intake.map(|_| call.clone());
                call.phase() >= Phase::Ending
                    || (intake.is_none()
                        && call.is_ready()
                        && flight.has_room(call.label.goes_alone))
            };
            let mut is_lane_wanted = false;
            let next = self.change_backlog(|all| match (all.front()?, may_go(all.front()?)) {
                (_, true) => all.pop_front(),
                // In a pool, it must wait for its turn.
                (first, _) if first.is_ready() && flight.is_empty() => None,
                _ if flight.has_room(true) => all.pop_overtaker(),
                (first, _) => {
                    is_lane_wanted = first.is_ready() || all.has_overtaker();
                    None
                }
            });
            if let Some(running) = flight.oldest().filter(|it| it.label.serves_iterator)
                && is_lane_wanted
                && !running.label.is_asked_to_yield.swap(true, Relaxed)
            {
                self.tell(running, Notice::LaneWanted);
            }
            if next.is_some() {
                return next;
            }
        }
        let intake = intake?;
        match intake.turn(flight, || self.is_fit(intake, flight), first.as_ref()) {
            Turn::Pool(call) => Some(call),
            Turn::First => {
                self.change_backlog(|all| all.front()?.is(&first?).then(|| all.pop_front())?)
            }
            Turn::Nobody => None,
        }
    }

    fn send(&self, flight: &mut Flight, permit: Permit, mut job: Box<dyn Job>) {
        let label = &permit.call().label;
        // In a pool, only a follower goes to a lane that is not empty.
        let may_wait_in_lane = self.intake().is_none() || label.may_follow();
        let (name, cancellable) = (label.name, may_wait_in_lane && !label.goes_alone);
        let call = match permit.commit(cancellable) {
            Ok(call) => call,
            Err(cancelled) => return cancelled.abandon(job),
        };
        let outgoing = job.outgoing();
        let addressed = outgoing.address_to(&self.sink);
        let record = outgoing.take_record(call.label.may_move());
        let returning: Vec<_> = outgoing.returning.iter().map(Vec::as_slice).collect();
        let manner = if cancellable { Manner::Cancellable } else { Manner::Committed };
        match addressed.and_then(|()| flight.send((name, outgoing, &returning), manner, record)) {
            Ok(()) => {
                // Only now, since the next call gets the number of one that could not be sent.
                call.label.set_number(flight.sent() - 1);
                let job = if call.label.may_move() { Some(job) } else { job.after_sending() };
                flight.push(call, job);
            }
            Err(error) => fail(&call, &error, job),
        }
        self.attention.need();
    }

    #[inline(never)]
    fn move_on(self: &Arc<Self>, State { flight, plan, .. }: &mut State) {
        self.send_ready(flight);
        if let Some(intake) = self.intake() {
            intake.publish(flight, || self.is_fit(intake, flight));
            self.attention.need();
        }
        self.attention.arrange((plan, flight), &self.sink.driver, self);
    }
}

#[cold]
fn fail(call: &Call, error: &crate::Error, job: Box<dyn Job>) {
    call.finish(Err(error.in_call(call.name())), Some(job));
}

impl Combine<State> for Arc<CallQueue> {
    #[inline(never)]
    fn catch_up(&self, state: &mut State) {
        let flight = &mut state.flight;
        if let Some(intake) = self.intake() {
            flight.default_limit = intake.defaults.kill_after;
            intake.take_withdrawn().into_iter().for_each(|it| self.give_back(flight.take_back(it)));
        }
        let ran_out = flight.has_run_out();
        while !flight.is_empty() && self.read_oldest(flight, Wait::No) {}
        let is_kill_wanted = self.intake().is_some_and(Intake::take_kill_wanted);
        if (ran_out && flight.note_overdue()) | is_kill_wanted | state.fence.is_some() {
            self.kill_if_due(state, is_kill_wanted);
        }
        let flight = &mut state.flight;
        if flight.is_lost() || (flight.is_empty() && self.sink.is_dead()) {
            self.lose_all(flight);
        }
        flight.trim_if_due();
        self.move_on(state);
    }

    #[inline(always)]
    fn leave(&self, state: &mut State) {
        if self.attention.is_needed()
            | self.intake().is_some_and(|intake| !intake.is(Engagement::Free))
            | state.flight.wants_alarm
        {
            self.move_on_unless_steady(state);
        }
    }
}

impl Venue for CallQueue {
    fn take_ready(self: Arc<Self>, _: Call) {
        self.notify();
    }

    fn note_dropout(self: Arc<Self>) {
        self.change_backlog(Backlog::note_dropout);
        // It may have gone back there.
        self.intake().inspect(|intake| intake.pool.clone().note_dropout());
        self.notify();
    }
}

impl Driven for CallQueue {
    fn on_wake(self: Arc<Self>) {
        self.attention.note_wake();
        self.notify();
    }

    fn on_alarm(self: Arc<Self>) {
        self.attention.note_alarm();
        self.notify();
    }
}

impl Recall for CallQueue {
    fn recall_driver(self: Arc<Self>) {
        self.attention.note_recall();
        self.notify();
    }
}
