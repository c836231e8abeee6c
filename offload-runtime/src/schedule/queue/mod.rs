//! A call queue: the source's side of a pipeline. It keeps calls in order, on their way to one lane.
//!
//! Whoever holds the lock owns the lane. Other threads put their calls in the backlog and notify the
//! lock, which leaves the work to its holder. A holder that waits for a reply delays nobody by that, since
//! calls run one at a time anyway.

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
use super::outgoing::{Blocking, Outgoing};
use super::pace::Recall;
use super::sink::{Sink, Verdict};
use super::slot::Phase;
use crate::Result;
use crate::link::{Lost, Wait};
use crate::sync::Lock;

/// How many replies a thread that must not linger reads on the way to the one that it wants. More than
/// one, so that a backlog of quick calls shrinks as calls are added.
const HURRIED: usize = 2;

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

    /// Receives the reply of `call` on this thread, and returns how it ended. The call comes back if
    /// another thread has the lane, or has received the reply, or if the call is held up in the source, or
    /// if `wait` is over.
    #[inline(always)]
    pub(super) fn collect(
        self: &Arc<Self>,
        call: Call,
        outcome: &mut Outcome,
        wait: Wait,
    ) -> Result<Result<()>, Call> {
        let Some(mut held) = self.hold_to_collect(&call) else { return Err(call) };
        let Some(result) = self.receive_own(&mut held.flight, &call, outcome, wait) else {
            return Err(call);
        };
        let InFlight { call: in_flight, job } = held.flight.pop();
        match call.reunite(in_flight) {
            Ok(slot) => {
                held.flight.recycle(slot);
                if let Some(job) = job {
                    self.release_if_idle(&held.flight);
                    job.finish(result.as_ref().err());
                }
            }
            Err((call, _)) => self.announce(&held.flight, &call, &result, job),
        }
        Ok(result)
    }

    /// Like [`collect`](Self::collect), for a future: it spins only for a moment.
    pub(super) fn poll(self: &Arc<Self>, call: &Call, outcome: &mut Outcome) -> Option<Result<()>> {
        let mut held = self.hold_to_collect(call)?;
        let result = self.receive_own(&mut held.flight, call, outcome, Wait::Moment)?;
        let job = held.flight.pop().job;
        self.announce(&held.flight, call, &result, job);
        Some(result)
    }

    /// Reads replies up to that of `call`, for as long as they come without a sleep. A caller with a
    /// deadline reads only a few of those that are ahead.
    pub(super) fn spin_for(self: &Arc<Self>, call: &Call, has_deadline: bool) {
        if let Some(mut held) = self.hold_to_collect(call)
            && self.reach(
                &mut held.flight,
                call,
                if has_deadline { Wait::Moment } else { Wait::Spin },
            )
        {
            self.read_oldest(&mut held.flight, Wait::Spin);
        }
    }

    /// Reads a few replies on the way to that of `call`, if each comes within a moment.
    pub(super) fn hurry(self: &Arc<Self>, call: &Call) {
        let Some(mut held) = self.state.try_lock(self) else { return };
        let State { flight, slow_call, .. } = &mut *held;
        for _ in 0..HURRIED {
            if flight.is_empty() || call.has_ended() || *slow_call == Some(flight.received()) {
                return;
            }
            if !self.read_oldest(flight, Wait::Moment) {
                return *slow_call = Some(flight.received());
            }
            self.send_ready(flight);
        }
    }

    #[inline(always)]
    fn hold_to_collect(self: &Arc<Self>, call: &Call) -> Option<HeldLane<'_>> {
        self.attention.count_collection();
        if call.has_ended() { None } else { self.try_hold() }
    }

    /// Receives the reply of `call`, and leaves the call to be taken out of flight.
    #[inline(always)]
    fn receive_own(
        self: &Arc<Self>,
        flight: &mut Flight,
        call: &Call,
        outcome: &mut Outcome,
        wait: Wait,
    ) -> Option<Result<()>> {
        if !(flight.oldest().is_some_and(|oldest| oldest.is(call))
            || self.reach(flight, call, wait))
        {
            return None;
        }
        match flight.receive(&mut outcome.reply, wait) {
            Ok(true) if flight.is_withdrawal(&outcome.reply) => {
                *outcome = Outcome::default();
                self.take_back_oldest(flight);
                None
            }
            Ok(true) => Some(self.accept(flight, call.label.name, outcome)),
            Ok(false) => None,
            Err(Lost) => {
                self.lose_all(flight);
                None
            }
        }
    }

    /// Reads the replies ahead of `call`. Returns whether it is now the oldest in flight. In a moment, it
    /// reads only a few that have come already.
    #[inline(never)]
    fn reach(self: &Arc<Self>, flight: &mut Flight, call: &Call, wait: Wait) -> bool {
        let mut left = if wait == Wait::Moment { HURRIED } else { usize::MAX };
        loop {
            let wait = match (call.phase(), wait) {
                (Phase::Ending | Phase::Ended, _) => return false,
                (_, Wait::Moment) => Wait::No,
                // Another thread may yet end it, and could not wake this one.
                (Phase::Waiting | Phase::Staging, _) => wait.awake(),
                _ => wait,
            };
            match flight.oldest().map(|oldest| oldest.is(call)) {
                Some(true) => return true,
                Some(false) if left > 0 && self.read_oldest(flight, wait) => {
                    self.send_ready(flight)
                }
                _ => return false,
            }
            left -= 1;
        }
    }

    /// Ends a call whose caller has received the reply itself.
    #[inline(never)]
    fn announce(
        &self,
        flight: &Flight,
        call: &Call,
        result: &Result<()>,
        job: Option<Box<dyn Job>>,
    ) {
        self.note_reply(flight, call);
        call.finish(result.clone().map(|()| None).inspect_err(|_| call.mark_seen()), job);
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

/// A request as its caller holds it: its name, its content, and the arrays that come back changed.
pub(super) type Lent<'a> = (Name, &'a Outgoing<'a>, &'a [&'a [u8]]);

impl HeldLane<'_> {
    /// Whether a call can go out at once, ahead of no other. The other methods need that.
    #[inline(always)]
    pub(super) fn admits(&self, alone: bool) -> bool {
        let queue = self.work();
        self.flight.has_room(alone)
            && !queue.backlogged.load(Acquire)
            && queue.sink.is_open()
            && !queue.sink.is_doomed()
            && queue
                .intake()
                .is_none_or(|it| it.admits(&self.flight, 1) && queue.is_fit(it, &self.flight))
    }

    /// Makes a whole call on this thread. The lane must be empty.
    #[inline(always)]
    pub(super) fn call(&mut self, request: Lent<'_>, outcome: &mut Outcome) -> Result<()> {
        let (queue, flight, name) = (self.work(), &mut self.flight, request.0);
        flight.send(request, Manner::Awaited, None).map_err(|error| error.in_call(name.text()))?;
        match flight.receive(&mut outcome.reply, Wait::Sleep(None)) {
            Ok(_) => queue.accept(flight, name, outcome),
            Err(Lost) => {
                let error = flight.lose_oldest(name);
                queue.lose_all(flight);
                Err(error)
            }
        }
    }

    /// Sends a call. It must then be [launched](Self::launch).
    #[inline(always)]
    pub(super) fn send(&mut self, request: Lent<'_>, manner: Manner) -> Result<()> {
        self.flight.send(request, manner, None)
    }

    /// Gives the call that was just sent its slot. If it is `urgent`, its reply is read as soon as it
    /// comes.
    #[inline(always)]
    pub(super) fn launch(
        &mut self,
        (name, manner): (Name, Manner),
        job: Option<Box<dyn Job>>,
        urgent: bool,
    ) -> Call {
        let (flight, cancellable) = (&mut self.flight, manner == Manner::Cancellable);
        let slot = flight.take_slot(name, !cancellable);
        slot.label.set_number(flight.sent() - 1);
        let [call, in_flight] = slot.share(cancellable);
        flight.push(in_flight, job);
        if urgent {
            self.work().attention.need();
        }
        call
    }
}
