//! The incoming half of the stream: reading frames, and handing them to whoever waits.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use offload_sink::wire::channel::Endpoint;
use offload_sink::wire::message::Status;
use offload_sink::wire::stream::{
    Allocator, Frame, Header, Parts, Payload, Reader, malformed, read_body,
};

use super::Shared;
use super::credit::Credit;
use super::outbox::Outbox;
use super::transfer::Transfers;
use super::waiter::Waiter;
use crate::link::parker::Parker;
use crate::link::{Received, Reply};
use crate::sync::Lock;

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    pub(super) driver: Parker,
    pub(super) channel: Arc<Endpoint>,
    pub(super) transfers: Transfers,
    pub(super) allocator: Arc<Allocator>,
    pub(super) message_limit: Option<u64>,
}

#[derive(Default)]
struct State {
    lanes: HashMap<u32, Mailbox>,
    closed: bool,
}

struct Mailbox {
    replies: Sender<Reply>,
    credit: Credit,
    armed: bool,
    /// For a confined sink: the outbox's mark before each request that is unanswered. If it could answer
    /// what it has not read, requests would pile up there for as long as calls are made.
    marks: Option<VecDeque<u64>>,
}

impl Mailbox {
    /// Runs under the inbox's lock, so that no later request overtakes these.
    fn send_held(&mut self, outbox: &Outbox) {
        while let Some(request) = self.credit.release() {
            self.note_request(outbox);
            outbox.post_copy(request);
        }
    }

    fn spend(&mut self, len: u64, outbox: &Outbox) -> bool {
        self.credit.spend(len).then(|| self.note_request(outbox)).is_some()
    }

    fn note_request(&mut self, outbox: &Outbox) {
        self.marks.iter_mut().for_each(|marks| marks.push_back(outbox.mark()));
    }

    /// Counts a reply. Returns false if the sink cannot have read a request for it.
    fn answer(&mut self, outbox: &Outbox) -> bool {
        let mark = self.marks.as_mut().and_then(VecDeque::pop_front);
        mark.is_none_or(|mark| outbox.has_reached(mark)) && self.credit.answer()
    }
}

impl Inbox {
    pub(super) fn new(message_limit: Option<u64>) -> Self {
        Self {
            allocator: Arc::new(Allocator::new(message_limit)),
            message_limit,
            ..Self::default()
        }
    }

    /// The replies of a new lane. They end when the link does.
    pub(super) fn add_lane(&self, lane: u32) -> Receiver<Reply> {
        let (replies, received) = mpsc::channel();
        let mut state = self.state.locked();
        if !state.closed {
            let (credit, marks) = (Credit::default(), self.message_limit.map(|_| VecDeque::new()));
            state.lanes.insert(lane, Mailbox { replies, credit, armed: false, marks });
        }
        received
    }

    pub(super) fn remove_lane(&self, lane: u32) {
        self.state.locked().lanes.remove(&lane);
    }

    /// Expects a reply to a request of `len` bytes, if that may be sent now.
    pub(super) fn admit(&self, lane: u32, len: u64, outbox: &Outbox) -> bool {
        self.state.locked().lanes.get_mut(&lane).is_none_or(|mailbox| mailbox.spend(len, outbox))
    }

    /// Sends a request as soon as it may go.
    pub(super) fn hold(&self, lane: u32, request: Vec<u8>, outbox: &Outbox) {
        if let Some(mailbox) = self.state.locked().lanes.get_mut(&lane) {
            mailbox.credit.hold(request);
            mailbox.send_held(outbox);
        }
    }

    /// Has a lane's next reply wake the driver. It does so now if fewer are owed than are `in_flight`.
    pub(super) fn arm(&self, lane: u32, in_flight: usize) {
        let mut state = self.state.locked();
        match state.lanes.get_mut(&lane) {
            Some(mailbox) if mailbox.credit.owed() >= in_flight => mailbox.armed = true,
            _ => self.driver.wake(),
        }
    }

    /// Wakes every waiter for good. No thread may be reading the stream any more.
    pub(super) fn close(&self) {
        let mut state = self.state.locked();
        state.closed = true;
        state.lanes.clear();
        drop(state);
        self.channel.close();
        self.transfers.close();
        self.allocator.clear();
    }

