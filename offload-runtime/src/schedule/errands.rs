//! What the scheduler itself asks of a sink, through [`Builtin`] run functions.

use std::sync::Arc;

use offload_sink::function::Incoming;
use offload_sink::pipeline;
use offload_sink::wire::message::{Failure, Message, Status};

use super::line::Line;
use super::sink::Sink;
use super::task::Task;
use super::{closing, reverse, submit};
use crate::builtin::{Builtin, Served, builtin, message, put, take};
use crate::error::report;
use crate::kept::hooks::{self, When};
use crate::link::engines::Kind;
use crate::link::{Launch, Reply};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

impl Builtin {
    /// Calls it, and waits.
    pub(crate) fn call(&self, line: &Arc<Line>, message: Message<'_>) -> Result<Reply> {
        submit::run_internal(line, self.id()?, message).map(|outcome| outcome.reply)
    }

    /// Queues a call whose failure is of no interest, since it only frees something in the sink.
    pub(crate) fn post(&self, line: &Arc<Line>, message: Message<'static>) {
        if let (Ok(function), false) = (self.id(), line.sink.is_dead()) {
            submit::queue_internal(line, function, message).mark_seen();
        }
    }
}

/// Calls `question` in a sink of its own, in which none of the user's code runs.
pub(crate) fn ask(engine: &Kind, question: &'static Builtin, misc: &[u8]) -> Result<Vec<u8>> {
    let sink = Sink::connect(engine, &Launch::default())?;
    let message = Message { misc: misc.to_vec().into(), parts: Vec::new() };
    let answer = sink.control().and_then(|line| question.call(&line, message));
    closing::exit(&sink);
    Ok(answer?.misc.to_vec())
}

builtin!(PING, "Pipeline::new", serve_ping);

fn serve_ping(_: Incoming<'_>, _: &mut Message<'static>) -> Served {
    Ok(())
}

/// Waits for the calls that are in `line`, and fails if its thread could not be made as asked.
pub(crate) fn ping(line: &Arc<Line>) -> Result<()> {
    PING.call(line, Message::default()).map(drop)
}

/// A call that ends once the sink has received all that was sent before it.
pub(super) fn queue_ping(sink: &Arc<Sink>) -> Result<Arc<Task>> {
    let task = submit::queue_internal(&sink.control()?, PING.id()?, Message::default());
    task.mark_seen();
    Ok(task)
}

builtin!(WITHDRAW, "CallHandle::cancel", serve_withdraw);

fn serve_withdraw(mut request: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    let (lane, call) = take(&mut request.misc)?;
    put(reply, &pipeline::withdraw(lane, call));
    Ok(())
}

pub(super) fn withdraw(sink: &Arc<Sink>, lane: u32, call: u64) -> bool {
    let reply = sink.control().and_then(|line| WITHDRAW.call(&line, message(&(lane, call))));
    reply.and_then(|reply| take(&mut &*reply.misc)).unwrap_or(false)
}

builtin!(TIME_CALLS, "starting to trace", serve_time_calls);

fn serve_time_calls(_: Incoming<'_>, _: &mut Message<'static>) -> Served {
    pipeline::time_calls();
    Ok(())
}

/// Has the sink time its calls. No other call may be in flight.
pub(super) fn time_calls(sink: &Arc<Sink>) -> Result<()> {
    let line = sink.lend_line()?;
    TIME_CALLS.call(&line, Message::default())?;
    sink.take_back(&line);
    Ok(())
}

builtin!(START, "on_start", serve_start);

fn serve_start(_: Incoming<'_>, _: &mut Message<'static>) -> Served {
    hooks::run(When::Start).map_err(|text| Failure::new(Status::Launch, text))
}

pub(super) fn run_start_hooks(sink: &Arc<Sink>) -> Result<()> {
    if !hooks::any(When::Start) && sink.runs_this_executable() {
        return Ok(());
    }
    let as_launch = |error: Error| {
        Error::with_status(ErrorKind::Launch, error.to_string(), error.exit_status())
    };
    let line = sink.lend_line().map_err(as_launch)?;
    START.call(&line, Message::default()).map_err(as_launch)?;
    sink.take_back(&line);
    Ok(())
}

builtin!(STOP, "on_stop", serve_stop);

fn serve_stop(_: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let outcome = hooks::run(When::Stop);
    reverse::hang_up();
    outcome.map_err(|text| Failure::new(Status::Launch, text))
}

/// A card executable may have hooks that `cfg` leaves out of this one.
pub(super) fn needs_stop(sink: &Sink) -> bool {
    hooks::any(When::Stop) || !sink.runs_this_executable() || *sink.listening.locked()
}

pub(super) fn stop(sink: &Arc<Sink>) {
    if needs_stop(sink)
        && let Err(error) = sink.control().and_then(|line| STOP.call(&line, Message::default()))
        && error.kind() != ErrorKind::ProcessDied
    {
        report(format_args!("{error}"));
    }
}
