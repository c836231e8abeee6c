//! What a sink asks of its source, through the channel.

use offload_sink::channel::{self, Answer, Arrived, Body, Request};
use offload_sink::process::{Role, role};
use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Failure, Message, Status};

use crate::link::Reply;
use crate::{Error, Result};

/// Runs `function` in the source, and waits.
pub(crate) fn call(
    function: FunctionId,
    message: &Message<'_>,
    returning: &[&[u8]],
) -> Result<Reply> {
    ask(|| function.name(), Request::Call(function.index()), message, returning)
}

/// A sink's handle on a user event, which lives in the source.
pub(crate) struct RemoteTrigger(pub(crate) u64);

impl RemoteTrigger {
    /// The call that brought the id keeps the event alive until this has taken hold of it.
    pub(crate) fn keep(id: u64) -> Result<Self> {
        tell(Request::Keep(id)).map(|()| Self(id))
    }

    /// Returns once the source has fired it, so that a crash afterwards cannot lose it.
    pub(crate) fn fire(&self) {
        let _ = tell(Request::Signal(self.0));
    }
}

impl Drop for RemoteTrigger {
    fn drop(&mut self) {
        let _ = tell(Request::Release(self.0));
    }
}

fn tell(request: Request) -> Result<()> {
    ask(|| "UserEvent", request, &Message::default(), &[]).map(drop)
}

#[inline]
fn ask(
    name: impl Fn() -> &'static str,
    request: Request,
    message: &Message<'_>,
    returning: &[&[u8]],
) -> Result<Reply> {
    let body = Body { returning, ..Body::of(message) };
    let answer = check_reach()
        .and_then(|()| Ok(channel::receive(&[channel::ask(request, &body)?], &mut [])?))
        .and_then(into_reply);
    answer.map_err(|Failure { status, text }| Error::from_reply(name(), status, text.as_bytes()))
}

/// Fails in a process that shares the sink's channel, and must keep off it.
#[inline]
pub(super) fn check_reach() -> Result<(), Failure> {
    if role() == Role::Forked {
        let text = "a forked child of a sink cannot reach the source; do this before the fork";
        return Err(Failure::new(Status::Misuse, text));
    }
    Ok(())
}

/// An answer of the source, if it is a result.
#[inline]
pub(crate) fn into_reply(answer: Arrived<Answer>) -> Result<Reply, Failure> {
    let Arrived { head, misc, parts, descriptors, is_whole, .. } = answer;
    match head {
        _ if !is_whole => {
            Err(Failure::new(Status::Limit, "the sink has no memory or descriptor for the result"))
        }
        Answer::Ended(Status::Done) => Ok(Reply::of(misc, parts, descriptors)),
        Answer::Ended(status) => {
            Err(Failure::new(status, String::from_utf8_lossy(&misc).into_owned()))
        }
        Answer::Advance(_) => Err(Failure::new(Status::Encoding, "the source sent no answer")),
    }
}
