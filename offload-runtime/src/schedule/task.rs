//! A task: something that ends once, well or not. Calls, buffer operations and events are tasks.

use std::mem;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use offload_sink::registry::FunctionId;

use super::deferred;
use super::handles::Outcome;
use super::job::{Job, Work};
use super::line::Line;
use super::watcher::Watcher;
use crate::error::report;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// What to call a task in messages.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Name {
    Function(FunctionId),
    Other(&'static str),
}

impl Name {
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Function(function) => function.name(),
            Self::Other(name) => name,
        }
    }
}

/// Who is told of a task's end.
pub(crate) enum Observer {
    /// A task that was queued `after` it.
    Dependent(Arc<Task>),
    Watcher(Weak<Watcher>, usize),
    Callback(Box<dyn FnOnce() + Send>),
}

enum Phase {
    /// In the source, until its blockers are gone and its turn comes.
    Waiting {
        blockers: usize,
    },
    /// Sent as this call of its line. The sink may not have reached it.
    Sent {
        call: u64,
    },
    /// Past cancelling.
    Started,
    Ended(Result<()>),
}

pub(crate) struct Task {
    pub(crate) name: Name,
    /// The line and the number of a call that went straight to it. No lock is needed to reach them.
    direct: Option<(Arc<Line>, u64)>,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    /// The line on which a task that had to wait is queued or running.
    line: Option<Arc<Line>>,
    job: Option<Box<Job>>,
    outcome: Option<Outcome>,
    observers: Vec<Observer>,
    /// Whether someone has been told how it ended.
    seen: bool,
}

/// What a line finds when a task is first in it.
pub(super) enum Turn {
    Ended,
    Blocked,
    Ready { alone: bool },
}

impl Task {
    fn new(name: Name, phase: Phase, line: Option<Arc<Line>>, job: Option<Box<Job>>) -> Self {
        let state = State { phase, line, job, outcome: None, observers: Vec::new(), seen: false };
        Self { name, direct: None, state: Mutex::new(state) }
    }

    /// A task with one blocker, which its maker removes once it has added the others.
    pub(super) fn waiting(name: Name, line: Option<Arc<Line>>, job: Job) -> Arc<Self> {
        Arc::new(Self::new(name, Phase::Waiting { blockers: 1 }, line, Some(Box::new(job))))
    }

    /// A call that went straight to its line.
    pub(super) fn sent(function: FunctionId, line: Arc<Line>, call: u64) -> Arc<Self> {
        let mut task = Self::new(Name::Function(function), Phase::Sent { call }, None, None);
        task.direct = Some((line, call));
        Arc::new(task)
    }

    /// A task that only [`end`](Self::end) ends.
    pub(crate) fn manual(name: Name) -> Arc<Self> {
        Arc::new(Self::new(name, Phase::Started, None, None))
    }

    pub(crate) fn ended(name: Name, result: Result<()>) -> Arc<Self> {
        Arc::new(Self::new(name, Phase::Ended(result), None, None))
    }

