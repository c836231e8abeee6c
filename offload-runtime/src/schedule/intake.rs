//! What a queue has if it is one of a pool's: where it gets calls, whose turn it is, and what it shows of
//! its lane.
//!
//! A call that names the queue itself, as one with a `Resident` does, is a *guest*. Guests and the pool's
//! calls take turns, and each goes to an empty lane. Only a call of a `map` may be sent *ahead*, as a
//! *follower* of another such call.

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::call::{Call, Venue};
use super::flight::Flight;
use crate::sync::Lock;

/// For how long anything waits for a sink to say which followers it will not start.
pub(super) const RECALL_PATIENCE: Duration = Duration::from_secs(2);

/// A pool, as one of its queues sees it. Only the lane's holder calls it.
pub(super) trait Feed: Send + Sync {
    /// The next call for a lane that has so many in flight. It [engages](Intake::engage) the queue as
    /// running if there is one, and as free if an empty lane gets none.
    fn next(&self, intake: &Intake, in_flight: usize) -> Option<Call>;

    /// The queue runs a guest.
    fn occupy(&self, intake: &Intake);

    /// Frees a queue that is still engaged as `from`, unless calls wait in the pool. A caller may call this too.
    fn release(&self, intake: &Intake, from: Engagement);

    /// Its process will take no more calls. Its lane has been sent so many.
    fn retire(&self, sent: u64);

    fn note_followers(&self, any: bool);
}

/// What a pool has one of its queues do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Engagement {
    Free,
    /// It is about to ask for a call.
    ForBacklog,
    /// That too, but a caller may first make its own call there.
    ForCaller,
    Running,
}

/// What a pool sets for the calls that set nothing else.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Defaults {
    pub(crate) kill_after: Option<Duration>,
    pub(crate) kill_on_drop: bool,
}

/// Whose call a lane gets next.
pub(super) enum Turn {
    Pool(Call),
    /// The first in the queue's own backlog.
    First,
    Nobody,
}

pub(super) struct Intake {
    feed: Box<dyn Feed>,
    pub(super) pool: Arc<dyn Venue>,
    /// Whether calls wait there.
    has_calls: Arc<AtomicBool>,
    /// What the pool knows its process by.
    pub(super) member: u64,
    pub(super) defaults: Defaults,
    /// The process is spent when its lane has been sent so many calls.
    pub(super) last_call: u64,
    engagement: AtomicU8,
    /// Whether a guest went last.
    is_pools_turn: AtomicBool,
    /// How many calls are in flight, or `usize::MAX` if none may follow them.
    depth: AtomicUsize,
    /// The numbers of the followers that may not have started.
    followers: (AtomicU64, AtomicU64),
    has_followers: AtomicBool,
    /// The sink has been asked for every follower before this one.
    recalled: AtomicU64,
    /// The calls that it has agreed not to start, and that are still in flight.
    withdrawn: Mutex<Vec<Range<u64>>>,
    any_withdrawn: AtomicBool,
    pub(super) is_being_recalled: AtomicBool,
    /// Set when a call that may have followers has been marked as killed.
    is_kill_wanted: AtomicBool,
}

impl Intake {
    pub(super) fn new(
        (feed, pool, has_calls): (Box<dyn Feed>, Arc<dyn Venue>, Arc<AtomicBool>),
        member: u64,
        defaults: Defaults,
        last_call: u64,
    ) -> Self {
        Self {
            feed,
            pool,
            has_calls,
            member,
            defaults,
            last_call,
            engagement: AtomicU8::new(Engagement::Free as u8),
            is_pools_turn: AtomicBool::new(false),
            depth: AtomicUsize::new(usize::MAX),
            followers: Default::default(),
            has_followers: AtomicBool::new(false),
            recalled: AtomicU64::new(0),
            withdrawn: Mutex::default(),
            any_withdrawn: AtomicBool::new(false),
            is_being_recalled: AtomicBool::new(false),
            is_kill_wanted: AtomicBool::new(false),
        }
    }

    /// It holds from when a thread next leaves the lane.
    #[inline]
    pub(super) fn engage(&self, engagement: Engagement) {
        self.engagement.store(engagement as u8, Release);
    }

    #[inline]
    pub(super) fn is(&self, engagement: Engagement) -> bool {
        self.engagement.load(Acquire) == engagement as u8
    }

    /// Returns false if it is not engaged as `from`.
    #[inline]
    pub(super) fn reengage(&self, from: Engagement, to: Engagement) -> bool {
        self.is(from)
            && self.engagement.compare_exchange(from as u8, to as u8, Release, Relaxed).is_ok()
    }

    /// For a caller who could not make its own call after all. That call may yet come here, for its data.
    pub(super) fn release_caller(&self) {
        self.feed.release(self, Engagement::ForCaller);
        self.reengage(Engagement::ForCaller, Engagement::ForBacklog);
    }

    /// Whether it has no call, or is about to ask for the next.
    pub(super) fn is_idle(&self) -> bool {
        self.is(Engagement::Free) || self.is(Engagement::ForBacklog)
    }

    /// The caller must notify the queue.
    pub(super) fn want_kill(&self) {
        self.is_kill_wanted.store(true, Release);
    }

    /// Whether a call with this lead could probably be sent ahead.
    #[inline]
    pub(super) fn has_room(&self, lead: u16) -> bool {
        self.depth.load(Relaxed) < lead.into()
    }
}

/// For the lane's holder.
impl Intake {
    /// Whether a caller may send its own call, which has this lead.
    #[inline]
    pub(super) fn admits(&self, flight: &Flight, lead: u16) -> bool {
        match flight.is_empty() {
            true => self.is(Engagement::ForCaller) && !flight.is_lost(),
            false => flight.len() < lead.into() && self.takes_followers(flight),
        }
    }

