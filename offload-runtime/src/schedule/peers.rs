//! Having one sink take data straight from another.

use std::sync::{Arc, Once};

use offload_sink::wire::message::Message;
use serde::Serialize;

use super::sink::Sink;
use super::workers::UNLIMITED;
use crate::builtin::{self, Builtin};
use crate::error::report;
use crate::sink_side::control::PING;
use crate::{Error, trace};

/// Runs `function` in `sink`, with the contact of `peer` and what is `wanted` from there, which has so many
/// `bytes`. If that fails, the data must go another way.
pub(super) fn pull(
    sink: &Arc<Sink>,
    peer: &Arc<Sink>,
    bytes: usize,
    function: &Builtin,
    wanted: &impl Serialize,
) -> bool {
    let Some(contact) = peer.link.contact() else { return false };
    let message = builtin::message(&(contact, wanted));
    let pull = || sink.pulls().call(function, &message);
    let Err(error) = trace::transfer("pull", sink.pid, bytes, pull) else { return true };
    sink.reach.shun(contact);
    let (sink, peer) = (sink.clone(), peer.clone());
    // Without a thread, each sink of that node is tried in turn.
    let _ = UNLIMITED.run(move || blame_network(&sink, &peer, &error));
    false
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
