//! Telling a call something while it runs.

use std::sync::Arc;

use offload_sink::pipeline::Notice;

use super::sink::Sink;
use super::workers::UNLIMITED;
use crate::builtin;
use crate::sink_side::control::NOTIFY;

/// Gives a notice to the call with this lane and number, without waiting. `queue` keeps the lane open.
pub(super) fn send(sink: &Arc<Sink>, call: (u32, u64), notice: Notice, queue: impl Send + 'static) {
    let (sink, fields) = (sink.clone(), (call.0, call.1, matches!(notice, Notice::Cancelled)));
    // With no thread for it, the call just runs on to its end.
    let _ = UNLIMITED.run(move || {
        let _ = sink.control().call(&NOTIFY, &builtin::message(&fields));
        drop(queue);
    });
}
