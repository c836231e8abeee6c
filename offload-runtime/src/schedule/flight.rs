//! The source's end of a pipeline's lane: sending requests, and matching replies to the calls in flight.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use offload_sink::pipeline::WITHDRAWN;
use offload_sink::wire::message::{Message, Status};
use offload_sink::wire::object::{ObjectId, ObjectName};

use super::call::{Call, Job, Label, Slot};
use super::name::Name;
use super::outgoing::Outgoing;
use super::records::Records;
use super::sink::{Sink, Verdict};
use super::time_limit::{Arrival, TimeLimit};
use super::workers::UNLIMITED;
use super::{blame, pace, retry};
use crate::link::{Lane, Lost, Reply, Request, Wait, defused_failure};
use crate::sink_side::control::PING;
use crate::trace::{Record, Track};
use crate::{Error, ErrorKind, Result};

/// How often a lane that has carried large messages gives back the memory that it no longer needs.
const TRIM_EVERY: Duration = Duration::from_secs(1);

/// Less misc data than this is not worth trimming for.
const LARGE_MISC: usize = 4 << 10;

/// A request of up to so many bytes counts as having arrived when it is sent.
pub(super) const ARRIVES_AT_ONCE: usize = 16 << 10;

/// What the sender of a request will do next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    /// Wait for the reply, so the link may do that at once.
    Awaited,
    /// Anything, cancelling the call included.
    Cancellable,
    /// Anything but that.
    Committed,
}

/// A call whose reply has not been read.
pub(super) struct InFlight {
    pub(super) call: Call,
    pub(super) job: Option<Box<dyn Job>>,
}

/// A call in flight that has a time limit, which counts from when it is the oldest.
struct Limited {
    number: u64,
    function: Name,
    limit: TimeLimit,
    ran_out: bool,
}

pub(super) struct Flight {
    sink: Arc<Sink>,
    /// Gone once the sink is.
    lane: Option<Box<dyn Lane>>,
    /// How many calls may be in flight: one, while that is exclusive.
    window: usize,
    sent: u64,
    received: u64,
    /// How many replies said that the sink had run out of something.
    refused: u64,
    /// A blocking call is not listed, as nothing but its caller can ask for it.
    calls: VecDeque<InFlight>,
    /// Empty slots, at most as many as the window holds.
    #[expect(clippy::vec_box, reason = "a slot's address is its identity")]
    slab: Vec<Box<Slot>>,
    limited: VecDeque<Limited>,
    /// The time limit of the calls that have none.
    pub(super) default_limit: Option<Duration>,
    trim_at: Option<Instant>,
    /// Set when something has happened that needs an alarm.
    pub(super) wants_alarm: bool,
    records: Option<Box<Records>>,
    /// The function that was first in the lane when the sink died.
    first_lost: Option<&'static str>,
}

impl Flight {
    pub(super) fn new(sink: &Arc<Sink>, id: u32, lane: Box<dyn Lane>) -> Self {
        let track = Track { process: sink.pid, pipeline: id };
        Self {
            sink: sink.clone(),
            window: lane.window(),
            lane: Some(lane),
            sent: 0,
            received: 0,
            refused: 0,
            calls: VecDeque::new(),
            slab: Vec::new(),
            limited: VecDeque::new(),
            default_limit: None,
            trim_at: None,
            wants_alarm: false,
            records: sink.is_traced().then(|| Records::new(sink, track)),
            first_lost: None,
        }
    }

