//! Giving back the memory that large calls made a lane take, once it is no longer needed.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{End, Line};
use crate::schedule::timer::Timer;

const INTERVAL: Duration = Duration::from_secs(1);

/// Less misc data than this is not worth a timer.
const LARGE_MISC: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Trim {
    planned: Option<Timer>,
}

impl Line {
    /// Notes the size of a request or a reply.
    #[inline(always)]
    pub(super) fn note_size(self: &Arc<Self>, end: &mut End, misc: usize, parts: usize) {
        if parts > 0 || misc > LARGE_MISC {
            self.note_large(end);
        }
    }

    fn note_large(self: &Arc<Self>, end: &mut End) {
        if end.trim.planned.is_none() {
            end.trim.planned = plan(Arc::downgrade(self));
        }
    }
}

fn plan(line: Weak<Line>) -> Option<Timer> {
    Timer::start(INTERVAL, move || trim(line)).ok()
}

fn trim(line: Weak<Line>) {
    let Some(this) = line.upgrade() else { return };
    let Some(mut held) = this.end.try_take() else {
        return plan(line).into_iter().for_each(Timer::detach);
    };
    let end = &mut *held;
    // Replies that nobody has asked for yet would hold this up for ever.
    this.read_ready(end);
    let keeps_memory =
        end.lane.as_mut().is_some_and(|lane| !end.in_flight.is_empty() || lane.trim());
    end.trim.planned = keeps_memory.then(|| plan(line)).flatten();
    if end.driven {
        this.tend(end);
    }
    this.let_go(held);
}
