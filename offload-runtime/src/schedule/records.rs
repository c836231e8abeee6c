//! Keeping a record of each call to a traced sink.

use std::collections::VecDeque;

use offload_sink::pipeline::{clock, read_times};
use offload_sink::wire::message::Status;

use crate::Result;
use crate::link::Reply;
use crate::trace::{Record, Track};

/// The records of the calls in flight on one lane.
pub(super) struct Records {
    track: Track,
    in_flight: VecDeque<Record>,
    free_since: u64,
}

impl Records {
    pub(super) fn new(track: Track) -> Box<Self> {
        Box::new(Self { track, in_flight: VecDeque::new(), free_since: 0 })
    }

    #[cold]
    pub(super) fn sending(
        &mut self,
        mut record: Record,
        send: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let start = clock();
        send()?;
        record.sending = start..clock();
        self.in_flight.push_back(record);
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

    fn finish_oldest(&mut self, run: Option<std::ops::Range<u64>>) {
        if let Some(record) = self.in_flight.pop_front() {
            record.finish(self.track, run, &mut self.free_since);
        }
    }
}
