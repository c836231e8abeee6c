//! Acting on a pool's choices: its backlog, the threads that start its processes, and taking calls back.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use super::recall;
use super::recipe::{Member, Prepare, Recipe, Supply};
use super::roster::{Fault, Roster, Tenure};
use crate::schedule::backlog::Backlog;
use crate::schedule::call::{Call, Venue};
use crate::schedule::enclosing;
use crate::schedule::flight::Flight;
use crate::schedule::intake::{Defaults, Engagement, Feed, Intake};
use crate::schedule::locality::Locality;
use crate::schedule::queue::CallQueue;
use crate::schedule::sink::Sink;
use crate::schedule::workers::UNLIMITED;
use crate::sync::{Lock, wait_while};
use crate::{Error, ErrorKind, Result};

/// How long a process is idle before calls are taken back for it.
const REVIEW_EVERY: Duration = Duration::from_millis(1);

/// A process that dies younger than this, with no call, is not replaced at once.
const YOUTH: Duration = Duration::from_secs(1);

/// Why a wait is refused in a pool that [is exhausted](Seats::is_exhausted).
pub(in crate::schedule) const EXHAUSTED: &str =
    "its pool has no other process that can become free than that of the call";

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) defaults: Defaults,
    pub(crate) max_calls: u64,
    pub(crate) max_queued: usize,
    pub(crate) prepare: Option<Prepare>,
}

pub(in crate::schedule) struct Seats {
    pub(in crate::schedule) settings: Settings,
    state: Mutex<State>,
    /// Signalled when a try to start a process has ended, and when seats are given up.
    pub(super) changed: Condvar,
    /// Whether the backlog has anything, and the roster's size, for those who hold no lock.
    has_calls: Arc<AtomicBool>,
    pub(super) size: AtomicUsize,
}

// A panic leaves no call half made, so handles may be used across `catch_unwind`.
impl std::panic::RefUnwindSafe for Seats {}

/// It has no seats once the pool has been dropped.
#[derive(Default)]
pub(super) struct State {
    pub(super) ready: Backlog,
    pub(super) roster: Roster<Member>,
    pub(super) recipes: Vec<Supply>,
    /// What calls fail with while there is no hope of a process.
    pub(super) failure: Option<Error>,
    /// When seats were last roused.
    pub(super) roused_at: Option<Instant>,
    /// The sinks for which `prepare` is running, by seat.
    pub(super) preparing: HashMap<usize, Arc<Sink>>,
    is_balancing: bool,
}

impl State {
    /// The queue for a call with this lead: one that is free, or else one that may have room.
    #[inline]
    fn choose(&mut self, lead: u16, engagement: Engagement) -> Option<Arc<CallQueue>> {
        let member = match self.roster.has_free() {
            true => self.roster.take_free().inspect(|member| member.intake().engage(engagement)),
            false if lead > 1 => self.roster.take_turn(|member| member.intake().has_room(lead)),
            false => None,
        };
        member.map(|member| member.queue().clone())
    }

    /// Engages the free member that has most of a call's data.
    fn choose_by(&mut self, locality: &Locality, engagement: Engagement) -> Option<&Member> {
        let held = |member: &Member| locality.bytes_in(member.process.sink.number);
        self.roster.take_heaviest(held).inspect(|member| member.intake().engage(engagement))
    }

    /// Gives the call that a member has not asked for to the backlog. Returns false if there is none.
    fn unassign(&mut self, tenure: Tenure) -> bool {
        let assigned = self.roster.member(tenure).and_then(|member| member.assigned.take());
        assigned.map(|call| self.ready.push_front(call)).is_some()
    }

    /// The dormant seats, which the caller must now start.
    pub(super) fn rouse(&mut self) -> Vec<usize> {
        if self.roster.has_dormant() {
            self.roused_at = Some(Instant::now());
        }
        self.roster.rouse()
    }

    /// Whether one more call would have to wait with `most` others.
    fn is_full(&mut self, most: usize) -> bool {
        if self.ready.len() < most {
            return false;
        }
        let takers = self.idle() + self.roster.awaited();
        !self.roster.is_hopeless() && self.ready.count() >= most + takers
    }

