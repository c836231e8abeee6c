//! The runtime's own calls that must keep their place in a pipeline. Even a closing sink takes them.

use std::sync::Arc;
use std::time::Duration;

use offload_sink::wire::message::Message;

use super::call::{Blocker, Call, Job, Label, Outcome, Slot};
use super::name::Name;
use super::outgoing::Outgoing;
use super::queue::CallQueue;
use crate::builtin::Builtin;
use crate::sink_side::control::PING;
use crate::{Error, Result};

/// Calls `function` with no arguments, behind the calls that are in `queue`, and waits.
pub(super) fn run(queue: &Arc<CallQueue>, function: &Builtin) -> Result<()> {
    let outgoing = Outgoing::new(function.id()?, Message::default());
    if let Some(mut lane) = queue.try_hold().filter(|lane| lane.admits(true)) {
        let request = (Name::function(outgoing.function), &outgoing, &[][..]);
        return lane.call(request, &mut Outcome::default());
    }
    queue.sink.driver.start()?;
    let call = enqueue(queue, outgoing);
    call.sleep_until_ended(Duration::MAX);
    call.take_outcome().map(drop)
}

/// Waits for the calls that are in `queue`, and fails if its thread could not be made as asked.
pub(crate) fn ping(queue: &Arc<CallQueue>) -> Result<()> {
    run(queue, &PING)
}

/// Returns a call that succeeds once those that are in `queue` have ended, however they do.
pub(super) fn mark(queue: &Arc<CallQueue>) -> Result<Call> {
    struct Mark(Outgoing<'static>, Call);

    impl Job for Mark {
        fn outgoing(&mut self) -> &mut Outgoing<'static> {
            &mut self.0
        }

        fn after_sending(self: Box<Self>) -> Option<Box<dyn Job>> {
            Some(self)
        }

        fn finish(self: Box<Self>, _: Option<&Error>) {
            self.1.finish(Ok(None), None);
        }
    }

    let name = Name::function(PING.id()?);
    let (outgoing, mark) = (Outgoing::new(PING.id()?, Message::default()), Call::manual(name));
    queue.sink.driver.start()?;
    enqueue_job(queue, Label::new(name, false), Box::new(Mark(outgoing, mark.clone())), None);
    Ok(mark)
}

/// Holds up the later calls of `queue` until `call`, which is elsewhere, has ended.
pub(super) fn barrier(queue: &Arc<CallQueue>, call: &Call) {
    if let Ok(function) = PING.id() {
        let job = Box::new(Outgoing::new(function, Message::default()));
        enqueue_job(queue, Label::new(Name::function(function), false), job, Some(call));
    }
}

/// Queues a call whose failure is of no interest, since it only frees something in the sink.
pub(super) fn post(queue: &Arc<CallQueue>, function: &Builtin, message: Message<'static>) {
    if let (Ok(function), false) = (function.id(), queue.sink.is_dead()) {
        enqueue(queue, Outgoing::new(function, message));
    }
}

fn enqueue(queue: &Arc<CallQueue>, outgoing: Outgoing<'static>) -> Call {
    let label = Label::new(Name::function(outgoing.function), false);
    enqueue_job(queue, label, Box::new(outgoing), None)
}

/// Queues a call that waits for nothing but its turn, and the call that it comes `after`.
pub(super) fn enqueue_job(
    queue: &Arc<CallQueue>,
    label: Label,
    job: Box<dyn Job>,
    after: Option<&Call>,
) -> Call {
    let (call, permit) = Call::staging(Slot::new(label));
    call.mark_seen();
    permit.put_back(job).unwrap_or_else(|(ended, job)| ended.abandon(job));
    queue.push(call.clone());
    let blocker = Blocker::first(call.clone(), queue.clone());
    after.inspect(|after| _ = after.add_dependent(blocker.another()));
    blocker.remove();
    call
}
