//! The sink's side of a reverse call.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use offload_sink::function::Incoming;
use offload_sink::process;
use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Part, Status};

use crate::builtin::{self, Served, builtin};
use crate::link::{Received, Reply};
use crate::schedule::handles::Outcome;
use crate::schedule::task::Name;
use crate::sync::{Lock, wait_while};
use crate::{Error, ErrorKind, Result};

struct Mailbox {
    requests: VecDeque<Message<'static>>,
    /// Who waits for the answer to each ticket.
    callers: BTreeMap<u64, SyncSender<Reply>>,
    next_ticket: u64,
    hung_up: bool,
}

static MAILBOX: Mutex<Mailbox> = Mutex::new(Mailbox {
    requests: VecDeque::new(),
    callers: BTreeMap::new(),
    next_ticket: 0,
    hung_up: false,
});
static POSTED: Condvar = Condvar::new();

/// Runs `function` in the source, and waits.
pub(crate) fn call(
    function: FunctionId,
    arguments: Message<'_>,
    returning: &[&[u8]],
) -> Result<Outcome> {
    let hung_up =
        || Error::new(ErrorKind::Cancelled, "the sink is shutting down").in_call(function.name());
    let all_parts =
        arguments.parts.into_iter().chain(returning.iter().map(|part| Part::Borrowed(part)));
    let parts = all_parts.map(Part::into_owned).collect();
    let (answer, answered) = sync_channel(1);
    let mut mailbox = MAILBOX.locked();
    if mailbox.hung_up {
        return Err(hung_up());
    }
    mailbox.next_ticket += 1;
    let ticket = mailbox.next_ticket;
    let mut request = Message { parts, ..builtin::message(&(ticket, function.0, returning.len())) };
    request.misc.extend_from_slice(&arguments.misc);
    mailbox.requests.push_back(request);
    mailbox.callers.insert(ticket, answer);
    drop(mailbox);
    POSTED.notify_one();
    let mut outcome = Outcome::from(answered.recv().map_err(|_| hung_up())?);
    outcome.check(Name::Function(function), None).map(|()| outcome)
}

/// Ends the standing call, and fails reverse calls from now on.
pub(crate) fn hang_up() {
    let mut mailbox = MAILBOX.locked();
    mailbox.hung_up = true;
    mailbox.requests.clear();
    mailbox.callers.clear();
    POSTED.notify_one();
}

builtin!(pub(super) NEXT_REQUEST, "listening to the sink", serve_next_request);

/// An empty reply means that there will be no more.
fn serve_next_request(_: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    let none_yet = |mailbox: &mut Mailbox| mailbox.requests.is_empty() && !mailbox.hung_up;
    let wait =
        || wait_while(&POSTED, MAILBOX.locked(), Duration::MAX, none_yet).requests.pop_front();
    if let Some(request) = process::parked(wait) {
        *reply = request;
    }
    Ok(())
}

builtin!(pub(super) ANSWER, "answering the sink", serve_answer);

fn serve_answer(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let (ticket, code) = builtin::take(&mut request.misc)?;
    let owned = |part: &&[u8]| Box::new(part.to_vec()) as Box<dyn Received>;
    let reply = Reply {
        status: Status::from_code(code).unwrap_or(Status::Encoding),
        misc: request.misc.to_vec().into(),
        parts: request.parts.iter().map(owned).collect(),
    };
    if let Some(caller) = MAILBOX.locked().callers.remove(&ticket) {
        let _ = caller.send(reply);
    }
    Ok(())
}