    pub(super) fn idle(&self) -> usize {
        self.roster.members().filter(|member| member.intake().is_idle()).count()
    }

    pub(super) fn why_hopeless(&self) -> Error {
        let dropped = || Error::new(ErrorKind::Cancelled, "its pool has been dropped");
        self.failure.clone().unwrap_or_else(dropped)
    }
}

/// Handing out calls.
impl Seats {
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        let (state, changed, has_calls, size) = Default::default();
        Arc::new(Self { settings, state, changed, has_calls, size })
    }

    #[inline]
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }

    /// The queue for a call with this lead, if the call is ahead of none. The caller must make its call
    /// there, or else disengage the queue.
    #[inline]
    pub(in crate::schedule) fn engage(
        &self,
        lead: u16,
        locality: Option<impl FnOnce() -> Locality>,
    ) -> Option<Arc<CallQueue>> {
        if self.has_calls.load(Relaxed) {
            return None;
        }
        let mut state = self.state();
        (state.ready.is_empty() && !state.roster.has_dormant()).then_some(())?;
        match locality.filter(|_| state.roster.has_choice()) {
            None => state.choose(lead, Engagement::ForCaller),
            Some(locality) => {
                Some(state.choose_by(&locality(), Engagement::ForCaller)?.queue().clone())
            }
        }
    }

    /// Notes that the calls which this thread is inside of wait for the pool, until `wait` has ended. Returns
    /// whether it has all its processes, and each runs such a call.
    pub(in crate::schedule) fn is_exhausted(&self, wait: &Call) -> bool {
        let is_held_up = enclosing::hold_up_for_pool(ptr::from_ref(self).addr(), wait);
        let roster = &self.state().roster;
        roster.members().len() >= roster.size().max(1)
            && roster.members().all(|it| is_held_up(&it.queue().sink, it.queue().lane))
    }

    /// The queue that has taken `call`, if one has.
    pub(in crate::schedule) fn queue_of(&self, call: &Call) -> Option<Arc<CallQueue>> {
        let tenure = Tenure::from_bits(call.label.member()?);
        self.state().roster.member(tenure).map(|member| member.queue().clone())
    }

    /// Adds a call to the backlog, unless `most` wait there.
    fn push(self: &Arc<Self>, call: Call, most: usize) {
        let mut state = self.state();
        // Calls wait already and no process is to be had, so one more changes nothing else.
        if (1..most).contains(&state.ready.len())
            && !call.label.may_follow()
            && state.roster.is_busy()
        {
            return state.ready.push_back(call);
        }
        if state.roster.has_free() && self.size.load(Relaxed) > 1 && !state.roster.has_dormant() {
            drop(state);
            if let Some(queue) = self.assign(&call) {
                return queue.notify();
            }
            state = self.state();
        }
        let roused = state.rouse();
        let refused = match state.is_full(most) {
            true => Some(call),
            false => {
                state.ready.push_back(call);
                None
            }
        };
        self.dispatch(state, 1);
        self.fill_all(roused);
        if let Some(call) = refused {
            let text = format!(
                "its pool is busy, and {most} calls wait already; try again later, or raise `max_queued`"
            );
            call.drop_out(Error::new(ErrorKind::Limit, text).in_call(call.name()));
        }
    }

    /// Gives a call that has data in a sink to a free process. From the backlog, another could take it.
    fn assign(&self, call: &Call) -> Option<Arc<CallQueue>> {
        let (permit, job) = call.clone().take_job().ok()?;
        let locality = job.locality();
        permit.put_back(job).unwrap_or_else(|(ended, job)| ended.abandon(job));
        let mut state = (!locality.is_empty()).then(|| self.state())?;
        let member = state.choose_by(&locality, Engagement::ForBacklog)?;
        member.assigned.set(Some(call.clone()));
        Some(member.queue().clone())
    }

    /// Sets up to so many processes to the backlog, or fails that if no process can come.
    fn dispatch<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>, mut most: usize) {
        if !state.ready.is_empty() && state.roster.is_hopeless() {
            let (failure, calls) = (state.why_hopeless(), mem::take(&mut state.ready));
            self.has_calls.store(false, Release);
            drop(state);
            return calls
                .into_iter()
                .for_each(|call| _ = call.drop_out(failure.in_call(call.name())));
        }
        self.has_calls.store(!state.ready.is_empty(), Release);
        while let Some(lead) = state.ready.front().map(|call| call.label.lead())
            && let Some(queue) = state.choose(lead, Engagement::ForBacklog)
        {
            drop(state);
            queue.notify();
            most -= 1;
            if most == 0 {
                return;
            }
            state = self.state();
        }
        self.keep_balance(state);
    }

    /// Has a thread take calls back, if they wait in one process while another is free.
    #[inline]
    fn keep_balance(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.roster.is_unbalanced() && !state.is_balancing {
            let seats = self.clone();
            // With no thread, they stay where they are until the next change.
            state.is_balancing = UNLIMITED.run(move || seats.balance()).is_ok();
        }
    }

    fn balance(&self) {
        let mut state = self.state();
        while state.roster.is_unbalanced() {
            let leaders: Vec<_> = state.roster.review().map(|it| it.queue().clone()).collect();
            drop(state);
            leaders.into_iter().for_each(recall::in_background);
            thread::sleep(REVIEW_EVERY);
            state = self.state();
        }
        state.is_balancing = false;
    }
}

