//! The errors of calls whose sink has died, each of which names the function that was to blame.

use std::process::ExitStatus;
use std::time::Duration;

use super::sink::Sink;
use crate::{Error, ErrorKind};

pub(super) fn ran_too_long(function: &str, limit: Duration, status: Option<ExitStatus>) -> Error {
    let text = format!("`{function}` ran longer than {limit:?}, so its sink was killed");
    Error::with_status(ErrorKind::TimedOut, text, status)
}

/// For the call to `function` that was first in its lane, and so may have been running.
pub(super) fn interrupted(sink: &Sink, function: &str) -> Error {
    let death = sink.death();
    match sink.suspects()[..] {
        [] => death.in_call(function),
        [culprit] if culprit == function => death.in_call(function),
        ref suspects => {
            death.context(format_args!("`{function}` was interrupted, {}", because(suspects)))
        }
    }
}

/// For a call to `function` that had not started. `ahead` was first in its lane.
pub(super) fn not_run(sink: &Sink, function: &str, ahead: Option<&'static str>) -> Error {
    let (death, mut suspects) = (sink.death(), sink.suspects());
    if suspects.is_empty() {
        suspects.extend(ahead);
    }
    match suspects[..] {
        [] => death.context(format_args!("`{function}` did not run")),
        _ => death.context(format_args!("`{function}` did not run, {}", because(&suspects))),
    }
}

/// For a call to `function` that was sent ahead, and whose fate the link could not tell.
pub(super) fn unanswered(sink: &Sink, function: &str) -> Error {
    sink.death().context(format_args!("`{function}` may have run, but its result was lost"))
}

fn because(suspects: &[&str]) -> String {
    match suspects {
        [culprit] => format!("as `{culprit}` failed"),
        _ => format!("as the sink died while it ran `{}`", suspects.join("` and `")),
    }
}
