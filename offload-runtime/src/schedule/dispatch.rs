//! Answering what a sink asks of the source. Nothing in a request is trusted.

use offload_sink::channel::{Allowance, Arrived, MOST_DESCRIPTORS, MOST_REQUESTS, Request};
use offload_sink::function::{Incoming, fail};
use offload_sink::registry::{Function, Side};
use offload_sink::wire::message::{Layout, Message, Status};

use super::context;
use super::grants::Grants;
use crate::{Error, ErrorKind, Result};

/// What a sink may name, and how it lays out numbers.
pub(super) struct Asker<'a, F> {
    pub(super) layout: Layout,
    pub(super) grants: &'a Grants,
    #[cfg(feature = "tracing")]
    pub(super) events: &'a super::events::Events,
    /// The function that it knows by an index.
    pub(super) function_at: F,
}

/// Does what `request` asks, and leaves the answer in `reply`, which is empty. The request's returning
/// parts are changed where they are.
pub(super) fn answer(
    asker: Asker<'_, impl FnOnce(u32) -> Result<&'static Function>>,
    request: &mut Arrived<Request>,
    reply: &mut Message<'static>,
) -> Status {
    let Asker { layout, grants, function_at, .. } = asker;
    let done = match request.head {
        _ if !request.is_whole => Err(no_room()),
        Request::Call(index) => match function_at(index) {
            Ok(function) if function.side == Side::Source => {
                let incoming = incoming(request, layout);
                return context::in_reverse_call(|| function.run.call(incoming, reply));
            }
            Ok(function) => Err(Error::misuse(format!(
                "a sink cannot have the source run `{}`, which is not marked `#[offload(source)]`",
                function.name()
            ))),
            Err(error) => Err(error),
        },
        #[cfg(feature = "tracing")]
        Request::Event => asker.events.receive(&request.misc, reply),
        #[cfg(not(feature = "tracing"))]
        Request::Event => Ok(()),
        Request::Keep(id) => grants.keep(id).ok_or_else(not_granted),
        Request::Release(id) => grants.release(id).ok_or_else(not_granted),
        Request::Signal(id) => grants.get(id).map(|event| event.signal()).ok_or_else(not_granted),
        Request::Mail(..) => Err(call_has_ended()),
    };
    done.map_or_else(|error| fail(reply, &error.into()), |()| Status::Done)
}

/// `request`, as the function that answers it sees it.
#[inline]
pub(super) fn incoming(request: &mut Arrived<Request>, layout: Layout) -> Incoming<'_> {
    let mut incoming = Incoming::new(layout, &request.misc);
    if !request.parts.is_empty() {
        let (parts, returning) = request.parts.split_at_mut(request.one_way);
        incoming.parts.extend(parts.iter().map(Vec::as_slice));
        incoming.returning.extend(returning.iter_mut().map(Vec::as_mut_slice));
        incoming.descriptors = &mut request.descriptors;
    }
    incoming
}

pub(super) fn no_room() -> Error {
    Error::new(ErrorKind::Limit, "the source has no memory or descriptor for what the sink sent")
}

pub(super) fn over_allowance(allowance: &Allowance) -> Error {
    let text = format!(
        "this sandbox may have {MOST_REQUESTS} calls running in the source, with {} bytes of arguments and \
         {MOST_DESCRIPTORS} files in all; make fewer at once, pass less, or set a higher `memory_limit`",
        allowance.limit
    );
    Error::new(ErrorKind::Limit, text)
}

/// For a stand-in whose caller is no longer there.
pub(super) fn call_has_ended() -> Error {
    Error::misuse(
        "a callback, an iterator or a reader was used after the call that it was given to; \
         do not keep one, and join the threads that use it",
    )
}

fn not_granted() -> Error {
    Error::misuse("this sink has not been given that `UserEvent`")
}
