//! Keeping a record of each call to a traced sink.

use std::collections::VecDeque;
use std::time::Duration;

use offload_sink::pipeline::{clock, read_times};
use offload_sink::wire::message::Status;

use super::sink::Sink;
use crate::Result;
use crate::link::Reply;
use crate::trace::{Record, Track};

/// The records of the calls in flight on one lane.
pub(super) struct Records {
    track: Track,
    /// With their numbers.
    in_flight: VecDeque<(Record, u64)>,
    #[cfg(feature = "tracing")]
    events: std::sync::Arc<super::events::Events>,
    free_since: u64,
}

impl Records {
    pub(super) fn new(_sink: &Sink, track: Track) -> Box<Self> {
        Box::new(Self {
            track,
            #[cfg(feature = "tracing")]
            events: _sink.events.clone(),
            in_flight: VecDeque::new(),
            free_since: 0,
        })
    }

    #[cold]
    pub(super) fn sending(
        &mut self,
        mut record: Record,
        (number, limit): (u64, Option<Duration>),
        send: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        #[cfg(feature = "tracing")]
        self.events.expect((self.track.pipeline, number), record.caller.clone(), limit);
        #[cfg(not(feature = "tracing"))]
        let _ = limit;
        let start = clock();
        send().inspect_err(|_| self.forget(number))?;
        record.sending = start..clock();
        self.in_flight.push_back((record, number));
        Ok(())
    }

    /// Takes the times off the oldest call's reply.
    #[cold]
    pub(super) fn received(&mut self, reply: &mut Reply) {
        let times = read_times(&reply.misc).filter(|_| reply.status == Status::Done);
        let run = times.map(|(len, run)| {
            reply.misc.truncate(len);
            run
        });
        self.finish_oldest(run);
    }

    pub(super) fn lost(&mut self) {
        while !self.in_flight.is_empty() {
            self.finish_oldest(None);
        }
    }

    fn forget(&self, _call: u64) {
        #[cfg(feature = "tracing")]
        self.events.forget((self.track.pipeline, _call));
    }

    fn finish_oldest(&mut self, run: Option<std::ops::Range<u64>>) {
        if let Some((record, number)) = self.in_flight.pop_front() {
            self.forget(number);
            record.finish(self.track, run, &mut self.free_since);
        }
    }
}