/// Starting processes.
impl Seats {
    pub(super) fn fill_all(self: &Arc<Self>, seats: Vec<usize>) {
        seats.into_iter().for_each(|seat| self.fill(seat, Duration::ZERO));
    }

    /// Starts a process for a seat in the background, after a pause.
    fn fill(self: &Arc<Self>, seat: usize, pause: Duration) {
        let seats = self.clone();
        if let Err(error) = UNLIMITED.run(move || seats.keep_trying(seat, pause)) {
            self.note_failure(seat, &error, Fault::NoThread);
        }
    }

    fn keep_trying(self: &Arc<Self>, seat: usize, mut pause: Duration) {
        while let Some((recipe, tenure)) = self.wanted_after(seat, pause) {
            let error = match recipe.start().and_then(|member| self.prepare(seat, member)) {
                Ok(member) => return self.take_seat(tenure, member),
                Err(error) => error,
            };
            let Some(next) = self.note_failure(seat, &error, recipe.fault(&error)) else { return };
            pause = next;
        }
    }

    fn prepare(&self, seat: usize, member: Member) -> Result<Member> {
        let Some(prepare) = &self.settings.prepare else { return Ok(member) };
        let mut state = self.state();
        if state.roster.wanted(seat).is_none() {
            return Ok(member);
        }
        state.preparing.insert(seat, member.process.sink.clone());
        drop(state);
        let prepared = member.prepare(prepare);
        self.state().preparing.remove(&seat);
        prepared.map(|()| member)
    }

    fn wanted_after(&self, seat: usize, pause: Duration) -> Option<(Arc<Recipe>, Tenure)> {
        let is_wanted = |state: &mut State| state.roster.wanted(seat).is_some();
        let state = wait_while(&self.changed, self.state(), pause, is_wanted);
        state
            .roster
            .wanted(seat)
            .map(|(recipe, tenure)| (state.recipes[recipe].recipe.clone(), tenure))
    }

    fn take_seat(self: &Arc<Self>, tenure: Tenure, member: Member) {
        let queue = member.queue().clone();
        let first_call = queue.if_idle(Flight::sent).unwrap_or(0);
        let feed = SeatFeed { seats: self.clone(), tenure, first_call, since: Instant::now() };
        let Settings { defaults, max_calls, .. } = self.settings;
        let last_call = first_call.saturating_add(max_calls);
        let pool = (Box::new(feed) as _, self.clone() as _, self.has_calls.clone());
        queue.set_intake(Intake::new(pool, tenure.to_bits(), defaults, last_call));
        let mut state = self.state();
        if let Some((recipe, _)) = state.roster.wanted(tenure.seat) {
            state.recipes[recipe].note_start();
        }
        let started = state.roster.started(tenure.seat, member);
        self.dispatch(state, 1);
        self.changed.notify_all();
        // It may have died by now.
        queue.notify();
        self.fill_all(started.unwrap_or_default());
    }

