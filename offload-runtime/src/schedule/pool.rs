//! A pool: calls that are ready wait in one backlog, and each process whose lane is empty takes the next.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, thread};

use offload_sink::process::{Role, role};

use super::backlog::Backlog;
use super::call::{Call, Venue};
use super::context::{check_may_call, stall_during_exit};
use super::flight::Flight;
use super::hold::{HeldQueue, Hold};
use super::name::Name;
use super::queue::{CallQueue, Engagement, Feed};
use super::sink::Sink;
use super::workers::UNLIMITED;
use crate::error::report;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The pauses between tries to start a process. After the last try, its seat is given up.
const RETRY_AFTER: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

/// How to start some of a pool's processes.
pub(crate) struct Recipe {
    engine: String,
    start: Box<dyn Fn() -> Result<Hold> + Send + Sync>,
    reported: AtomicBool,
}

impl Recipe {
    pub(crate) fn new(
        engine: String,
        start: impl Fn() -> Result<Hold> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { engine, start: Box::new(start), reported: AtomicBool::new(false) })
    }

    fn start(&self) -> Result<Arc<HeldQueue>> {
        let hold = (self.start)()?;
        hold.0.sink.driver.start()?;
        Ok(HeldQueue::new(&hold.0, hold.0.lend_queue()?))
    }
}

/// Keeps a pool's processes running.
pub(crate) struct Pool(pub(super) Arc<Seats>);

impl Pool {
    /// Starts a process for each recipe, side by side. It fails if none starts at the first try.
    pub(crate) fn start(recipes: Vec<Arc<Recipe>>, max_calls: u64) -> Result<Arc<Self>> {
        check_may_call("starting a pool")?;
        stall_during_exit();
        let seats = recipes.iter().map(|_| Seat::Starting).collect();
        let state = State { seats, usable: recipes.len(), ..State::default() };
        let pool = Self(Arc::new(Seats { recipes, max_calls, state: Mutex::new(state) }));
        let first_try = |seat| {
            let first_try = Call::manual(Name::POOL_START);
            pool.0.fill(seat, Some(first_try.clone()));
            first_try
        };
        let first_tries: Vec<_> = (0..pool.0.recipes.len()).map(first_try).collect();
        let outcomes = first_tries.iter().filter_map(|first_try| {
            first_try.sleep_until_ended(Duration::MAX);
            first_try.seen_result()
        });
        let none = "a pool needs at least one process; give it an engine, and a count above zero";
        outcomes.reduce(Result::or).unwrap_or_else(|| Err(Error::misuse(none)))?;
        Ok(Arc::new(pool))
    }

    /// How many of its processes run or are starting.
    pub(crate) fn processes(&self) -> usize {
        self.0.state.locked().usable
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if role() == Role::Source {
            let closed = mem::take(&mut *self.0.state.locked());
            drop(closed);
        }
    }
}

/// A pool's seats, each of which is for one process at a time.
pub(super) struct Seats {
    /// By seat.
    recipes: Vec<Arc<Recipe>>,
    max_calls: u64,
    state: Mutex<State>,
}

// A panic leaves no call half made, so handles may be used across `catch_unwind`.
impl std::panic::RefUnwindSafe for Seats {}

/// It has no seats once the pool has been dropped.
#[derive(Default)]
struct State {
    ready: Backlog,
    seats: Vec<Seat>,
    /// The seats whose queue is not engaged. The last is taken first, as it is the most likely to be awake.
    free: Vec<usize>,
    /// The seats that are empty for want of threads or memory. The next call tries them again.
    short: Vec<usize>,
    /// How many seats are starting or taken.
    usable: usize,
    /// Why the last seat became empty.
    failure: Option<Error>,
}

enum Seat {
    Starting,
    Taken(Arc<HeldQueue>),
    Empty,
}

impl State {
    fn queue(&self, seat: usize) -> Option<&Arc<CallQueue>> {
        match self.seats.get(seat)? {
            Seat::Taken(held) => Some(&held.queue),
            _ => None,
        }
    }

    fn engage_free(&mut self, engagement: Engagement) -> Option<Arc<CallQueue>> {
        let seat = self.free.pop()?;
        self.queue(seat).inspect(|queue| queue.engage(engagement)).cloned()
    }
}

impl Seats {
    /// The queue of a free process, for a call that is ahead of none. The caller must make its call
    /// there, or else notify the queue.
    #[inline]
    pub(super) fn engage_free(&self) -> Option<Arc<CallQueue>> {
        let mut state = self.state.locked();
        (state.ready.is_empty() && state.short.is_empty())
            .then(|| state.engage_free(Engagement::ForCaller))?
    }

