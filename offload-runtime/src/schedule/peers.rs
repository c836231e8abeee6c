//! Having one sink take data straight from another.

use std::sync::{Arc, Once};

use offload_sink::wire::message::Message;
use serde::Serialize;

use super::sink::Sink;
use super::workers::UNLIMITED;
use crate::builtin::{self, Builtin};
use crate::error::report;
use crate::sink_side::control::PING;
use crate::{Error, ErrorKind, Result, trace};

/// Runs `function` in `sink`, with the contact of `peer` and what is `wanted` from there, which has so many
/// `bytes`. Returns false if the data must go another way, and fails if `sink` has no room for it.
pub(super) fn pull(
    sink: &Arc<Sink>,
    peer: &Arc<Sink>,
    bytes: usize,
    function: &Builtin,
    wanted: &impl Serialize,
) -> Result<bool> {
    let Some(contact) = peer.link.contact() else { return Ok(false) };
    let message = builtin::message(&(contact, wanted));
    let pull = || sink.pulls().call(function, &message);
    let error = match trace::transfer("pull", sink.pid, bytes, pull) {
        Ok(_) => return Ok(true),
        Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
        Err(error) => error,
    };
    sink.reach.shun(contact);
    let (sink, peer) = (sink.clone(), peer.clone());
    // Without a thread, each sink of that node is tried in turn.
    let _ = UNLIMITED.run(move || blame_network(&sink, &peer, &error));
    Ok(false)
}

/// It is the network's fault if both sinks live.
fn blame_network(sink: &Sink, peer: &Sink, error: &Error) {
    static REPORTED: Once = Once::new();
    let answers = |sink: &Sink| sink.control().call(&PING, &Message::default()).is_ok();
    if let Some(contact) = peer.link.contact().filter(|_| answers(sink) && answers(peer)) {
        sink.reach.shun_node(contact);
        REPORTED.call_once(|| {
            report(format_args!(
                "data goes through the source, as one sink cannot reach another at {}: {error}; \
                 let the nodes connect to each other, or set OFFLOAD_INTERFACE",
                contact.address
            ));
        });
    }
}
