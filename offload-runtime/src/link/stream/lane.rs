//! A lane on a stream.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::process::{Role, role};
use offload_sink::wire::stream::{BufferName, Frame, Outgoing};

use super::Shared;
use super::inbox::Waiter;
use crate::link::{Lane, Lost, Reply, Request};
use crate::{Error, ErrorKind, Result};

/// Enough calls to fill a link whose round trip is long.
const WINDOW: usize = 1024;

/// The sink takes in all that is sent, and may have far less memory than the source. With this many
/// bytes in flight, the window closes to the running call and the next.
const BYTES_IN_FLIGHT: u64 = 64 << 20;

pub(super) struct StreamLane {
    link: Arc<Shared>,
    id: u32,
    replies: Receiver<Reply>,
    /// The size of each request whose reply has not been taken, and their sum.
    in_flight: VecDeque<u64>,
    bytes_in_flight: u64,
    /// Whether either side may have kept memory for this lane's parts.
    is_warm: bool,
}

impl StreamLane {
    pub(super) fn open(link: Arc<Shared>, thread: &ThreadSpec) -> Self {
        let replies = link.inbox.add_lane(thread.lane);
        link.outbox.post_small(&mut [IoSlice::new(&Frame::Open.with_body(&thread.encode()))]);
        let in_flight = VecDeque::new();
        Self { link, id: thread.lane, replies, in_flight, bytes_in_flight: 0, is_warm: false }
    }

    fn took(&mut self, reply: Option<Reply>) -> Result<Reply, Lost> {
        let Some(reply) = reply else {
            self.link.death();
            return Err(Lost);
        };
        self.bytes_in_flight -= self.in_flight.pop_front().unwrap_or(0);
        self.is_warm |= !reply.parts.is_empty();
        Ok(reply)
    }
}

impl Lane for StreamLane {
    fn window(&self) -> usize {
        if self.bytes_in_flight < BYTES_IN_FLIGHT { WINDOW } else { self.in_flight.len().max(2) }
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
            buffers: count(request.buffers.len())?,
        };
        let parts = request.parts.iter().chain(request.returning).copied();
        let buffers = request.buffers.iter();
        let buffers = buffers.map(|used| (BufferName { id: used.id, len: used.len }, used.writes));
        let outgoing = Outgoing::new(frame, request.misc, parts, buffers);
        let mut slices = outgoing.slices();
        let len = slices.iter().map(|slice| slice.len() as u64).sum();

        let Shared { inbox, outbox, .. } = &*self.link;
        inbox.expect_reply(self.id);
        if request.blocking {
            outbox.send(&mut slices);
        } else {
            outbox.post(&mut slices).inspect_err(|_| inbox.expect_one_fewer(self.id))?;
        }
        self.in_flight.push_back(len);
        self.bytes_in_flight += len;
        self.is_warm |= !request.parts.is_empty() || !request.returning.is_empty();
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Reply>, Lost> {
        match self.replies.try_recv() {
            Err(TryRecvError::Empty) => Ok(None),
            reply => self.took(reply.ok()).map(Some),
        }
    }

    fn wait(&mut self) -> Result<Reply, Lost> {
        let reply = self.link.receive(Waiter::Lane(self.id), &self.replies);
        self.took(reply)
    }

    fn arm(&mut self) {
        self.link.inbox.arm(self.id, self.in_flight.len());
    }

    fn trim(&mut self) {
        if std::mem::take(&mut self.is_warm) {
            self.link.inbox.allocator.trim();
            self.link.tell(Frame::Trim);
        }
    }
}

impl Drop for StreamLane {
    fn drop(&mut self) {
        // In a forked child, the locks may be held by threads that are not there.
        if role() != Role::Forked {
            self.trim();
            self.link.inbox.remove_lane(self.id);
            self.link.tell(Frame::Close { lane: self.id });
        }
    }
}
