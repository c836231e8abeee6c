//! The orderly end of a process: finish its calls, fetch its buffers, run `on_stop`, exit.

use std::process::ExitStatus;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use offload_sink::process::{Role, role};
use offload_sink::wire::message::Message;

use super::builtins;
use super::context::check_may_call;
use super::process::Process;
use super::sink::{Sink, Verdict};
use super::workers::UNLIMITED;
use crate::error::report;
use crate::sink_side::control::STOP;
use crate::sink_side::hooks::{self, When};
use crate::{Error, ErrorKind, Result};

/// How long a sink may take to exit once it has been told to, and to run `on_stop` at our own exit.
pub(super) const GRACE: Duration = Duration::from_secs(10);

/// How long to wait out a shortage of threads before trying again.
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// Kills a sink, and waits until it has been reaped. A link whose far end is frozen gives up in time.
pub(crate) fn kill(sink: &Sink) {
    if role() == Role::Source {
        sink.link.kill();
        sink.life.wait(Duration::MAX);
    }
}

/// Shuts down a process that nothing holds any more, in the background.
pub(super) fn when_unused(process: &Arc<Process>) {
    if role() == Role::Forked || process.sink.is_dead() || !process.sink.is_open() {
        return;
    }
    let closing = process.clone();
    in_background(&process.sink, move || {
        drain(&closing);
        // A call may have returned a `Resident`.
        if closing.holds.load(Acquire) == 0 && closing.sink.begin_closing() {
            finish(&closing);
        }
    });
}

/// `Process::shutdown`.
pub(crate) fn shutdown(process: &Arc<Process>, limit: Duration) -> Result<ExitStatus> {
    check_may_call("shutting a process down")?;
    let sink = &process.sink;
    if !sink.is_dead() && sink.begin_closing() {
        finish_in_background(process);
    }
    let Some(death) = sink.life.wait(limit) else {
        kill(sink);
        let text = format!("the sink did not shut down within {limit:?}, so it was killed");
        return Err(Error::with_status(ErrorKind::TimedOut, text, sink.death().exit_status()));
    };
    death.status.ok_or_else(|| death.error())
}

/// For the one caller that has [begun to close](Sink::begin_closing) it.
pub(super) fn finish_in_background(process: &Arc<Process>) {
    let closing = process.clone();
    in_background(&process.sink, move || finish(&closing));
}

/// Ends a sink in which none of the user's code has run.
pub(super) fn dismiss(sink: &Arc<Sink>) {
    let closing = sink.clone();
    in_background(sink, move || exit(&closing));
}

fn in_background(sink: &Sink, close: impl FnOnce() + Send + 'static) {
    UNLIMITED.insist(close).unwrap_or_else(|error| sink.condemn(Verdict::Broken(error)));
}

/// Waits for the calls that are queued now.
fn drain(process: &Process) {
    for queue in process.queues() {
        while !queue.is_idle()
            && builtins::ping(&queue).is_err_and(|error| error.kind() == ErrorKind::Limit)
        {
            thread::sleep(RETRY_AFTER);
        }
    }
}

fn finish(process: &Process) {
    // An iterator lasts for as long as its reader likes, so it is not waited for.
    process.sink.channel.get().and_then(Weak::upgrade).inspect(|it| it.abort_iterators());
    drain(process);
    process.sink.evacuate();
    run_stop_hooks(&process.sink);
    exit(&process.sink);
}

fn run_stop_hooks(sink: &Sink) {
    // A card executable may have hooks that `cfg` leaves out of this one.
    if (hooks::any(When::Stop) || !sink.runs_this_executable())
        && let Err(error) = sink.control().call(&STOP, &Message::default())
        && error.kind() != ErrorKind::ProcessDied
    {
        report(format_args!("{error}"));
    }
}

fn exit(sink: &Sink) {
    sink.link.close();
    if sink.life.wait(GRACE).is_none() {
        sink.link.kill();
    }
}
