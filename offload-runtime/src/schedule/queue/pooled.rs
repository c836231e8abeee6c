//! What a queue does only as one of a pool's.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::{CallQueue, HeldLane, State};
use crate::link::Wait;
use crate::schedule::call::{Call, Outcome};
use crate::schedule::flight::{Flight, InFlight, Manner};
use crate::schedule::intake::Intake;
use crate::schedule::name::Name;
use crate::schedule::outgoing::Outgoing;
use crate::schedule::retry;
use crate::sink_side::control::WITHDRAW_ALL;
use crate::{Result, builtin};

const YIELDS_TO_A_HOLDER: usize = 64;

/// For so long, a `map` sleeps on the lane of its oldest call. Its other lanes have work for longer.
const NAP: Duration = Duration::from_micros(200);

impl CallQueue {
    /// Makes it one of a pool's. It takes none of the pool's calls until it is engaged.
    pub(in crate::schedule) fn set_intake(self: &Arc<Self>, intake: Intake) {
        self.intake.get_or_init(|| intake);
        self.notify();
    }

    #[inline]
    pub(in crate::schedule) fn intake(&self) -> Option<&Intake> {
        self.intake.get()
    }

    /// For a caller who has had it engaged, and has made no call here. That call then finds room in the pool.
    #[cold]
    pub(in crate::schedule) fn disengage(self: &Arc<Self>) {
        self.intake().inspect(|intake| intake.release_caller());
        self.notify();
    }

    /// Whether it may take more of its pool's calls. `max_calls` waits for its other holders to go.
    #[inline]
    pub(super) fn is_fit(&self, intake: &Intake, flight: &Flight) -> bool {
        (flight.sent() < intake.last_call || self.holders.load(Relaxed) > 1)
            && self.sink.is_open()
            && !self.sink.is_doomed()
    }

    /// For a call that has left the lane, and is about to end.
    #[inline]
    pub(super) fn note_reply(&self, flight: &Flight, call: &Call) {
        if let Some(intake) = self.intake().filter(|_| flight.is_empty()) {
            if !call.label.may_follow() {
                self.release_if_idle(flight);
            }
            intake.note_last_reply();
        }
    }

    /// Frees its process before the calls that waited for its last one are placed, as it may have their data.
    #[inline]
    pub(super) fn release_if_idle(&self, flight: &Flight) {
        if let Some(intake) = self.intake()
            && flight.is_empty()
            && !self.backlogged.load(Acquire)
            && self.is_fit(intake, flight)
        {
            intake.release();
        }
    }

    #[cold]
    pub(super) fn take_back_oldest(&self, flight: &mut Flight) {
        let InFlight { call, job } = flight.pop();
        self.give_back(Vec::from_iter(retry::take_back(call, job, Call::cancelled)));
    }

    /// Asks the sink not to start `followers`, which are the last that it has been sent, and waits. Returns the
    /// first that it agrees to. The caller must then notify the queue.
    pub(in crate::schedule) fn withdraw_all(&self, followers: Range<u64>) -> Result<u64> {
        let reply =
            self.sink.control().call(&WITHDRAW_ALL, &builtin::message(&(self.lane, &followers)));
        let first = reply.and_then(|reply| builtin::take::<u64>(&mut &*reply.misc));
        // A sink that cannot answer keeps them, and is not asked again.
        let withdrawn =
            first.as_ref().map_or(followers.end, |&it| it.clamp(followers.start, followers.end));
        self.intake().inspect(|intake| intake.note_withdrawn(withdrawn..followers.end));
        first
    }

    /// Returns calls to the pool that had sent them ahead.
    pub(super) fn give_back(&self, calls: Vec<Call>) {
        if let (Some(intake), false) = (self.intake(), calls.is_empty()) {
            intake.pool.clone().take_back(calls);
        }
    }

    /// Most calls of a quick `map` change nothing but the lane's depth.
    #[inline(never)]
    pub(super) fn move_on_unless_steady(self: &Arc<Self>, state: &mut State) {
        let is_steady = self.intake().is_some_and(|intake| {
            self.attention.is_settled(&state.plan, &state.flight)
                && !self.backlogged.load(Acquire)
                && intake.publish_progress(&state.flight)
        });
        if !is_steady {
            self.move_on(state);
        }
    }

    /// Like [`collect`](Self::collect), with no more than a nap. It also waits a little for another holder, who is
    /// most likely the driver, and soon done.
    #[inline]
    pub(in crate::schedule) fn collect_soon(
        self: &Arc<Self>,
        call: Call,
        outcome: &mut Outcome,
    ) -> Result<Result<()>, Call> {
        for _ in 0..YIELDS_TO_A_HOLDER {
            if call.has_ended() || !self.state.is_held() {
                break;
            }
            thread::yield_now();
        }
        self.collect(call, outcome, Wait::Spin)
            .or_else(|call| self.collect_after_nap(call, outcome))
    }

    /// A sink that shares this thread's CPU cannot answer while it spins. To leave quick calls to the
    /// driver then would take the other CPU, and so keep them together.
    #[inline(never)]
    fn collect_after_nap(
        self: &Arc<Self>,
        call: Call,
        outcome: &mut Outcome,
    ) -> Result<Result<()>, Call> {
        if !call.label.may_follow() {
            return Err(call);
        }
        self.collect(call, outcome, Wait::Sleep(Some(Instant::now() + NAP)))
    }
}

impl HeldLane<'_> {
    /// Like [`admits`](Self::admits), for a call of a `map` that has this lead.
    #[inline]
    pub(in crate::schedule) fn admits_ahead(&self, lead: u16) -> bool {
        let (queue, flight) = (self.work(), &self.flight);
        !queue.backlogged.load(Acquire)
            && queue.intake().is_some_and(|it| it.admits(flight, lead) && queue.is_fit(it, flight))
    }

    /// Like [`send`](Self::send), for such a call, whose request borrows nothing.
    #[inline]
    pub(in crate::schedule) fn send_ahead(
        &mut self,
        name: Name,
        outgoing: &mut Outgoing<'_>,
    ) -> Result<()> {
        let record = outgoing.take_record(true);
        self.flight.send((name, outgoing, &[]), Manner::Cancellable, record)
    }
}