    /// A lane from which calls were taken back is held up, and would only get them again.
    #[inline]
    fn takes_followers(&self, flight: &Flight) -> bool {
        flight.oldest().is_some_and(|oldest| oldest.label.may_follow())
            && flight.has_room(false)
            && flight.received() >= self.recalled.load(Relaxed)
    }

    /// `is_fit` is whether the process may take more of the pool's calls, and `first` the first call in
    /// the queue's own backlog.
    #[inline]
    pub(super) fn turn(
        &self,
        flight: &Flight,
        is_fit: impl Fn() -> bool,
        first: Option<&Call>,
    ) -> Turn {
        // The pool gave it that one, which had to be staged.
        if let Some(taken) = first.filter(|call| call.label.member().is_some()) {
            let has_room = flight.has_room(true) || self.takes_followers(flight);
            return if taken.is_ready() && has_room { Turn::First } else { Turn::Nobody };
        }
        let guest_waits = first.is_some_and(Call::is_ready) && !flight.is_lost();
        let next = || self.feed.next(self, flight.len()).map(Turn::Pool);
        if !flight.is_empty() {
            self.occupy();
            let asks = self.has_calls.load(Relaxed)
                && self.takes_followers(flight)
                && !guest_waits
                && is_fit();
            return asks.then(next).flatten().unwrap_or(Turn::Nobody);
        }
        let defers = || self.is_pools_turn.load(Relaxed) && self.has_calls.load(Relaxed);
        if !is_fit() {
            self.retire(flight);
        } else if !self.is(Engagement::Free)
            && (!guest_waits || defers())
            && let Some(turn) = next()
        {
            self.is_pools_turn.store(false, Relaxed);
            return turn;
        }
        if !guest_waits {
            return Turn::Nobody;
        }
        self.occupy();
        self.is_pools_turn.store(true, Relaxed);
        Turn::First
    }

    #[inline]
    fn occupy(&self) {
        // The pool counts one that a caller has engaged as busy already.
        if !self.reengage(Engagement::ForCaller, Engagement::Running)
            && !self.is(Engagement::Running)
        {
            self.feed.occupy(self);
        }
    }

    #[cold]
    pub(super) fn retire(&self, flight: &Flight) {
        self.feed.retire(flight.sent());
    }

    /// For an empty lane, which may then be engaged at once.
    #[inline]
    pub(super) fn release(&self) {
        if self.is(Engagement::Running) && !self.has_calls.load(Relaxed) {
            self.feed.release(self, Engagement::Running);
        }
    }

    /// Notes that the lane's last call is about to end, so that its caller's next finds room in the pool.
    #[inline]
    pub(super) fn note_last_reply(&self) {
        if self.is(Engagement::Running) {
            self.engage(Engagement::ForBacklog);
        }
    }

    /// Shows other threads the state of the lane.
    #[inline]
    pub(super) fn publish(&self, flight: &Flight, is_fit: impl FnOnce() -> bool) {
        let is_followed = flight.oldest().is_some_and(|oldest| oldest.label.may_follow());
        let is_open = is_followed && self.takes_followers(flight) && is_fit();
        self.depth.store(if is_open { flight.len() } else { usize::MAX }, Relaxed);
        let start = (flight.received() + 1).max(self.recalled.load(Relaxed));
        let end = if is_followed { flight.sent() } else { 0 };
        self.followers.0.store(start, Relaxed);
        self.followers.1.store(end, Release);
        if (start < end) != self.has_followers.load(Relaxed) {
            self.has_followers.store(start < end, Relaxed);
            self.feed.note_followers(start < end);
        }
    }

    /// A quick [`publish`](Self::publish), for a lane that had followers, still has, and has nothing to
    /// ask its pool. Returns false for any other.
    #[inline]
    pub(super) fn publish_progress(&self, flight: &Flight) -> bool {
        let is_steady = (flight.len() > 1)
            & (self.depth.load(Relaxed) != usize::MAX)
            & self.has_followers.load(Relaxed)
            & !self.has_calls.load(Relaxed);
        if is_steady {
            self.depth.store(flight.len(), Relaxed);
            self.followers.0.store(flight.received() + 1, Relaxed);
            self.followers.1.store(flight.sent(), Release);
        }
        is_steady
    }

    #[inline]
    pub(super) fn take_kill_wanted(&self) -> bool {
        self.is_kill_wanted.load(Acquire) && self.is_kill_wanted.swap(false, Acquire)
    }

    /// Takes no follower until the calls before `end` have been answered.
    pub(super) fn admit_none_before(&self, end: u64) {
        self.recalled.fetch_max(end, Relaxed);
    }

    #[inline]
    pub(super) fn take_withdrawn(&self) -> Vec<Range<u64>> {
        match self.any_withdrawn.load(Acquire) && self.any_withdrawn.swap(false, Acquire) {
            true => mem::take(&mut *self.withdrawn.locked()),
            false => Vec::new(),
        }
    }
}

/// For a thread that takes calls back.
impl Intake {
    /// The end is read first, so the start is no older, and no other kind of call lies between them.
    pub(super) fn followers(&self) -> Range<u64> {
        let end = self.followers.1.load(Acquire);
        self.followers.0.load(Relaxed)..end
    }

    /// Notes that `calls` are the last of some followers, and that the sink will not start them. The
    /// caller must notify the queue.
    pub(super) fn note_withdrawn(&self, calls: Range<u64>) {
        self.admit_none_before(calls.end);
        self.withdrawn.locked().push(calls);
        self.any_withdrawn.store(true, Release);
    }
}
