//! A pool: calls that are ready wait in one backlog, and each process whose lane is empty takes the next.
//!
//! `roster` and `window` choose, and `seats` and `recall` act.

mod recall;
pub(crate) mod recipe;
mod roster;
pub(crate) mod seats;
pub(crate) mod window;

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use offload_sink::process::{Role, role};

use self::recipe::{Member, Recipe, Supply};
use self::seats::{Seats, Settings, State};
use super::call::Venue;
use super::context::{check_may_call, stall_during_exit};
use super::hold::HeldQueue;
use crate::link::Launch;
use crate::sync::wait_while;
use crate::{Error, ErrorKind, Result};

/// More than any machine's process ids allow.
const MOST_PROCESSES: usize = 1 << 16;

/// For how long after their start `broadcast` waits for more processes, if some serve already.
const STRAGGLING: Duration = Duration::from_secs(1);

/// Keeps a pool's processes running.
pub(crate) struct Pool(pub(super) Arc<Seats>);

/// Recipes, each with its number of processes, and how many spare ones they provide between them.
pub(crate) struct Order {
    pub(crate) processes: Vec<(Recipe, usize)>,
    pub(crate) spares: usize,
}

/// How many processes are in each state, how many calls wait, and how many processes have left.
#[derive(Default)]
pub(crate) struct Census {
    pub(crate) idle: usize,
    pub(crate) busy: usize,
    pub(crate) starting: usize,
    pub(crate) queued: usize,
    pub(crate) restarts: u64,
}

impl Pool {
    pub(crate) fn new(settings: Settings) -> Self {
        Self(Seats::new(settings))
    }

    /// Has the first call start the processes. If they cannot be had at all, that is its error.
    pub(crate) fn add_lazily(&self, order: Order) {
        let mut state = self.0.state();
        state.failure = self.seat(&mut state, order, false).err();
    }

    /// Starts processes side by side. If none starts at the first try, it gives them up.
    pub(crate) fn add(&self, order: Order) -> Result<()> {
        check_may_call("starting a pool's processes")?;
        stall_during_exit();
        let mut state = self.0.state();
        let recipes = state.recipes.len()..state.recipes.len() + order.processes.len();
        let seats = self.seat(&mut state, order, true)?;
        let mut state = self.first_tries(state, seats.clone(), start_timeout());
        if state.roster.has_started(seats.clone()) {
            state.recipes[recipes].iter_mut().for_each(Supply::end_trial);
            return Ok(());
        }
        state.roster.close(seats);
        self.0.size.store(state.roster.size(), Relaxed);
        self.0.changed.notify_all();
        let failure = state.recipes[recipes].iter().rev().find_map(|it| it.failure.clone());
        Err(failure.expect("a first try has failed"))
    }

    fn seat(&self, state: &mut State, order: Order, is_on_trial: bool) -> Result<Range<usize>> {
        let (first, Order { processes, spares }) = (state.roster.all().end, order);
        if self.0.settings.max_calls == 0 {
            let text = "with a `max_calls` of zero, no call could run; give it at least 1";
            return Err(Error::misuse(text));
        }
        let count = processes.iter().fold(0, |sum: usize, (_, count)| sum.saturating_add(*count));
        let total = count.saturating_add(spares).saturating_add(state.roster.size());
        if count == 0 {
            let text =
                "a pool needs at least one process; give it an engine, and a count above zero";
            return Err(Error::misuse(text));
        } else if total > MOST_PROCESSES {
            let text =
                format!("a pool cannot have {total} processes; the limit is {MOST_PROCESSES}");
            return Err(Error::new(ErrorKind::Limit, text));
        }
        let mut used = Vec::new();
        for (recipe, count) in processes {
            used.extend((count > 0).then_some(state.recipes.len()));
            state.roster.add(state.recipes.len(), count, false);
            state.recipes.push(Supply::new(recipe, is_on_trial));
        }
        used.iter().cycle().take(spares).for_each(|&recipe| _ = state.roster.add(recipe, 1, true));
        self.0.size.store(state.roster.size(), Relaxed);
        Ok(first..state.roster.all().end)
    }

    /// Starts what is dormant, and waits for the first try of each of `seats`. Once one has started,
    /// the others get only so much `patience`.
    fn first_tries<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        seats: Range<usize>,
        patience: Duration,
    ) -> MutexGuard<'a, State> {
        let roused = state.rouse();
        drop(state);
        self.0.fill_all(roused);
        let is_untried = |state: &mut State| state.roster.is_untried(seats.clone());
        let state = wait_while(&self.0.changed, self.0.state(), patience, is_untried);
        wait_while(&self.0.changed, state, Duration::MAX, |state| {
            is_untried(state) && !state.roster.has_started(seats.clone())
        })
    }

    /// The pipeline of each process that serves, once there is one. While it is held, `max_calls` does
    /// not retire that process.
    pub(crate) fn pipelines(&self) -> Result<Vec<Arc<HeldQueue>>> {
        check_may_call("a call")?;
        let state = self.0.state();
        let seats = state.roster.all();
        let patience = match state.roused_at.filter(|_| state.roster.members().len() > 0) {
            Some(roused_at) => STRAGGLING.saturating_sub(roused_at.elapsed()),
            None => start_timeout(),
        };
        let state = self.first_tries(state, seats, patience);
        let is_live = |member: &&Member| !member.process.sink.is_doomed();
        let state = wait_while(&self.0.changed, state, Duration::MAX, |state| {
            !state.roster.members().any(|member| is_live(&member)) && !state.roster.is_hopeless()
        });
        if state.roster.is_hopeless() {
            return Err(state.why_hopeless());
        }
        let hold = |member: &Member| HeldQueue::new(&member.process, member.queue().clone());
        Ok(state.roster.members().filter(is_live).map(hold).collect())
    }

    pub(crate) fn census(&self) -> Census {
        if role() != Role::Source {
            // In a forked child, the lock may be held by a thread that is not there.
            return Census::default();
        }
        let mut state = self.0.state();
        let (idle, queued, roster) = (state.idle(), state.ready.count(), &state.roster);
        let busy = roster.members().len() - idle;
        Census { idle, busy, starting: roster.starting(), queued, restarts: roster.restarts() }
    }

    /// How many processes serve when all is well.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.0.size.load(Relaxed)
    }

    /// Takes back every call that was sent ahead and has not started. It waits for the sinks.
    pub(crate) fn recall(&self) {
        let leaders = self.0.state().roster.leaders().map(|it| it.queue().clone()).collect();
        recall::from_all(leaders);
    }
}

/// The time that a silent host gets.
fn start_timeout() -> Duration {
    Launch::time_limit().unwrap_or(Duration::ZERO)
}

impl Drop for Pool {
    fn drop(&mut self) {
        if role() == Role::Source {
            let mut closed = mem::take(&mut *self.0.state());
            self.0.changed.notify_all();
            closed.preparing.values().for_each(|sink| sink.link.kill());
            // Only a call that makes a lost value again does not keep its pool.
            let assigned =
                Vec::from_iter(closed.roster.members().filter_map(|it| it.assigned.take()));
            let waiting = mem::take(&mut closed.ready).into_iter().chain(assigned);
            self.0.clone().take_back(waiting.collect());
        }
    }
}
