//! The time limit of an iterator while it runs inside another call, where no call of its own keeps that.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::blame;
use super::driver::Driven;
use super::sink::{Sink, Verdict};
use super::time_limit::TimeLimit;
use crate::Error;
use crate::sync::Lock;

pub(super) struct Watchdog {
    sink: Arc<Sink>,
    function: &'static str,
    limit: Duration,
    /// Is told why the sink is about to be killed.
    report: Box<dyn Fn(&Error) + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set while the iterator runs.
    left: Option<TimeLimit>,
    has_alarm: bool,
}

impl Watchdog {
    pub(super) fn new(
        sink: &Arc<Sink>,
        (function, limit): (&'static str, Duration),
        report: impl Fn(&Error) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (sink, report) = (sink.clone(), Box::new(report));
        Arc::new(Self { sink, function, limit, report, state: Mutex::default() })
    }

    /// Starts to count afresh, or stops.
    pub(super) fn note(self: &Arc<Self>, is_running: bool) {
        let mut state = self.state.locked();
        state.left = is_running.then(|| TimeLimit::new(self.limit, None));
        let State { left: Some(left), has_alarm } = &mut *state else { return };
        match left.next_look(Instant::now()) {
            Some(at) if !std::mem::replace(has_alarm, true) => self.set_alarm(at),
            _ => {}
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
        match state.left.as_mut().map(|left| left.next_look(Instant::now())) {
            None => state.has_alarm = false,
            Some(Some(at)) => self.set_alarm(at),
            Some(None) => {
                drop(state);
                (self.report)(&blame::ran_too_long(self.function, self.limit, None));
                self.sink.condemn(Verdict::RanTooLong(self.function));
            }
        }
    }
}