    /// Returns the pause before the next try, if there is to be one.
    fn note_failure(
        self: &Arc<Self>,
        seat: usize,
        error: &Error,
        fault: Fault,
    ) -> Option<Duration> {
        let mut state = self.state();
        let (recipe, _) = state.roster.wanted(seat)?;
        state.failure = Some(error.context("the pool has no process left"));
        let pause = state.roster.failed(seat, fault);
        self.size.store(state.roster.size(), Relaxed);
        let is_down = state.roster.is_down(seat);
        state.recipes[recipe].note_failure(error, is_down);
        self.dispatch(state, 1);
        self.changed.notify_all();
        pause
    }
}

impl Venue for Seats {
    fn take_ready(self: Arc<Self>, call: Call) {
        self.push(call, usize::MAX);
    }

    fn take_new(self: Arc<Self>, call: Call) {
        self.push(call, self.settings.max_queued);
    }

    fn note_dropout(self: Arc<Self>) {
        let mut state = self.state();
        state.ready.note_dropout();
        self.has_calls.store(!state.ready.is_empty(), Release);
    }

    /// They go first, and are shared out evenly.
    fn take_back(self: Arc<Self>, calls: Vec<Call>) {
        calls.iter().for_each(|call| call.label.clear_place());
        if let [call] = &calls[..]
            && let Some(queue) = self.assign(call)
        {
            return queue.notify();
        }
        let (mut state, count) = (self.state(), calls.len());
        let members = state.roster.members().len().max(1);
        let share = u16::try_from(count / members).unwrap_or(u16::MAX).max(2);
        for call in calls.into_iter().rev() {
            call.label.set_lead(call.label.lead().min(share));
            state.ready.push_front(call);
        }
        self.dispatch(state, members);
    }
}

/// What one process of a pool takes its calls from.
struct SeatFeed {
    seats: Arc<Seats>,
    tenure: Tenure,
    /// The number in its lane of the first call that it took as a member, and when it became one.
    first_call: u64,
    since: Instant,
}

impl Feed for SeatFeed {
    fn next(&self, intake: &Intake, in_flight: usize) -> Option<Call> {
        let mut state = self.seats.state();
        if in_flight == 0 {
            state.unassign(self.tenure);
        }
        let State { ready, roster, .. } = &mut *state;
        let may_follow = |call: &Call| {
            call.has_ended() || (in_flight < call.label.lead().into() && !roster.has_free())
        };
        let goes = ready.front().is_some_and(|call| in_flight == 0 || may_follow(call));
        if !(goes && roster.is_serving(self.tenure)) {
            if in_flight == 0 {
                intake.engage(Engagement::Free);
                roster.release(self.tenure);
                self.seats.keep_balance(state);
            }
            return None;
        }
        roster.occupy(self.tenure);
        intake.engage(Engagement::Running);
        let call = ready.pop_front().inspect(|call| call.label.set_member(intake.member));
        self.seats.has_calls.store(!ready.is_empty(), Release);
        call
    }

    fn occupy(&self, intake: &Intake) {
        let mut state = self.seats.state();
        state.roster.occupy(self.tenure);
        intake.engage(Engagement::Running);
        // It may have been engaged for a call that another process can take.
        if state.unassign(self.tenure) || state.roster.has_free() {
            self.seats.dispatch(state, 1);
        }
    }

    fn release(&self, intake: &Intake, from: Engagement) {
        let mut state = self.seats.state();
        if state.ready.is_empty() && intake.reengage(from, Engagement::Free) {
            state.roster.release(self.tenure);
            self.seats.keep_balance(state);
        }
    }

    fn retire(&self, sent: u64) {
        let was_sound = sent > self.first_call || self.since.elapsed() > YOUTH;
        let mut state = self.seats.state();
        state.unassign(self.tenure);
        if let Some((member, pause)) = state.roster.vacate(self.tenure, was_sound) {
            let members = state.roster.members().len().max(1);
            self.seats.dispatch(state, members);
            self.seats.fill(self.tenure.seat, pause);
            drop(member);
        }
    }

    fn note_followers(&self, any: bool) {
        let mut state = self.seats.state();
        state.roster.note_followers(self.tenure, any);
        self.seats.keep_balance(state);
    }
}
