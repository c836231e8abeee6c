//! The `tracing` subscriber of a sink that has none of its own, which sends events to the source.

use std::collections::HashSet;
use std::sync::Mutex;

use offload_sink::channel::{self, Body, Request};
use offload_sink::function::Incoming;
use offload_sink::pipeline::{self, ThisLane};
use offload_sink::process::{Role, role};
use offload_sink::wire::message::Message;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{self, Interest};
use tracing::{Event, Metadata, Subscriber};
use tracing_core::callsite::Identifier;

use crate::builtin::{Served, builtin, put, take};
use crate::sync::Lock;
use crate::trace::{callsites, event};

builtin!(pub(crate) FORWARD, "forwarding events", serve_forward);

/// Replies whether it will.
fn serve_forward(mut request: Incoming<'_>, reply: &mut Message<'static>) -> Served {
    let forwarder = Forwarder { level: take(&mut request.misc)?, unwanted: Mutex::default() };
    put(reply, &subscriber::set_global_default(forwarder).is_ok());
    Ok(())
}

struct Forwarder {
    /// The number of the most verbose level that the source takes.
    level: u8,
    /// The callsites whose first event the source has declined.
    unwanted: Mutex<HashSet<Identifier>>,
}

impl Subscriber for Forwarder {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        let may_be_wanted =
            !metadata.is_span() && callsites::number_of(*metadata.level()) <= self.level;
        if may_be_wanted { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        role() == Role::Sink
            && !metadata.is_span()
            && callsites::number_of(*metadata.level()) <= self.level
            && !self.unwanted.locked().contains(&metadata.callsite())
    }

    /// It waits for the source, so that an event is not lost to a crash, or overtaken by its call's reply.
    fn event(&self, event: &Event<'_>) {
        let origin = ThisLane::with(|lane| (lane.number, pipeline::current_call()));
        let asked = channel::ask(Request::Event, &Body::of(&event::encode(event, origin)));
        let answer = asked.and_then(|id| channel::receive(&[id], &mut []));
        if answer.is_ok_and(|answer| matches!(take(&mut &answer.misc[..]), Ok(false))) {
            self.unwanted.locked().insert(event.metadata().callsite());
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
