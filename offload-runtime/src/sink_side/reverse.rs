//! What a sink asks of its source, through the channel.

use offload_sink::channel::{self, Answer, Arrived, Request};
use offload_sink::process::{Role, role};
use offload_sink::registry::FunctionId;
use offload_sink::wire::message::{Message, Status};

use crate::link::Reply;
use crate::{Error, ErrorKind, Result};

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
    let failed = |kind, text: String| Error::new(kind, text).in_call(name());
    if role() == Role::Forked {
        let text = "a forked child of a sink cannot reach the source; do this before the fork";
        return Err(failed(ErrorKind::Misuse, text.into()));
    }
    let Arrived { head: Answer(status), misc, parts, is_whole, .. } =
        channel::ask(request, &message.misc, &message.part_bytes(), returning).map_err(
            |error| failed(ErrorKind::Cancelled, format!("the source is out of reach: {error}")),
        )?;
    if !is_whole {
        return Err(failed(ErrorKind::Limit, "the sink has no memory for the result".into()));
    }
    if status != Status::Done {
        return Err(Error::from_reply(name(), status, &misc));
    }
    let parts = parts.into_iter().map(|part| Box::new(part) as _).collect();
    Ok(Reply { status, misc: misc.into(), parts, objects: Vec::new() })
}
