//! The source's end of a ring.

use std::collections::VecDeque;
use std::io;
use std::mem::{self, MaybeUninit};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use offload_sink::process::{Role, role};
use offload_sink::wire::message::Status;
use offload_sink::wire::scratch::Scratch;
use offload_sink::wire::shm::arena::Arena;
use offload_sink::wire::shm::control::Control;
use offload_sink::wire::shm::packet::{self, Packet, Piece, Written};
use offload_sink::wire::shm::ring::{self, Bell, Content, Header, Ring, SLOTS};
use offload_sink::wire::shm::spin::Spinner;
use offload_sink::wire::shm::views::Views;
use offload_sink::wire::shm::{Block, Lease};

use super::LONGEST_SLEEP;
use super::channel::{Channel, Files, with_room};
use super::child::Child;
use crate::link::{BufferUse, Lane, Lost, Received, Reply, Request};
use crate::{Error, ErrorKind, Result};

/// With so many calls in flight, throughput matters more than the latency of one.
const STREAMING_DEPTH: u64 = 32;

/// How many slots ahead a stream of calls fetches.
const PREFETCH_DISTANCE: u64 = 3;

/// What the monitor needs to wake a lane's waiter.
pub(super) struct Sleeper {
    ring: Ring,
    /// The call on whose slot the waiter last slept.
    call: AtomicU64,
}

impl Sleeper {
    pub(super) fn new(ring: Ring) -> Self {
        Self { ring, call: AtomicU64::new(0) }
    }

    /// Called after the death is recorded. Either this sees the waiter's slot, or it sees the death.
    pub(super) fn interrupt(&self) {
        fence(SeqCst);
        self.ring.slot(self.call.load(SeqCst)).signal.interrupt();
    }
}

pub(super) struct ShmLane {
    sleeper: Arc<Sleeper>,
    sent: u64,
    received: u64,
    spinner: Spinner,
    armed: bool,
    /// The requests in flight that are in the arena, by call.
    packets: VecDeque<(u64, Written)>,
    requests: Arena,
    replies: Views,
    child: Arc<Child>,
    bell: Arc<Bell>,
    channel: Arc<Channel>,
    /// The ring's range. The channel takes it over when the lane closes.
    lease: Option<Lease>,
}

impl ShmLane {
    pub(super) fn new(
        sleeper: Arc<Sleeper>,
        lease: Lease,
        files: Files,
        channel: Arc<Channel>,
        child: Arc<Child>,
    ) -> Self {
        Self {
            sleeper,
            sent: 0,
            received: 0,
            spinner: Spinner::for_replies(),
            armed: false,
            packets: VecDeque::new(),
            requests: Arena::new(files.requests),
            replies: Views::new(files.replies),
            child,
            bell: channel.bell.clone(),
            channel,
            lease: Some(lease),
        }
    }

    #[inline(never)]
    fn send_packet(&mut self, request: &Request<'_>) -> Result<()> {
        let words = |buffer: &BufferUse| [buffer.id, buffer.len, buffer.writes.into()];
        let buffers: Vec<_> = request.buffers.iter().map(words).collect();
        let Request { misc, parts, returning, .. } = request;
        let mut write = || packet::write(&mut self.requests, misc, parts, returning, &buffers);
        let written = write()
            .or_else(|_| {
                self.replies.clear();
                with_room(write)
            })
            .map_err(|error| Error::new(ErrorKind::Limit, format!("for the arguments, {error}")))?;
        self.put(request.function, request.cancellable, Content::Packet, &written.words);
        self.spinner.expect_work_on(written.size);
        self.packets.push_back((self.sent - 1, written));
        Ok(())
    }

    #[inline(always)]
    fn put(&mut self, code: u32, cancellable: bool, content: Content, bytes: &[u8]) {
        let streaming = self.sent - self.received >= STREAMING_DEPTH;
        if streaming {
            self.sleeper.ring.slot(self.sent + PREFETCH_DISTANCE).prefetch();
        }
        let header = Header { cancellable, streaming, ..Header::new(code, content) };
        if self.sleeper.ring.slot(self.sent).put(ring::request_stamp(self.sent), header, bytes) {
            self.call_for_a_thread();
        }
        self.sent += 1;
    }

    /// The sink arms the next slot of a lane that has no thread to watch it.
    #[cold]
    fn call_for_a_thread(&self) {
        // If this is held up, the sink looks within a second anyway.
        let _ = self.channel.send(&Control::Attend);
    }

    /// Takes the oldest reply, whose stamp has been seen.
    #[inline(always)]
    fn take(&mut self, into: &mut Reply) -> Result<(), Lost> {
        let slot = self.sleeper.ring.slot(self.received);
        let Some(header) = slot.header() else { return self.garbage() };
        let status = u8::try_from(header.code).ok().and_then(Status::from_code);
        let Some(status) = status else { return self.garbage() };
        into.status = status;
        if let Content::Inline(len) = header.content {
            slot.read(into.misc.grow_inline(len));
        }
        if !(self.packets.is_empty() && matches!(header.content, Content::Inline(_))) {
            self.take_packets(header.content, into)?;
        }
        self.received += 1;
        self.armed = false;
        Ok(())
    }

    /// Adds what lies in the arenas to the oldest reply.
    #[inline(never)]
    fn take_packets(&mut self, content: Content, into: &mut Reply) -> Result<(), Lost> {
        if let Some((_, request)) = self.packets.pop_front_if(|(of, _)| *of == self.received)
            && into.status == Status::Done
        {
            into.parts.extend(request.returning.into_iter().map(|piece| Lent::boxed(piece, None)));
        }
        match content {
            Content::Inline(_) => Ok(()),
            Content::Packet => self.read_packet(into),
            Content::Close => self.garbage(),
        }
    }

