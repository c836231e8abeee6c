//! A pool: runnable calls wait in one queue, and each free process takes the next.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::Duration;

use super::route::HeldLine;
use super::sink::Sink;
use super::task::Task;
use crate::error::report;
use crate::link::Launch;
use crate::link::engines::Kind;
use crate::sync::{self, Lock};
use crate::{Error, Result};

/// The pauses between tries to start a process. After the last try, its seat is given up.
const RETRY_AFTER: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

/// How to start some of a pool's processes.
pub(crate) struct Recipe {
    engine: Kind,
    launch: Launch,
    reported: AtomicBool,
}

impl Recipe {
    pub(crate) fn new(engine: Kind, launch: Launch) -> Arc<Self> {
        Arc::new(Self { engine, launch, reported: AtomicBool::new(false) })
    }

    fn start(self: &Arc<Self>) -> Result<Seat> {
        let hold = Sink::start(&self.engine, &self.launch)?;
        Ok(Seat { held: HeldLine::new(hold.0.lend_line()?), recipe: self.clone(), calls: 0 })
    }
}

/// A process of the pool.
struct Seat {
    held: Arc<HeldLine>,
    recipe: Arc<Recipe>,
    calls: u64,
}

pub(crate) struct Pool {
    max_calls: u64,
    state: Mutex<State>,
}

struct State {
    ready: VecDeque<Arc<Task>>,
    /// The last is taken first, as it is the most likely to be awake.
    free: Vec<Seat>,
    /// Free, busy or starting.
    seats: usize,
    /// Why the last seat was given up.
    failure: Option<Error>,
}

impl Pool {
    /// Starts a process for each recipe, side by side. It fails if none starts at the first try.
    pub(crate) fn start(recipes: Vec<Arc<Recipe>>, max_calls: u64) -> Result<Arc<Self>> {
        super::check_may_call("starting a pool")?;
        let state =
            State { ready: VecDeque::new(), free: Vec::new(), seats: recipes.len(), failure: None };
        let pool = Arc::new(Self { max_calls, state: Mutex::new(state) });
        let (report, first_tries) = mpsc::channel();
        recipes.into_iter().for_each(|recipe| pool.fill_seat(recipe, Some(report.clone())));
        drop(report);
        let none = || {
            Error::misuse(
                "a pool needs at least one process; give it an engine, and a count above zero",
            )
        };
        let outcome = first_tries.iter().reduce(Result::or);
        outcome.unwrap_or_else(|| Err(none())).map(|()| pool)
    }

    pub(crate) fn seats(&self) -> usize {
        self.state.locked().seats
    }

    /// Takes a task that can run.
    pub(super) fn offer(self: &Arc<Self>, task: Arc<Task>) {
        self.state.locked().ready.push_back(task);
        self.dispatch();
    }

    fn dispatch(self: &Arc<Self>) {
        loop {
            let mut state = self.state.locked();
            if let (0, Some(failure)) = (state.seats, state.failure.clone()) {
                let tasks = std::mem::take(&mut state.ready);
                drop(state);
                let failure = failure.context("the pool has no process left");
                return tasks
                    .iter()
                    .for_each(|task| task.end(Err(failure.in_call(task.name.text()))));
            }
            let Some(seat) = (!state.ready.is_empty()).then(|| state.free.pop()).flatten() else {
                return;
            };
            if seat.held.line.sink.is_doomed() {
                drop(state);
                self.fill_seat(seat.recipe, None);
                continue;
            }
            let task = state.ready.pop_front().expect("it is not empty");
            drop(state);
            let (line, pool) = (seat.held.line.clone(), self.clone());
            match task.assign(&line, seat, move |seat| {
                pool.vacate(Seat { calls: seat.calls + 1, ..seat })
            }) {
                Ok(()) => {
                    line.push(task);
                    line.poke();
                }
                Err(seat) => self.state.locked().free.push(seat),
            }
        }
    }

    fn vacate(self: &Arc<Self>, seat: Seat) {
        if seat.held.line.sink.is_doomed() || seat.calls >= self.max_calls {
            return self.fill_seat(seat.recipe, None);
        }
        self.state.locked().free.push(seat);
        self.dispatch();
    }

    /// Starts a process in the background, and tells `report` how the first try went.
    fn fill_seat(self: &Arc<Self>, recipe: Arc<Recipe>, report: Option<mpsc::Sender<Result<()>>>) {
        let (pool, wanted) = (Arc::downgrade(self), recipe.clone());
        if let Err(error) =
            sync::spawn("starter", move || Self::try_to_start(&pool, &wanted, report))
        {
            self.give_up_seat(&recipe, error);
        }
    }

    fn try_to_start(
        pool: &Weak<Self>,
        recipe: &Arc<Recipe>,
        mut report: Option<mpsc::Sender<Result<()>>>,
    ) {
        let mut pauses = RETRY_AFTER.iter();
        loop {
            let started = recipe.start();
            let outcome = started.as_ref().map(drop).map_err(Error::clone);
            match (pool.upgrade(), started, pauses.len()) {
                (None, ..) => return,
                (Some(pool), Ok(seat), _) => pool.vacate(seat),
                (Some(pool), Err(error), 0) => return pool.give_up_seat(recipe, error),
                (Some(_), Err(_), _) => {}
            }
            let done = outcome.is_ok();
            report.take().map(|report| report.send(outcome));
            if done {
                return;
            }
            thread::sleep(*pauses.next().expect("a try is left"));
            if pool.strong_count() == 0 {
                return;
            }
        }
    }

    fn give_up_seat(self: &Arc<Self>, recipe: &Recipe, error: Error) {
        if !recipe.reported.swap(true, Relaxed) {
            let engine = &recipe.engine;
            report(format_args!("a pool sets `{engine}` aside, as it keeps failing: {error}"));
        }
        let mut state = self.state.locked();
        state.seats -= 1;
        state.failure = Some(error);
        drop(state);
        self.dispatch();
    }
}
