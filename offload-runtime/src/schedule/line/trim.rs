//! Giving back the memory that large calls made a lane take, once they have stopped.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{End, Line};
use crate::schedule::timer::Timer;

const QUIET: Duration = Duration::from_secs(1);

/// Less misc data than this is not worth a timer.
const LARGE_MISC: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Trim {
    planned: Option<Timer>,
    /// Whether a large message has passed since the timer was set.
    busy: bool,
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
        end.trim.busy = true;
        if end.trim.planned.is_none() {
            end.trim = Trim { planned: plan(Arc::downgrade(self)), busy: false };
        }
    }
}

fn plan(line: Weak<Line>) -> Option<Timer> {
    Timer::start(QUIET, move || trim(line)).ok()
}

fn trim(line: Weak<Line>) {
    let Some(this) = line.upgrade() else { return };
    let Some(mut held) = this.end.try_take() else {
        return plan(line).into_iter().for_each(Timer::detach);
    };
    let end = &mut *held;
    // Replies that nobody has asked for yet would hold this up for ever.
    this.read_ready(end);
    let quiet = !end.trim.busy && end.in_flight.is_empty();
    end.trim = Trim::default();
    match &mut end.lane {
        Some(lane) if quiet => lane.trim(),
        Some(_) => end.trim.planned = plan(line),
        None => {}
    }
    if end.driven {
        this.tend(end);
    }
    this.let_go(held);
}
