//! A caller that waits for a call reads the replies itself, which spares it a hop between threads.

use std::sync::Arc;

use super::{CallQueue, HeldLane, State};
use crate::Result;
use crate::link::{Lost, Wait};
use crate::schedule::call::{Call, Job, Outcome};
use crate::schedule::flight::{Flight, InFlight};
use crate::schedule::slot::Phase;

/// How many replies a thread that must not linger reads on the way to the one that it wants. More than
/// one, so that a backlog of quick calls shrinks as calls are added.
const HURRIED: usize = 2;

impl CallQueue {
    /// Receives the reply of `call` on this thread, and returns how it ended. The call comes back if
    /// another thread has the lane, or has received the reply, or if the call is held up in the source, or
    /// if `wait` is over.
    #[inline(always)]
    pub(in crate::schedule) fn collect(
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
    pub(in crate::schedule) fn poll(
        self: &Arc<Self>,
        call: &Call,
        outcome: &mut Outcome,
    ) -> Option<Result<()>> {
        let mut held = self.hold_to_collect(call)?;
        let result = self.receive_own(&mut held.flight, call, outcome, Wait::Moment)?;
        let job = held.flight.pop().job;
        self.announce(&held.flight, call, &result, job);
        Some(result)
    }

    /// Reads replies up to that of `call`, for as long as they come without a sleep. A caller with a
    /// deadline reads only a few of those that are ahead.
    pub(in crate::schedule) fn spin_for(self: &Arc<Self>, call: &Call, has_deadline: bool) {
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
    pub(in crate::schedule) fn hurry(self: &Arc<Self>, call: &Call) {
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
}
