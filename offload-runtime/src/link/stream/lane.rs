//! A lane on a stream.

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::process::{Role, role};
use offload_sink::wire::message::Part;
use offload_sink::wire::stream::{Frame, Outgoing};

use super::Shared;
use super::outbox;
use super::waiter::Waiter;
use crate::link::parker::time_until;
use crate::link::{Lane, Lost, Reply, Request, Wait};
use crate::{Error, ErrorKind, Result};

/// Enough calls to fill a link whose round trip is long.
const WINDOW: usize = 1024;

/// After so many trims, the memory of a large message is stale in the sink, however they were delayed.
const TRIMS_TO_COOL: u8 = 3;

pub(super) struct StreamLane {
    link: Arc<Shared>,
    id: u32,
    replies: Receiver<Reply>,
    /// The reply that a blocking `send` has read already.
    arrived: Option<Reply>,
    /// How many requests have a reply that has not been taken.
    in_flight: usize,
    /// For how many more trims either side may keep memory for this lane's parts.
    warmth: u8,
}

impl StreamLane {
    pub(super) fn open(link: Arc<Shared>, thread: &ThreadSpec) -> Self {
        let replies = link.inbox.add_lane(thread.lane);
        link.outbox.post_small(&mut [IoSlice::new(&Frame::Open.with_body(&thread.encode()))]);
        Self { link, id: thread.lane, replies, arrived: None, in_flight: 0, warmth: 0 }
    }

    fn took(&mut self, reply: Option<Reply>) -> Result<Reply, Lost> {
        let Some(reply) = reply else {
            self.link.death();
            return Err(Lost);
        };
        self.in_flight -= 1;
        if !reply.parts.is_empty() {
            self.warmth = TRIMS_TO_COOL;
        }
        Ok(reply)
    }
}

impl Lane for StreamLane {
    fn window(&self) -> usize {
        WINDOW
    }

    fn send(&mut self, request: &Request<'_>) -> Result<()> {
        let count = |len: usize| {
            let too_many = format_args!("a call has {len} arrays; the limit is {}", u32::MAX);
            u32::try_from(len).map_err(|_| Error::new(ErrorKind::Limit, too_many.to_string()))
        };
        let frame = Frame::Call {
            lane: self.id,
            function: request.function,
            cancellable: request.cancellable,
            parts: count(request.parts.len() + request.returning.len())?,
            returning: count(request.returning.len())?,
            objects: count(request.objects.len())?,
        };
        let parts = request.parts.iter().map(Part::bytes).chain(request.returning.iter().copied());
        let outgoing = Outgoing::new(frame, request.misc, parts, request.objects);
        let mut slices = outgoing.slices();
        let len = slices.iter().map(|slice| slice.len() as u64).sum();

        let Shared { inbox, outbox, .. } = &*self.link;
        let is_small = len <= outbox::SMALL as u64;
        if (request.blocking || is_small) && inbox.admit(self.id, len, outbox) {
            let mut unsent = Some(&mut slices);
            if request.blocking && is_small && self.in_flight == 0 {
                // The write may cost this thread its CPU until the reply is here. If it were not the
                // reader by then, the standby would be woken.
                let send = || unsent.take().into_iter().for_each(|frame| outbox.post_small(frame));
                self.arrived = self.link.step_in(Waiter::Lane(self.id), &self.replies, send);
            }
            unsent.into_iter().for_each(|frame| outbox.send(frame));
        } else {
            inbox.hold(self.id, outbox::copy(&slices)?, outbox);
        }
        self.in_flight += 1;
        if !request.parts.is_empty() || !request.returning.is_empty() {
            self.warmth = TRIMS_TO_COOL;
        }
        Ok(())
    }

    fn receive(&mut self, into: &mut Reply, wait: Wait) -> Result<bool, Lost> {
        let reply = match (self.arrived.take(), wait) {
            (Some(reply), _) => Some(reply),
            (None, Wait::Sleep(None)) => self.link.receive(Waiter::Lane(self.id), &self.replies),
            // A thread that read the stream itself could not keep a deadline.
            (None, Wait::Sleep(deadline)) => {
                match self.replies.recv_timeout(time_until(deadline)) {
                    Err(RecvTimeoutError::Timeout) => return Ok(false),
                    reply => reply.ok(),
                }
            }
            (None, _) => match self.replies.try_recv() {
                Err(TryRecvError::Empty) => return Ok(false),
                reply => reply.ok(),
            },
        };
        *into = self.took(reply)?;
        Ok(true)
    }

    fn arm(&mut self) {
        self.link.inbox.arm(self.id, self.in_flight);
    }

    fn trim(&mut self) -> bool {
        if self.warmth > 0 {
            self.warmth -= 1;
            self.link.tell(Frame::Trim { all: false });
        }
        self.link.inbox.allocator.trim() || self.warmth > 0
    }

    fn keep_no_replies(&mut self) {
        self.link.inbox.allocator.clear();
    }
}

impl Drop for StreamLane {
    fn drop(&mut self) {
        // In a forked child, the locks may be held by threads that are not there.
        if role() != Role::Forked {
            if self.warmth > 0 {
                self.link.inbox.allocator.clear();
                self.link.tell(Frame::Trim { all: true });
            }
            self.link.inbox.remove_lane(self.id);
            self.link.tell(Frame::Close { lane: self.id });
        }
    }
}