    /// How it ended, if it has. A failure then counts as seen.
    pub(crate) fn result(&self) -> Option<Result<()>> {
        let mut state = self.state.locked();
        let Phase::Ended(result) = &state.phase else { return None };
        let result = result.clone();
        state.seen = true;
        Some(result)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state.locked().phase, Phase::Ended(_))
    }

    /// Keeps a failure from being reported on stderr.
    pub(crate) fn mark_seen(&self) {
        self.state.locked().seen = true;
    }

    /// Adds an observer, or hands it back if the task has ended.
    pub(crate) fn observe(&self, observer: Observer) -> Option<Observer> {
        let mut state = self.state.locked();
        if matches!(state.phase, Phase::Ended(_)) {
            return Some(observer);
        }
        // Waits that timed out leave watchers behind.
        if state.observers.len() == state.observers.capacity() {
            let gone = |o: &Observer| matches!(o, Observer::Watcher(w, _) if w.strong_count() == 0);
            state.observers.retain(|observer| !gone(observer));
            let kept = state.observers.len();
            state.observers.reserve(kept);
        }
        state.observers.push(observer);
        drop(state);
        self.attend();
        None
    }

    /// Has the task's reply read as soon as it comes, although nobody waits for it.
    pub(crate) fn attend(&self) {
        // A line attends by itself to every task that has waited in it.
        if let Some((line, _)) = self.direct.as_ref().filter(|_| !self.has_ended()) {
            line.poke();
        }
    }

    /// Waits for the end for at most `limit`.
    pub(crate) fn wait(&self, limit: Duration) -> Option<Result<()>> {
        self.result().or_else(|| Watcher::of(self).next(limit).and_then(|_| self.result()))
    }

    fn line(&self, state: &State) -> Option<Arc<Line>> {
        state.line.as_ref().or(self.direct.as_ref().map(|(line, _)| line)).cloned()
    }

    /// Its number on its line, if it went straight there.
    pub(super) fn ticket(&self) -> Option<u64> {
        self.direct.as_ref().map(|&(_, call)| call)
    }

    /// Waits for a call that nobody can cancel meanwhile, reading the reply on this thread if it can.
    pub(crate) fn finish(self: &Arc<Self>) -> Result<Outcome> {
        let mut state = self.state.locked();
        if !matches!(state.phase, Phase::Ended(_)) {
            let line = self.line(&state).filter(|_| !matches!(state.phase, Phase::Waiting { .. }));
            drop(state);
            if !line.is_some_and(|line| line.read_until(self)) {
                self.wait(Duration::MAX);
            }
            state = self.state.locked();
        }
        state.seen = true;
        match &state.phase {
            Phase::Ended(Err(error)) => Err(error.clone()),
            _ => Ok(state
                .outcome
                .take()
                .expect("a `CallHandle` was used after its future had completed")),
        }
    }

    /// Makes this task wait for `event`, and fail if that does.
    pub(super) fn depend_on(self: &Arc<Self>, event: &Task) {
        self.block();
        if event.observe(Observer::Dependent(self.clone())).is_some() {
            self.follow(event.result().expect("it has ended"));
        }
    }

    fn follow(self: &Arc<Self>, earlier: Result<()>) {
        match earlier {
            Ok(()) => self.unblock(),
            Err(cause) => {
                let effect = format!("`{}` was cancelled", self.name.text());
                self.fail_if_waiting(cause.cancels(&effect));
            }
        }
    }

    pub(super) fn block(&self) {
        if let Phase::Waiting { blockers } = &mut self.state.locked().phase {
            *blockers += 1;
        }
    }

    /// Removes a blocker, and sends the task on its way if it was the last.
    pub(super) fn unblock(self: &Arc<Self>) {
        let mut guard = self.state.locked();
        let state = &mut *guard;
        let (Phase::Waiting { blockers }, Some(job)) = (&mut state.phase, &state.job) else {
            return;
        };
        *blockers -= 1;
        if *blockers == 0 {
            let (line, venue) = (state.line.clone(), job.venue.clone());
            drop(guard);
            match line {
                Some(line) => line.poke(),
                None => venue.receive(self.clone()),
            }
        }
    }

    /// Gives the task the line of a pool's `seat`, which goes to `vacate` when the task ends. If it
    /// has ended already, the seat comes back.
    pub(super) fn assign<S: Send + 'static>(
        &self,
        line: &Arc<Line>,
        seat: S,
        vacate: impl FnOnce(S) + Send + 'static,
    ) -> Result<(), S> {
        let mut state = self.state.locked();
        let Phase::Waiting { .. } = state.phase else { return Err(seat) };
        state.line = Some(line.clone());
        state.observers.insert(0, Observer::Callback(Box::new(|| vacate(seat))));
        Ok(())
    }

    pub(super) fn turn(&self) -> Turn {
        let state = self.state.locked();
        match (&state.phase, &state.job) {
            (Phase::Waiting { blockers: 0 }, Some(job)) => Turn::Ready { alone: job.goes_alone() },
            (Phase::Ended(_), _) => Turn::Ended,
            _ => Turn::Blocked,
        }
    }

    /// Looks at the job, unless the task has ended. `look` must not block or touch this task.
    pub(super) fn with_job<T>(&self, look: impl FnOnce(&mut Job) -> T) -> Option<T> {
        self.state.locked().job.as_deref_mut().map(look)
    }

    /// Takes the work out of a waiting task. `call` is its number, if it can still be withdrawn.
    pub(super) fn start(&self, call: Option<u64>) -> Option<Work> {
        let mut state = self.state.locked();
        let work = state.job.as_mut()?.work.take()?;
        state.phase = call.map_or(Phase::Started, |call| Phase::Sent { call });
        Some(work)
    }

    /// Returns true if the task had not started, and now never will.
    pub(crate) fn cancel(&self) -> bool {
        let cancelled =
            || Error::new(ErrorKind::Cancelled, format!("`{}` was cancelled", self.name.text()));
        let ended = self.fail_if_waiting(cancelled()) || {
            let state = self.state.locked();
            let (&Phase::Sent { call }, Some(line)) = (&state.phase, self.line(&state)) else {
                return false;
            };
            drop(state);
            let withdrawn = line.withdraw(call);
            if withdrawn {
                self.end(Err(cancelled()));
                // Its line must still read the sink's answer.
                line.poke();
            }
            withdrawn
        };
        if ended {
            self.mark_seen();
        }
        ended
    }

    pub(super) fn fail_if_waiting(&self, error: Error) -> bool {
        self.end_if(Err(error), |phase| matches!(phase, Phase::Waiting { .. }))
    }

    /// Ends the task, unless it has ended.
    #[inline]
    pub(crate) fn end(&self, result: Result<Option<Outcome>>) {
        self.end_if(result, |phase| !matches!(phase, Phase::Ended(_)));
    }

    #[inline]
    fn end_if(&self, result: Result<Option<Outcome>>, may: impl FnOnce(&Phase) -> bool) -> bool {
        let mut state = self.state.locked();
        if !may(&state.phase) {
            return false;
        }
        // An outcome that is overruled is dropped only after the lock, since that may queue calls.
        let (result, _overruled) =
            match state.job.as_ref().and_then(|job| job.overrule(self.name, &result)) {
                Some(error) => (Err(error), result.ok()),
                None => (result.map(|outcome| state.outcome = outcome), None),
            };
        let before = mem::replace(&mut state.phase, Phase::Ended(result.clone()));
        let (line, job) = (state.line.take(), state.job.take());
        if job.is_none() && state.observers.is_empty() {
            drop(state);
            return true;
        }
        let observers = mem::take(&mut state.observers);
        state.seen |= observers.iter().any(|observer| matches!(observer, Observer::Dependent(_)));
        drop(state);
        // The tasks behind one that leaves a line without running must move up.
        let line = line.filter(|_| matches!(before, Phase::Waiting { .. }));
        deferred::run(move || announce(&result, job, observers, line));
        true
    }
}

fn announce(
    result: &Result<()>,
    job: Option<Box<Job>>,
    observers: Vec<Observer>,
    left: Option<Arc<Line>>,
) {
    if let Some(job) = job {
        job.release(result);
    }
    for observer in observers {
        match observer {
            Observer::Dependent(task) => task.follow(result.clone()),
            Observer::Watcher(watcher, label) => {
                watcher.upgrade().iter().for_each(|w| w.notify(label))
            }
            Observer::Callback(callback) => callback(),
        }
    }
    if let Some(line) = left {
        line.poke();
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let (Phase::Ended(Err(error)), false) = (&state.phase, state.seen) {
            report(format_args!("nobody waited for this failure: {error}"));
        }
    }
}
