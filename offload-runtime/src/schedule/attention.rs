//! What a pipeline asks of its driver, each time that a thread leaves its lane.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use super::driver::{Driven, Driver};
use super::flight::Flight;
use super::pace::{self, Pace, Recall};

/// The half that any thread may touch. A thread that changes it then notifies the lane's lock.
#[derive(Default)]
pub(super) struct Attention {
    /// Whether the replies in flight must be read even if no caller waits for them. It is cleared
    /// when there are none.
    needed: AtomicBool,
    /// Whether the driver will call at its next wake-up.
    watched: AtomicBool,
    alarm_rang: AtomicBool,
    /// Whether [`pace::recall_drivers`] will call.
    listed: AtomicBool,
    /// How many results callers have come for. It is only a hint, so counts may be lost.
    collected: AtomicU32,
}

/// The half that belongs to the lane's holder.
#[derive(Default)]
pub(super) struct Plan {
    pace: Pace,
    /// The earliest that is set.
    alarm: Option<Instant>,
}

impl Attention {
    #[inline]
    pub(super) fn is_needed(&self) -> bool {
        self.needed.load(Relaxed)
    }

    #[inline]
    pub(super) fn need(&self) {
        self.needed.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn count_collection(&self) {
        self.collected.store(self.collected.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub(super) fn note_wake(&self) {
        self.watched.store(false, Release);
    }

    pub(super) fn note_alarm(&self) {
        self.alarm_rang.store(true, Release);
    }

    pub(super) fn note_recall(&self) {
        self.listed.store(false, Release);
    }

    /// Whether the driver stands back and has its alarm, so that [`arrange`](Self::arrange) would change
    /// nothing for a lane that is not empty.
    #[inline]
    pub(super) fn is_settled(&self, plan: &Plan, flight: &Flight) -> bool {
        plan.pace.is_quick()
            & plan.alarm.is_some()
            & !flight.may_need_alarm()
            & self.is_needed()
            & self.watched.load(Relaxed)
            & self.listed.load(Relaxed)
    }

    /// Has the driver call `pipeline` when a reply comes that is needed, and when an alarm is due.
    pub(super) fn arrange<P: Driven + Recall + 'static>(
        &self,
        (plan, flight): (&mut Plan, &mut Flight),
        driver: &Arc<Driver>,
        pipeline: &Arc<P>,
    ) {
        let rang = self.alarm_rang.load(Acquire) && self.alarm_rang.swap(false, AcqRel);
        if rang {
            // It may have been one that an earlier alarm has replaced.
            plan.alarm.take_if(|at| *at <= Instant::now());
        }
        self.keep_pace(&mut plan.pace, rang, pipeline);
        let stands_back = plan.pace.is_quick();
        if flight.is_empty() {
            self.needed.store(false, Relaxed);
        } else if self.is_needed() && driver.start().is_ok() {
            if !self.watched.load(Acquire) {
                self.watched.store(true, Relaxed);
                driver.watch(pipeline.clone(), !stands_back);
            }
            if !stands_back {
                flight.arm();
            }
        }
        if let Some(at) = flight.next_alarm().into_iter().chain(plan.pace.next_tick()).min()
            && plan.alarm.is_none_or(|set| at < set)
        {
            match driver.start() {
                Ok(()) => driver.set_alarm(*plan.alarm.insert(at), Arc::downgrade(pipeline) as _),
                // Only trimming gets here, since other calls start the driver first. It can wait.
                Err(_) => flight.wants_alarm = true,
            }
        }
    }

    fn keep_pace<P: Recall + 'static>(&self, pace: &mut Pace, rang: bool, pipeline: &Arc<P>) {
        let collected = self.collected.load(Relaxed);
        if pace.is_quick() && !self.listed.load(Acquire) {
            pace.reset(collected, Instant::now());
        } else if (rang && pace.is_quick()) || (self.is_needed() && pace.has_sample(collected)) {
            pace.judge(collected, Instant::now());
            if pace.is_quick() && !self.listed.swap(true, AcqRel) {
                pace::list(Arc::downgrade(pipeline) as _);
            }
        }
    }
}