    fn deliver(&self, lane: u32, reply: Reply, outbox: &Outbox) -> io::Result<()> {
        let mut state = self.state.locked();
        let mailbox = state.lanes.get_mut(&lane);
        let mailbox = mailbox.and_then(|mailbox| mailbox.answer(outbox).then_some(mailbox));
        let mailbox = mailbox.ok_or_else(|| malformed("a reply answers no call"))?;
        mailbox.send_held(outbox);
        // A lane removes its mailbox before it drops the other end.
        let _ = mailbox.replies.send(reply);
        if std::mem::take(&mut mailbox.armed) {
            self.driver.wake();
        }
        Ok(())
    }

    fn read_reply(
        &self,
        from: &mut Reader,
        len: u64,
        status: Status,
        (parts, objects): (u32, u32),
    ) -> io::Result<Reply> {
        let Some(payload) = Payload::read(from, len, parts, objects, &self.allocator)? else {
            let text = format!("the source has no memory for a result of {len} bytes; return less");
            let limit = self.message_limit.filter(|&limit| len > limit);
            return Ok(limit.map_or_else(|| Reply::failure(Status::Limit, text), Reply::over_limit));
        };
        let all = Arc::new(payload.parts);
        let part = |index| Box::new(ReplyPart { all: all.clone(), index }) as Box<dyn Received>;
        Ok(Reply {
            status,
            misc: payload.misc.into(),
            parts: (0..parts as usize).map(part).collect(),
            objects: payload.objects,
        })
    }
}

struct ReplyPart {
    all: Arc<Parts>,
    index: usize,
}

impl AsRef<[u8]> for ReplyPart {
    fn as_ref(&self) -> &[u8] {
        self.all.get(self.index)
    }
}

impl Shared {
    /// Reads one frame and passes it on. Returns whom it was for.
    pub(super) fn read_frame(&self, reader: &mut Reader) -> io::Result<Option<Waiter>> {
        let Header { frame, len } = reader.header()?;
        Ok(match frame {
            Frame::Beat => None,
            Frame::Output { to, number } => {
                let refusal =
                    self.output.forward(to, number, &read_body(reader, len)?, &self.killed);
                refusal.into_iter().for_each(|frame| self.tell(frame));
                None
            }
            Frame::Reply { lane, status, parts, objects, after_output } => {
                let reply = self.inbox.read_reply(reader, len, status, (parts, objects))?;
                let reply = self.output.check(reply, after_output);
                self.inbox.deliver(lane, reply, &self.outbox)?;
                Some(Waiter::Lane(lane))
            }
            Frame::Channel { credit } => {
                self.inbox.channel.deliver(&read_body(reader, len)?, credit)?;
                None
            }
            Frame::Data { transfer } => {
                self.inbox.transfers.read_piece(transfer, reader, len)?;
                Some(Waiter::Transfer(transfer))
            }
            Frame::Done { transfer, refused } => {
                self.inbox.transfers.finish(transfer, refused)?;
                Some(Waiter::Transfer(transfer))
            }
            _ => return Err(malformed(format!("{frame:?} is not for a source"))),
        })
    }

    /// Waits for what `waiter` is owed. `None` means that the link has ended, and that nothing reads
    /// any more.
    pub(super) fn receive<T>(&self, waiter: Waiter, mail: &Receiver<T>) -> Option<T> {
        mail.try_recv()
            .ok()
            .or_else(|| self.step_in(waiter, mail, || ()))
            .or_else(|| mail.recv().ok())
    }

    /// If nobody else is reading, runs `first`, which must not block, and then reads up to what
    /// `waiter` is owed or the first frame for another.
    pub(super) fn step_in<T>(
        &self,
        waiter: Waiter,
        mail: &Receiver<T>,
        first: impl FnOnce(),
    ) -> Option<T> {
        let mut received = None;
        self.wires.upgrade()?.inlet.step_in(|reader| {
            first();
            loop {
                received = mail.try_recv().ok();
                if received.is_some() || self.read_frame(reader)?.is_some_and(|to| to != waiter) {
                    return Ok(());
                }
            }
        });
        received
    }
}
