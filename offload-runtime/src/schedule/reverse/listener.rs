//! The source's side of a reverse call.

use std::cell::RefCell;
use std::sync::Arc;

use offload_sink::function::{Incoming, fail};
use offload_sink::registry;
use offload_sink::wire::message::{Message, Part, Status};

use super::caller::{ANSWER, NEXT_REQUEST};
use super::signal::Retained;
use crate::builtin;
use crate::link::Reply;
use crate::schedule::line::Line;
use crate::schedule::sink::Sink;
use crate::schedule::workers::Workers;
use crate::sync::{self, Lock};
use crate::{Error, ErrorKind, Result};

/// Each thread of a sink makes one reverse call at a time, and one may wait for another.
static HELPERS: Workers = Workers::new("reverse", usize::MAX);

thread_local! {
    /// Set while this thread runs a reverse call: the user events that the calling sink holds.
    pub(super) static CALLER: RefCell<Option<Arc<Retained>>> = const { RefCell::new(None) };
}

#[inline]
pub(in crate::schedule) fn is_running_here() -> bool {
    CALLER.try_with(|caller| caller.borrow().is_some()).unwrap_or(false)
}

/// Starts to take `sink`'s reverse calls, unless that has happened.
pub(in crate::schedule) fn listen(sink: &Arc<Sink>) -> Result<()> {
    let mut listening = sink.listening.locked();
    if !*listening {
        let line = sink.open_internal_line()?;
        sync::spawn("listener", move || {
            if let Err(error) = take_requests(&line)
                && !line.sink.is_dead()
            {
                line.sink.abort(error);
            }
        })?;
        *listening = true;
    }
    Ok(())
}

fn take_requests(line: &Arc<Line>) -> Result<()> {
    let (retained, mut answers) = (Arc::<Retained>::default(), None::<Arc<Line>>);
    loop {
        let request = NEXT_REQUEST.call(line, Message::default())?;
        if request.misc.is_empty() {
            return Ok(());
        }
        // Answers have a line of their own, since a call on any other may be waiting for one.
        let back = answers.clone().map_or_else(|| line.sink.open_internal_line(), Ok)?;
        answers = Some(back.clone());
        let retained = retained.clone();
        Workers::run(&HELPERS, move || {
            if let Err(error) = answer(&back, retained, &request)
                && !back.sink.is_dead()
            {
                back.sink.abort(error);
            }
        })?;
    }
}

fn answer(line: &Arc<Line>, retained: Arc<Retained>, request: &Reply) -> Result<()> {
    let sink = &line.sink;
    let malformed = || Error::new(ErrorKind::Encoding, "the sink made a malformed reverse call");
    let mut misc = &*request.misc;
    let (ticket, index, returning): (u64, u32, usize) = builtin::take(&mut misc)?;
    let copy = |part: &dyn crate::link::Received| {
        let mut bytes = vec![0; part.len()];
        part.copy_to(&mut bytes);
        bytes
    };
    let mut parts: Vec<Vec<u8>> = request.parts.iter().map(|part| copy(&**part)).collect();
    let mut returning = parts.split_off(parts.len().checked_sub(returning).ok_or_else(malformed)?);
    let incoming = Incoming {
        parts: parts.iter().map(Vec::as_slice).collect(),
        returning: returning.iter_mut().map(Vec::as_mut_slice).collect(),
        ..Incoming::new(sink.layout, misc)
    };
    let mut reply = Message::default();
    let status = match sink.function_at(index) {
        Ok(function) => {
            let function = registry::functions().get(function.0 as usize).ok_or_else(malformed)?;
            CALLER.set(Some(retained));
            let status = function.run.call(incoming, &mut reply);
            CALLER.take();
            status
        }
        Err(stale) => fail(&mut reply, &stale.into()),
    };
    let mut answer = builtin::message(&(ticket, status as u8));
    answer.misc.extend_from_slice(&reply.misc);
    if status == Status::Done {
        answer.parts.extend(returning.iter().map(|part| Part::Borrowed(part)).chain(reply.parts));
    }
    ANSWER.call(line, answer).map(drop)
}
