//! A time limit for something that a sink does outside any call that could keep one.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::driver::Driven;
use super::sink::{Sink, Verdict};
use super::time_limit::TimeLimit;
use crate::sync::Lock;

/// Dropping it stops it.
pub(super) struct Watchdog {
    sink: Arc<Sink>,
    /// Is told the limit that has run out, and says why the sink is killed.
    judge: Box<dyn Fn(Duration) -> Verdict + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set while it counts.
    left: Option<TimeLimit>,
    has_alarm: bool,
}

impl Watchdog {
    /// The sink's driver must have been started.
    pub(super) fn new(
        sink: &Arc<Sink>,
        judge: impl Fn(Duration) -> Verdict + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { sink: sink.clone(), judge: Box::new(judge), state: Mutex::default() })
    }

    /// Starts to count afresh, or with no `limit` stops.
    pub(super) fn set(self: &Arc<Self>, limit: Option<Duration>) {
        let mut state = self.state.locked();
        state.left = limit.map(|limit| TimeLimit::new(limit, None));
        // An alarm that is set starts the count within a slice, and spares a look at the clock.
        if let State { left: Some(left), has_alarm: has_alarm @ false } = &mut *state {
            *has_alarm = true;
            left.next_look(Instant::now()).into_iter().for_each(|at| self.set_alarm(at));
        }
    }

    fn set_alarm(self: &Arc<Self>, at: Instant) {
        self.sink.driver.set_alarm(at, Arc::downgrade(self) as _);
    }
}

impl Driven for Watchdog {
    fn on_wake(self: Arc<Self>) {}

    fn on_alarm(self: Arc<Self>) {
        let mut state = self.state.locked();
        match state.left.as_mut().map(|left| left.next_look(Instant::now()).ok_or(left.total)) {
            None => state.has_alarm = false,
            Some(Ok(at)) => self.set_alarm(at),
            Some(Err(limit)) => {
                drop(state);
                self.sink.condemn((self.judge)(limit));
            }
        }
    }
}
