//! The orderly end of a sink: finish its calls, fetch its buffers, run `on_stop`, exit.

use std::process::ExitStatus;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use offload_sink::process::{Role, role};

use super::errands;
use super::sink::Sink;
use super::timer::Timer;
use crate::kept::hooks::{self, When};
use crate::sync::{self, Lock};
use crate::{Error, ErrorKind, Result};

/// How long a sink may take to exit once it has been told to, and to run `on_stop` at our own exit.
const GRACE: Duration = Duration::from_secs(10);

/// Kills a sink, and waits until it has been reaped. A link whose far end is frozen gives up in time.
pub(crate) fn kill(sink: &Sink) {
    if role() == Role::Source {
        sink.link.kill();
        sink.link.life().wait(Duration::MAX);
    }
}

/// Shuts down a sink that nothing holds any more. It does not block.
pub(super) fn when_unused(sink: &Arc<Sink>) {
    if role() == Role::Forked || sink.is_dead() {
        return;
    }
    let nothing_to_wait_for = is_idle(sink)
        && !errands::needs_stop(sink)
        && sink.link.memory().is_none()
        && !sink.is_held();
    // A plain call may have slipped in before the sink refused new ones.
    if nothing_to_wait_for && sink.begin_closing() && is_idle(sink) {
        return exit(sink);
    }
    let closing = sink.clone();
    let close = move || {
        drain(&closing);
        // A call may have returned a `Resident`.
        if nothing_to_wait_for || (!closing.is_held() && closing.begin_closing()) {
            finish(&closing);
        }
    };
    if let Err(error) = sync::spawn("closer", close) {
        sink.abort(error);
    }
}

/// `Process::shutdown`.
pub(crate) fn shutdown(sink: &Arc<Sink>, limit: Duration) -> Result<ExitStatus> {
    super::check_may_call("shutting a process down")?;
    begin(sink);
    let Some(death) = sink.link.life().wait(limit) else {
        kill(sink);
        let text = format!("the sink did not shut down within {limit:?}, so it was killed");
        return Err(Error::with_status(ErrorKind::TimedOut, text, sink.death().exit_status()));
    };
    death.status.ok_or_else(|| death.error())
}

fn begin(sink: &Arc<Sink>) {
    if !sink.is_dead() && sink.begin_closing() {
        let closing = sink.clone();
        if let Err(error) = sync::spawn("closer", move || finish(&closing)) {
            sink.abort(error);
        }
    }
}

fn is_idle(sink: &Sink) -> bool {
    sink.users_lines().iter().all(|line| line.is_idle())
}

/// Waits for the calls that are queued now.
fn drain(sink: &Sink) {
    sink.users_lines()
        .iter()
        .filter(|line| !line.is_idle())
        .for_each(|line| drop(errands::ping(line)));
}

fn finish(sink: &Arc<Sink>) {
    drain(sink);
    sink.buffers.evacuate(sink);
    errands::stop(sink);
    exit(sink);
}

pub(super) fn exit(sink: &Arc<Sink>) {
    sink.link.close();
    let stuck = sink.clone();
    if let Ok(timer) = Timer::start(GRACE, move || stuck.link.kill()) {
        sink.link.life().on_end(move || drop(timer));
    }
}

/// Has the source's own exit shut `sink` down in order, if it is idle then and has `on_stop` to run.
/// Any other sink notices that its source is gone, and ends itself.
pub(super) fn at_exit(sink: &Arc<Sink>) {
    static SINKS: Mutex<Vec<Weak<Sink>>> = Mutex::new(Vec::new());

    extern "C" fn stop_idle_sinks() {
        if role() != Role::Source {
            return;
        }
        let sinks = std::mem::take(&mut *SINKS.locked());
        let mut sinks: Vec<_> = sinks.iter().filter_map(Weak::upgrade).collect();
        // A driver that has just ended the last call looks busy for a moment.
        for _ in 0..100 {
            if sinks.iter().all(|sink| is_idle(sink)) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        sinks.retain(|sink| is_idle(sink));
        sinks.iter().for_each(begin);
        let start = Instant::now();
        for sink in sinks {
            sink.link.life().wait(GRACE.saturating_sub(start.elapsed()));
        }
    }

    if hooks::any(When::Stop) {
        // Again for each sink, so that it runs before the destructors of a library that a link loaded.
        sync::at_exit(stop_idle_sinks);
        let mut sinks = SINKS.locked();
        sinks.retain(|sink| sink.strong_count() > 0);
        sinks.push(Arc::downgrade(sink));
    }
}