    /// The number of the next call.
    #[inline]
    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    /// The number of the oldest call in flight.
    #[inline]
    pub(super) fn received(&self) -> u64 {
        self.received
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    /// Whether the sink is known to have found a thread for this lane.
    pub(super) fn has_thread(&self) -> bool {
        self.received > self.refused
    }

    #[inline]
    pub(super) fn is_lost(&self) -> bool {
        self.lane.is_none()
    }

    #[inline]
    pub(super) fn has_room(&self, alone: bool) -> bool {
        self.calls.len() < if alone { 1 } else { self.window } && self.lane.is_some()
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<&Call> {
        self.calls.front().map(|oldest| &oldest.call)
    }

    /// Not inlined, so that `push_back` is. The entry then goes from registers to its place, with no copy
    /// that would stall.
    #[inline(never)]
    pub(super) fn push(&mut self, call: Call, job: Option<Box<dyn Job>>) {
        self.calls.push_back(InFlight { call, job });
    }

    #[inline]
    pub(super) fn pop(&mut self) -> InFlight {
        self.calls.pop_front().expect("a reply is read only for a call in flight")
    }

    #[inline(always)]
    pub(super) fn take_slot(&mut self, name: Name, goes_alone: bool) -> Box<Slot> {
        let mut slot = self.slab.pop().unwrap_or_else(|| Slot::new(Label::new(name, goes_alone)));
        slot.label = Label::new(name, goes_alone);
        slot
    }

    #[inline]
    pub(super) fn recycle(&mut self, slot: Box<Slot>) {
        if self.slab.len() < self.window && !slot.label.has_retries() {
            self.slab.push(slot);
        }
    }

    /// Sends a request, for which there must be room. `record` is that of a call that has waited.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        (name, outgoing, returning): (Name, &Outgoing<'_>, &[&[u8]]),
        manner: Manner,
        record: Option<Box<Record>>,
    ) -> Result<()> {
        let Outgoing { function, message, kill_after, is_exclusive, .. } = outgoing;
        let function = self.sink.index_of(*function)?;
        let is_plain = message.parts.is_empty() & returning.is_empty() & !is_exclusive;
        if let (Some(lane), true) = (&mut self.lane, is_plain && self.records.is_none())
            && lane.send_small(function, message, manner == Manner::Cancellable)
        {
            self.sent += 1;
            if let Some(time) = kill_after.or(self.default_limit) {
                self.limit(name, time, None);
            }
            return Ok(());
        }
        self.send_large((name, outgoing, returning), function, manner, record)
    }

    #[inline(never)]
    fn send_large(
        &mut self,
        (name, outgoing, returning): (Name, &Outgoing<'_>, &[&[u8]]),
        function: u32,
        manner: Manner,
        record: Option<Box<Record>>,
    ) -> Result<()> {
        let Outgoing { message, kill_after, .. } = outgoing;
        let (parts, kill_after) = (&message.parts, kill_after.or(self.default_limit));
        let request = Request {
            cancellable: manner == Manner::Cancellable,
            // A link that waited here could not keep a time limit.
            blocking: manner == Manner::Awaited && kill_after.is_none(),
            returning,
            ..Request::new(function, message)
        };
        let lane = self.lane.as_mut().expect("there is room");
        match &mut self.records {
            None => lane.send(&request)?,
            Some(records) => {
                let record = record.map_or_else(|| Record::new(name.text()), |record| *record);
                records.sending(record, (self.sent, kill_after), || lane.send(&request))?;
            }
        }
        self.sent += 1;
        if outgoing.is_exclusive {
            self.window = 1;
        }
        self.note_size(message.misc.len(), parts.len() + returning.len());
        if let Some(time) = kill_after {
            let size = outgoing.size(returning);
            let travels = size > ARRIVES_AT_ONCE && !self.sink.link.is_local();
            let arrived = travels.then(|| self.watch_arrival()).flatten();
            self.limit(name, time, arrived.map(|arrived| (arrived, self.sink.grace(size))));
        }
        Ok(())
    }

    #[inline]
    fn limit(&mut self, function: Name, time: Duration, arrival: Option<Arrival>) {
        let limit = TimeLimit::new(time, arrival);
        self.limited.push_back(Limited { number: self.sent - 1, function, limit, ran_out: false });
    }

    /// A stream keeps its order, so a request has arrived once a later one is answered.
    fn watch_arrival(&self) -> Option<Arc<AtomicBool>> {
        let (sink, arrived) = (self.sink.clone(), Arc::<AtomicBool>::default());
        let flag = arrived.clone();
        let ping = move || {
            let _ = sink.control().call(&PING, &Message::default());
            flag.store(true, Relaxed);
        };
        UNLIMITED.run(ping).ok().map(|()| arrived)
    }

    /// Puts the oldest reply in `reply`, which is empty, and returns false if it has not come in time.
    /// [`Wait::Sleep`] spins first. With no deadline, it keeps the call's time limit.
    #[inline(always)]
    pub(super) fn receive(&mut self, reply: &mut Reply, wait: Wait) -> Result<bool, Lost> {
        let lane = self.lane.as_mut().ok_or(Lost)?;
        if !lane.receive(reply, wait.awake())? {
            match wait {
                Wait::Sleep(None) => self.sleep(reply)?,
                Wait::Sleep(_) if lane.receive(reply, wait)? => {}
                _ => return Ok(false),
            }
        }
        if !self.limited.is_empty() | (self.window == 1) {
            self.lift_restrictions();
        }
        self.received += 1;
        if let Some(records) = &mut self.records {
            records.received(reply);
        }
        self.note_size(reply.misc.len(), reply.parts.len());
        Ok(true)
    }

    #[inline]
    fn lift_restrictions(&mut self) {
        self.take_limit();
        if let (1, Some(lane)) = (self.window, &self.lane) {
            self.window = lane.window();
        }
    }

    #[inline(never)]
    fn sleep(&mut self, reply: &mut Reply) -> Result<(), Lost> {
        pace::recall_drivers();
        loop {
            let ran_out = self.has_run_out();
            let wait = if ran_out { Wait::No } else { Wait::Sleep(self.next_look()) };
            if self.lane.as_mut().ok_or(Lost)?.receive(reply, wait)? {
                return Ok(());
            }
            // The calls for which a thread sleeps here have no followers.
            if ran_out && self.note_overdue() {
                self.verdict().into_iter().for_each(|verdict| self.sink.condemn(verdict));
            }
        }
    }

    /// Turns the reply that was last received into an error, if it is one, and checks its objects.
    #[inline(always)]
    pub(super) fn check(&mut self, name: Name, reply: &Reply) -> Result<()> {
        if reply.status == Status::Done && reply.objects.is_empty() {
            return Ok(());
        }
        self.check_unusual(name, reply)
    }

    #[cold]
    fn check_unusual(&mut self, name: Name, reply: &Reply) -> Result<()> {
        if reply.status != Status::Done {
            self.refused += u64::from(reply.status == Status::Limit);
            let text = if self.sink.link.is_confined() {
                defused_failure(&reply.misc).into()
            } else {
                Cow::from(&*reply.misc)
            };
            return Err(Error::from_reply(name.text(), reply.status, &text));
        }
        let allotted = (0..).map(|index| ObjectId::Resident { call: self.received - 1, index });
        // Whether it may have left an iterator is checked when that is adopted.
        if matches!(reply.objects[..], [ObjectName { id: ObjectId::Mailbox(_), .. }])
            || reply.objects.iter().zip(allotted).all(|(object, id)| object.id == id)
        {
            return Ok(());
        }
        let text = "its reply names an object that it may not";
        Err(Error::new(ErrorKind::Encoding, text).in_call(name.text()))
    }

    /// Whether the reply that was last received says that its call, which was sent ahead, was withdrawn.
    #[inline(always)]
    pub(super) fn is_withdrawal(&self, reply: &Reply) -> bool {
        reply.status == Status::Cancelled
            && self.oldest().is_some_and(|call| call.label.may_follow())
            && *reply.misc == *WITHDRAWN.as_bytes()
    }

    /// Takes back those of `calls` that are in flight, which the sink has agreed not to start. It still
    /// answers them, so each leaves a stand-in.
    pub(super) fn take_back(&mut self, calls: Range<u64>) -> Vec<Call> {
        let len = self.calls.len() as u64;
        let index = |call: u64| call.saturating_sub(self.received).min(len) as usize;
        let withdrawn = self.calls.range_mut(index(calls.start)..index(calls.end));
        let take = |in_flight: &mut InFlight| {
            let stand_in = Call::manual(in_flight.call.label.name);
            stand_in.mark_seen();
            let InFlight { call, job } =
                mem::replace(in_flight, InFlight { call: stand_in, job: None });
            retry::take_back(call, job, Call::cancelled)
        };
        withdrawn.filter(|it| it.call.label.may_follow()).filter_map(take).collect()
    }

    /// Has the oldest reply wake the driver.
    pub(super) fn arm(&mut self) {
        self.lane.iter_mut().for_each(|lane| lane.arm());
    }

    /// Whether the oldest call's time is up. Its reply must be looked for once more after that.
    pub(super) fn has_run_out(&mut self) -> bool {
        self.running_limit().is_some_and(|limit| limit.next_look(Instant::now()).is_none())
    }

    /// Returns false if the call whose time ran out has been answered.
    pub(super) fn note_overdue(&mut self) -> bool {
        self.has_run_out()
            && self.limited.front_mut().map(|limited| limited.ran_out = true).is_some()
    }

    /// Why the sink is to be killed for the oldest call, if it is.
    pub(super) fn verdict(&self) -> Option<Verdict> {
        let overdue = self.limited.front().filter(|it| it.number == self.received && it.ran_out);
        let killed = || {
            self.oldest().filter(|call| call.is_killed()).map(|call| Verdict::Killed(call.name()))
        };
        overdue.map(|limited| Verdict::RanTooLong(limited.function.text())).or_else(killed)
    }

    /// Takes the oldest call's time limit, if it has one.
    #[inline]
    fn take_limit(&mut self) -> Option<Limited> {
        self.limited.pop_front_if(|limited| limited.number == self.received)
    }

    fn running_limit(&mut self) -> Option<&mut TimeLimit> {
        let limited = self.limited.front_mut()?;
        (limited.number == self.received && !limited.ran_out).then_some(&mut limited.limit)
    }

    fn next_look(&mut self) -> Option<Instant> {
        let (limit, now) = (self.running_limit()?, Instant::now());
        Some(limit.next_look(now).unwrap_or(now))
    }

    #[inline]
    pub(super) fn may_need_alarm(&self) -> bool {
        self.wants_alarm | !self.limited.is_empty()
    }

    /// When it next has something to do, if nothing else happens.
    #[inline]
    pub(super) fn next_alarm(&mut self) -> Option<Instant> {
        self.wants_alarm = false;
        self.next_look().into_iter().chain(self.trim_at).min()
    }

    #[inline(always)]
    fn note_size(&mut self, misc: usize, parts: usize) {
        if (parts > 0 || misc > LARGE_MISC) && self.trim_at.is_none() {
            (self.trim_at, self.wants_alarm) = (Some(Instant::now() + TRIM_EVERY), true);
        }
    }

    pub(super) fn trim_if_due(&mut self) {
        if let (Some(due), Some(lane)) = (self.trim_at, &mut self.lane)
            && let now = Instant::now()
            && now >= due
        {
            self.trim_at = (!self.calls.is_empty() || lane.trim()).then_some(now + TRIM_EVERY);
        }
    }

    /// The error of the oldest call in flight, which was to `function`, now that the sink is dead.
    #[cold]
    pub(super) fn lose_oldest(&mut self, function: Name) -> Error {
        let (function, death) = (function.text(), self.sink.death());
        self.first_lost = Some(function);
        match self.take_limit() {
            Some(Limited { limit, ran_out: true, .. }) => {
                blame::ran_too_long(function, limit.total, death.exit_status())
            }
            _ => blame::interrupted(&self.sink, function),
        }
    }

    /// The sink is dead: so is every call that is in flight, and those that were `waiting`, unless it may
    /// go elsewhere. Returns those that a pool had sent ahead, and that had not started.
    #[cold]
    pub(super) fn lose_all(&mut self, waiting: Vec<Call>) -> Vec<Call> {
        (self.lane, self.trim_at, self.slab) = (None, None, Vec::new());
        self.records.iter_mut().for_each(|records| records.lost());
        if let Some(InFlight { call, job }) = self.calls.pop_front() {
            let error = self.lose_oldest(call.label.name);
            retry::retry_or_fail(call, job, error);
        }
        self.limited.clear();
        let (sink, mut unstarted) = (&*self.sink, Vec::new());
        let not_run = |call: &Call| blame::not_run(sink, call.name(), self.first_lost);
        for (number, InFlight { call, job }) in (self.received + 1..).zip(self.calls.drain(..)) {
            let error = match call.label.may_follow() {
                false => not_run(&call),
                true if sink.link.may_have_started(number) => blame::unanswered(sink, call.name()),
                true => {
                    unstarted.extend(retry::take_back(call, job, not_run));
                    continue;
                }
            };
            retry::retry_or_fail(call, job, error);
        }
        for call in waiting {
            // With no other call to blame, staging this one may be what killed the sink.
            if call.label.may_follow() && self.first_lost.is_some() {
                unstarted.push(call);
            } else if let Some(venue) = call.label.take_retry() {
                venue.take_back(vec![call]);
            } else {
                call.finish(Err(not_run(&call)), None);
            }
        }
        unstarted
    }
}