    fn read_packet(&mut self, into: &mut Reply) -> Result<(), Lost> {
        let slot = self.sleeper.ring.slot(self.received);
        let packet = match Packet::reply(&mut self.replies, slot) {
            Ok(packet) => packet,
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return self.garbage(),
            Err(error) => {
                *into = no_room(format!("the source cannot map the result: {error}"));
                return Ok(());
            }
        };
        let (mut misc, len) = (Scratch::default(), packet.misc().size());
        if misc.try_reserve_exact(len).is_err() {
            packet.block.give_back();
            *into = no_room(format!(
                "the source has no memory for a result of {len} bytes; return less"
            ));
            return Ok(());
        }
        packet.misc().append_to(&mut misc);
        if packet.parts().len() == 0 {
            packet.block.give_back();
        } else {
            let loan = Arc::new(Loan(packet.block.clone()));
            into.parts.extend(packet.parts().map(|piece| Lent::boxed(piece, Some(loan.clone()))));
        }
        into.misc = misc.into();
        Ok(())
    }

    #[cold]
    fn garbage<T>(&self) -> Result<T, Lost> {
        self.child.kill(Some("the sink was killed, because it overwrote the memory of its link"));
        self.child.life.wait(Duration::MAX);
        Err(Lost)
    }

    #[cold]
    fn sleep_for_reply(&mut self, into: &mut Reply) -> Result<(), Lost> {
        while !self.has_reply()? {
            self.sleeper.call.store(self.received, SeqCst);
            fence(SeqCst);
            let dead = || self.child.life.death().is_some();
            let signal = &self.sleeper.ring.slot(self.received).signal;
            signal.sleep(ring::request_stamp(self.received), Some(LONGEST_SLEEP), dead);
        }
        self.take(into)
    }

    fn has_reply(&self) -> Result<bool, Lost> {
        // In this order, so that a reply that came before the death is seen.
        let dead = self.child.life.death().is_some();
        match self.sleeper.ring.slot(self.received).signal.stamp() {
            stamp if stamp == ring::reply_stamp(self.received) => Ok(true),
            _ if dead => Err(Lost),
            stamp if stamp == ring::request_stamp(self.received) => Ok(false),
            _ => self.garbage(),
        }
    }
}

impl Lane for ShmLane {
    fn window(&self) -> usize {
        SLOTS
    }

    fn send(&mut self, request: &Request<'_>) -> Result<()> {
        let misc_alone =
            request.parts.is_empty() && request.returning.is_empty() && request.buffers.is_empty();
        match Content::inline(request.misc).filter(|_| misc_alone) {
            Some(content) => self.put(request.function, request.cancellable, content, request.misc),
            None => self.send_packet(request)?,
        }
        Ok(())
    }

    fn send_small(&mut self, function: u32, misc: &[u8], cancellable: bool) -> bool {
        let Some(content) = Content::inline(misc) else { return false };
        self.put(function, cancellable, content, misc);
        true
    }

    fn poll(&mut self) -> Result<Option<Reply>, Lost> {
        if !self.has_reply()? {
            return Ok(None);
        }
        let mut reply = Reply::default();
        self.take(&mut reply).map(|()| Some(reply))
    }

    fn wait(&mut self, into: &mut Reply) -> Result<(), Lost> {
        let signal = &self.sleeper.ring.slot(self.received).signal;
        if mem::take(&mut self.armed) {
            signal.disarm(ring::request_stamp(self.received));
        }
        let stamp = ring::reply_stamp(self.received);
        if self.spinner.spin(|| signal.stamp() == stamp) {
            self.take(into)
        } else {
            self.sleep_for_reply(into)
        }
    }

    fn arm(&mut self) {
        self.armed = true;
        if !self.sleeper.ring.slot(self.received).signal.arm(ring::request_stamp(self.received)) {
            self.bell.ring();
        }
    }

    /// The sink trims its own arena.
    fn trim(&mut self) -> bool {
        self.requests.trim() | self.replies.trim()
    }
}

impl Drop for ShmLane {
    fn drop(&mut self) {
        if role() == Role::Forked {
            return;
        }
        self.packets.clear();
        self.requests.clear();
        if self.child.life.death().is_none() {
            let (ring, close) = (&self.sleeper.ring, Header::new(0, Content::Close));
            ring.slot(self.sent).put(ring::request_stamp(self.sent), close, &[]);
            self.channel.forget(&Control::ForgetRing(ring.0.offset()), self.lease.take());
        }
    }
}

/// What stands for a reply that this process has no room for.
#[cold]
fn no_room(text: String) -> Reply {
    Reply { status: Status::Limit, misc: text.into_bytes().into(), parts: Vec::new() }
}

/// A block of the sink's arena, which is given back when the last of its parts has been read.
struct Loan(Block);

impl Drop for Loan {
    fn drop(&mut self) {
        if role() != Role::Forked {
            self.0.give_back();
        }
    }
}

/// A part of a reply, still in shared memory.
struct Lent {
    piece: Piece,
    _loan: Option<Arc<Loan>>,
}

impl Lent {
    fn boxed(piece: Piece, loan: Option<Arc<Loan>>) -> Box<dyn Received> {
        Box::new(Self { piece, _loan: loan })
    }
}

// SAFETY: a piece's `copy_to_uninit` initializes all of its argument.
unsafe impl Received for Lent {
    fn len(&self) -> usize {
        self.piece.size()
    }

    fn copy_to(&self, into: &mut [u8]) {
        self.piece.copy_to(into);
    }

    fn copy_to_uninit(&self, into: &mut [MaybeUninit<u8>]) {
        self.piece.copy_to_uninit(into);
    }
}