    /// The queue that has taken `call`, if one has.
    pub(super) fn queue_of(&self, call: &Call) -> Option<Arc<CallQueue>> {
        let seat = call.label.position()? as usize;
        self.state.locked().queue(seat).cloned()
    }

    /// Sets a free process to the backlog, or fails that if no process can come.
    fn dispatch(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.locked();
        change(&mut state);
        if let (0, Some(failure)) = (state.usable, &state.failure) {
            let failure = failure.context("the pool has no process left");
            let calls = mem::take(&mut state.ready);
            drop(state);
            calls.into_iter().for_each(|call| _ = call.drop_out(failure.in_call(call.name())));
        } else if let Some(queue) =
            (!state.ready.is_empty()).then(|| state.engage_free(Engagement::ForBacklog)).flatten()
        {
            drop(state);
            queue.notify();
        }
    }

    /// Starts a process for a seat in the background, and ends `first_try` with how that first went.
    fn fill(self: &Arc<Self>, seat: usize, first_try: Option<Call>) {
        let seats = self.clone();
        match UNLIMITED.reserve() {
            Ok(thread) => thread.run(move || seats.try_to_start(seat, first_try)),
            Err(error) => {
                first_try.iter().for_each(|call| call.finish(Err(error.clone()), None));
                self.leave_empty(seat, error);
            }
        }
    }

    fn try_to_start(self: &Arc<Self>, seat: usize, mut first_try: Option<Call>) {
        let mut pauses = RETRY_AFTER.iter();
        while !self.state.locked().seats.is_empty() {
            let started = self.recipes[seat].start().map(|held| self.take_seat(seat, held));
            first_try
                .take()
                .iter()
                .for_each(|call| call.finish(started.clone().map(|()| None), None));
            match (started, pauses.next()) {
                (Ok(()), _) => return,
                (Err(_), Some(&pause)) => thread::sleep(pause),
                (Err(error), None) => return self.leave_empty(seat, error),
            }
        }
    }

    fn take_seat(self: &Arc<Self>, seat: usize, held: Arc<HeldQueue>) {
        let queue = held.queue.clone();
        let last_call = queue.if_idle(Flight::sent).unwrap_or(0).saturating_add(self.max_calls);
        let sink = queue.sink.clone();
        queue.set_feed(Box::new(SeatFeed { seats: self.clone(), seat, sink, last_call }));
        let mut taken = Seat::Taken(held);
        self.state
            .locked()
            .seats
            .get_mut(seat)
            .into_iter()
            .for_each(|it| mem::swap(it, &mut taken));
        queue.engage(Engagement::ForBacklog);
        queue.notify();
    }

    fn leave_empty(&self, seat: usize, error: Error) {
        let (recipe, is_shortage) = (&self.recipes[seat], error.kind() == ErrorKind::Limit);
        if !is_shortage && !recipe.reported.swap(true, Relaxed) {
            let engine = &recipe.engine;
            report(format_args!("a pool sets `{engine}` aside, as it keeps failing: {error}"));
        }
        self.dispatch(|state| {
            if let Some(place) = state.seats.get_mut(seat) {
                *place = Seat::Empty;
                state.short.extend(is_shortage.then_some(seat));
                (state.usable, state.failure) = (state.usable - 1, Some(error));
            }
        });
    }
}

impl Venue for Seats {
    fn take_ready(self: Arc<Self>, call: Call) {
        let mut retried = Vec::new();
        self.dispatch(|state| {
            state.ready.push_back(call);
            retried = mem::take(&mut state.short);
            retried.iter().for_each(|&seat| state.seats[seat] = Seat::Starting);
            state.usable += retried.len();
        });
        retried.into_iter().for_each(|seat| self.fill(seat, None));
    }

    fn note_dropout(self: Arc<Self>) {
        self.state.locked().ready.note_dropout();
    }
}

/// What one process of a pool takes its calls from.
struct SeatFeed {
    seats: Arc<Seats>,
    seat: usize,
    sink: Arc<Sink>,
    /// The process retires when its lane has been sent so many calls.
    last_call: u64,
}

impl Feed for SeatFeed {
    fn next(&self, sent: u64) -> Option<Call> {
        let mut state = self.seats.state.locked();
        let seat = state.seats.get_mut(self.seat)?;
        if self.sink.is_doomed() || !self.sink.is_open() || sent >= self.last_call {
            let retired = mem::replace(seat, Seat::Starting);
            drop((state, retired));
            self.seats.fill(self.seat, None);
            // It may have been engaged for a call that another process can take.
            self.seats.dispatch(|_| ());
            return None;
        }
        let call = state.ready.pop_front();
        match &call {
            Some(call) => call.label.set_position(self.seat as u64),
            None => state.free.push(self.seat),
        }
        call
    }
}
