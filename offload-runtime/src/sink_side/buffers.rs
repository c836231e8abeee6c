//! Taking ranges of a buffer from another sink.

use offload_sink::function::Incoming;
use offload_sink::peers;
use offload_sink::wire::message::Message;
use offload_sink::wire::stream::BufferName;

use crate::builtin::{Served, builtin, take};

builtin!(pub(crate) PULL, "taking a `Buffer` from another sink", serve_pull);

fn serve_pull(mut request: Incoming<'_>, _: &mut Message<'static>) -> Served {
    let (peer, (id, len, ranges)) = take(&mut request.misc)?;
    // SAFETY: only the source's scheduler makes this call, for ranges that are stale here, and so in no use.
    unsafe { peers::pull_ranges(peer, BufferName { id, len }, ranges) }
}
