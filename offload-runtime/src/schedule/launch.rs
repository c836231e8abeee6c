//! Starting a process.

use std::any::Any;
use std::sync::Arc;

use offload_sink::wire::message::Message;
use offload_sink::wire::object::{ObjectId, ObjectName};

use super::hold::{HeldQueue, Hold};
use super::process::Process;
use super::queue::CallQueue;
use super::sink::Sink;
use super::{builtins, closing, context, exit, generator, resident, switchboard};
use crate::builtin::Builtin;
use crate::link::Launch;
use crate::link::engines::Kind;
use crate::sink_side::control::START;
use crate::sink_side::hooks::{self, When};
use crate::{Error, ErrorKind, Result, trace};

/// Launches a sink, and returns once its `on_start` functions have run.
pub(crate) fn start(engine: &Kind, launch: &Launch) -> Result<Hold> {
    context::stall_start_during_exit();
    let launch = launch.or_default_sandbox()?;
    let process = Process::new(Sink::connect(engine, &launch)?, adopt);
    prepare(&process).inspect_err(|_| closing::kill(&process.sink))?;
    exit::register(&process, matches!(engine, Kind::Coi(_)));
    context::stall_start_during_exit();
    Ok(Hold::new(&process))
}

/// Makes the handles on what a call has left on a pipeline: an iterator, or residents.
fn adopt(
    process: &Arc<Process>,
    queue: &Arc<CallQueue>,
    objects: &[ObjectName],
) -> Result<Box<dyn Any + Send>> {
    let [ObjectName { id: ObjectId::Mailbox(id), .. }] = *objects else {
        return resident::adopt(process, queue, objects);
    };
    let generator = switchboard::of(&queue.sink).and_then(|switchboard| switchboard.generator(id));
    let owner =
        generator.and_then(|it| generator::adopt(it, HeldQueue::new(process, queue.clone())));
    match owner {
        Some(owner) => Ok(Box::new(owner)),
        None if queue.sink.is_dead() => Err(queue.sink.death()),
        None => Err(Error::new(ErrorKind::Encoding, "its reply names an iterator that it may not")),
    }
}

fn prepare(process: &Arc<Process>) -> Result<()> {
    let sink = &process.sink;
    if trace::is_wanted()? {
        sink.start_tracing()?;
    }
    if sink.may_call_back() {
        switchboard::serve(sink)?;
    }
    // A card executable may have hooks that `cfg` leaves out of this one.
    if hooks::any(When::Start) || !sink.runs_this_executable() {
        run_start_hooks(process).map_err(|error| match error.kind() {
            ErrorKind::Limit if !sink.is_dead() => error,
            _ => Error::with_status(ErrorKind::Launch, error.to_string(), error.exit_status()),
        })?;
    }
    #[cfg(feature = "tracing")]
    forward_events(sink)?;
    Ok(())
}

/// It comes after the hooks, which may give the sink a subscriber of its own.
#[cfg(feature = "tracing")]
fn forward_events(sink: &Arc<Sink>) -> Result<()> {
    use crate::builtin::{message, take};
    use crate::sink_side::events::FORWARD;

    let Some(level) = trace::event::wanted_level().filter(|_| sink.is_traced()) else {
        return Ok(());
    };
    let forwards: bool = take(&mut &*sink.control().call(&FORWARD, &message(&level))?.misc)?;
    if forwards { switchboard::serve(sink) } else { Ok(()) }
}

/// They run on the pipeline that the first calling thread will get.
fn run_start_hooks(process: &Arc<Process>) -> Result<()> {
    let queue = process.lend_queue()?;
    builtins::run(&queue, &START)?;
    process.take_back(&queue);
    Ok(())
}

/// Calls `question` in a sink of its own, in which none of the user's code runs.
pub(crate) fn ask(engine: &Kind, question: &Builtin) -> Result<Vec<u8>> {
    let sink = Sink::connect(engine, &Launch::default())?;
    let answer = sink.control().call(question, &Message::default());
    closing::dismiss(&sink);
    Ok(answer?.misc.to_vec())
}
