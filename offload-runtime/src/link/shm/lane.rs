//! The source's end of a ring.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::io;
use std::mem::{self, MaybeUninit};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, fence};
use std::time::{Duration, Instant};

use offload_sink::process::{Role, role};
use offload_sink::wire::memfd::Lease;
use offload_sink::wire::memfd::arena::Arena;
use offload_sink::wire::memfd::views::Views;
use offload_sink::wire::message::{Message, Status, descriptors};
use offload_sink::wire::object::ObjectName;
use offload_sink::wire::scratch::Scratch;
use offload_sink::wire::shm::control::Control;
use offload_sink::wire::shm::packet::{self, Packet, Piece, Written};
use offload_sink::wire::shm::ring::{self, Content, Doorbell, Header, INLINE, Ring, SLOTS};
use offload_sink::wire::shm::spin::Spinner;

use super::LONGEST_SLEEP;
use super::child::Child;
use super::socket::{ControlSocket, Files, with_room};
use crate::link::parker::time_until;
use crate::link::{Lane, Lost, Received, Reply, Request, Wait, received_descriptors};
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
        self.ring.slot(self.call.load(SeqCst)).futex.interrupt();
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
    doorbell: Arc<Doorbell>,
    control: Arc<ControlSocket>,
    /// The ring's range. The socket takes it over when the lane closes.
    lease: Option<Lease>,
}

impl ShmLane {
    pub(super) fn new(
        sleeper: Arc<Sleeper>,
        lease: Lease,
        files: Files,
        control: Arc<ControlSocket>,
        child: Arc<Child>,
        message_limit: Option<u64>,
    ) -> Self {
        Self {
            sleeper,
            sent: 0,
            received: 0,
            spinner: Spinner::for_replies(),
            armed: false,
            packets: VecDeque::new(),
            requests: Arena::new(files.requests),
            replies: Views::limited(files.replies, message_limit),
            child,
            doorbell: control.doorbell.clone(),
            control,
            lease: Some(lease),
        }
    }

    #[inline(never)]
    fn send_packet(&mut self, request: &Request<'_>) -> Result<()> {
        let Request { misc, parts, returning, objects, .. } = request;
        // The spool lies in the file of all buffers, which a confined sink does not have.
        let sees_spool = self.replies.limit().is_none();
        let mut write =
            || packet::write(&mut self.requests, misc, (parts, sees_spool), returning, objects);
        let descriptors = descriptors(parts);
        let tag = [self.sleeper.ring.0.offset(), self.sent];
        let pass_on = || match (!descriptors.is_empty()).then(|| self.control.courier()) {
            Some(Ok(courier)) => courier.send(tag, &descriptors),
            // The courier was got ready for this call, so only the sink's death can have ended it.
            Some(Err(_)) | None => Ok(()),
        };
        let written = write()
            .or_else(|_| {
                self.replies.clear();
                with_room(write)
            })
            .and_then(|written| pass_on().map(|()| written))
            .map_err(|error| Error::new(ErrorKind::Limit, format!("for the arguments, {error}")))?;
        let (cancellable, objects) = (request.cancellable, (!descriptors.is_empty()).into());
        let header = Header::new(request.function, Content::Packet);
        self.put(Header { cancellable, objects, ..header }, &written.words);
        self.spinner.expect_work_on(written.size);
        self.packets.push_back((self.sent - 1, written));
        Ok(())
    }

    /// Sends a request that has no parts, if it fits a slot, or a slot and the annex.
    #[inline(never)]
    fn send_inline(
        &mut self,
        function: u32,
        misc: &[u8],
        objects: &[ObjectName],
        cancellable: bool,
    ) -> bool {
        let mut room = [0; INLINE];
        let (content, bytes) = if let Some(bytes) = ring::pack_inline(objects, misc, &mut room) {
            (Content::Inline(bytes.len() as u8), bytes)
        } else if self.annex_is_free()
            && let Some(note) = self.sleeper.ring.annex().put(misc)
            && let Some(bytes) = ring::pack_inline(objects, &note, &mut room)
        {
            (Content::Annexed(bytes.len() as u8), bytes)
        } else {
            return false;
        };
        let objects = objects.len() as u8;
        self.put(Header { cancellable, objects, ..Header::new(function, content) }, bytes);
        true
    }

    #[inline(always)]
    fn annex_is_free(&self) -> bool {
        self.sent == self.received
    }

    #[inline(always)]
    fn put(&mut self, header: Header, bytes: &[u8]) {
        let streaming = self.sent - self.received >= STREAMING_DEPTH;
        if streaming {
            self.sleeper.ring.slot(self.sent + PREFETCH_DISTANCE).prefetch();
        }
        let header = Header { streaming, has_annex: self.annex_is_free(), ..header };
        if self.sleeper.ring.slot(self.sent).put(ring::request_stamp(self.sent), header, bytes) {
            self.call_for_a_thread();
        }
        self.sent += 1;
        self.spinner.expect_reply_from(header.code);
    }

    /// The sink arms the next slot of a lane that has no thread to watch it.
    #[cold]
    fn call_for_a_thread(&self) {
        // If this is held up, the sink looks within a second anyway.
        let _ = self.control.send(&Control::Attend);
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
            self.take_packets(header, into)?;
        }
        self.received += 1;
        self.armed = false;
        Ok(())
    }

    /// Adds what lies in the annex and the arenas to the oldest reply.
    #[inline(never)]
    fn take_packets(&mut self, header: Header, into: &mut Reply) -> Result<(), Lost> {
        if let Some((_, request)) = self.packets.pop_front_if(|(of, _)| *of == self.received)
            && into.status == Status::Done
        {
            into.parts.extend(request.returning.into_iter().map(|piece| Lent::boxed(piece, None)));
        }
        match header.content {
            Content::Inline(_) => Ok(()),
            Content::Annexed(len) => self.read_annex(len, into),
            Content::Packet if header.objects > 0 => {
                self.read_packet(into).and_then(|()| self.take_descriptors(into))
            }
            Content::Packet => self.read_packet(into),
            Content::Close => self.garbage(),
        }
    }

    fn read_annex(&self, note_len: u8, into: &mut Reply) -> Result<(), Lost> {
        let (ring, mut note, mut misc) = (&self.sleeper.ring, [0; INLINE], Scratch::default());
        ring.slot(self.received).read(&mut note);
        if ring.annex().take(&note[..note_len.into()], &mut misc).is_none() {
            return self.garbage();
        }
        into.misc = misc.into();
        Ok(())
    }

    #[cold]
    fn take_descriptors(&mut self, into: &mut Reply) -> Result<(), Lost> {
        let tag = [self.sleeper.ring.0.offset(), self.received];
        match self.control.courier().and_then(|courier| courier.take(tag)) {
            Ok(descriptors) => into.parts.extend(received_descriptors(descriptors)),
            Err(error) if error.kind() == io::ErrorKind::Other => {
                let text = format!("the source cannot take the result: {error}");
                *into = Reply::failure(Status::Limit, text);
            }
            Err(_) => return self.garbage(),
        }
        Ok(())
    }

    fn read_packet(&mut self, into: &mut Reply) -> Result<(), Lost> {
        let slot = self.sleeper.ring.slot(self.received);
        let mut packet = match Packet::reply(&mut self.replies, slot) {
            Ok(packet) => packet,
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return self.garbage(),
            Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
                *into = Reply::over_limit(self.replies.limit().unwrap_or_default());
                return Ok(());
            }
            Err(error) => {
                *into = Reply::failure(
                    Status::Limit,
                    format!("the source cannot map the result: {error}"),
                );
                return Ok(());
            }
        };
        let (mut misc, len) = (Scratch::default(), packet.misc().size());
        if misc.try_reserve_exact(len).is_err() {
            packet.give_back();
            *into = Reply::failure(
                Status::Limit,
                format!("the source has no memory for a result of {len} bytes; return less"),
            );
            return Ok(());
        }
        packet.misc().append_to(&mut misc);
        (into.misc, into.objects) = (misc.into(), mem::take(&mut packet.objects));
        if packet.parts().len() == 0 {
            packet.give_back();
        } else {
            let loan = Arc::new(Loan(packet));
            into.parts.extend(loan.0.parts().map(|piece| Lent::boxed(piece, Some(loan.clone()))));
        }
        Ok(())
    }

    #[cold]
    fn garbage<T>(&self) -> Result<T, Lost> {
        self.child.kill(Some("the sink was killed, because it overwrote the memory of its link"));
        self.child.life.wait(Duration::MAX);
        Err(Lost)
    }

    /// Returns whether the reply has come by the deadline.
    #[inline(never)]
    fn sleep(&mut self, deadline: Option<Instant>) -> Result<bool, Lost> {
        while !self.has_reply()? {
            let limit = time_until(deadline).min(LONGEST_SLEEP);
            if limit.is_zero() {
                return Ok(false);
            }
            self.sleeper.call.store(self.received, SeqCst);
            fence(SeqCst);
            let dead = || self.child.life.death().is_some();
            let futex = &self.sleeper.ring.slot(self.received).futex;
            futex.sleep(ring::request_stamp(self.received), Some(limit), dead);
        }
        Ok(true)
    }

    fn has_reply(&self) -> Result<bool, Lost> {
        // In this order, so that a reply that came before the death is seen.
        let dead = self.child.life.death().is_some();
        match self.sleeper.ring.slot(self.received).futex.stamp() {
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
        let &Request { function, misc, objects, cancellable, .. } = request;
        let no_parts = request.parts.is_empty() && request.returning.is_empty();
        if no_parts && self.send_inline(function, misc, objects, cancellable) {
            return Ok(());
        }
        self.send_packet(request)
    }

    fn send_small(&mut self, function: u32, message: &Message<'_>, cancellable: bool) -> bool {
        let Message { misc, objects, .. } = message;
        let (Some(content), []) = (Content::inline(misc), &objects[..]) else {
            return self.send_inline(function, misc, objects, cancellable);
        };
        self.put(Header { cancellable, ..Header::new(function, content) }, misc);
        true
    }

    fn receive(&mut self, into: &mut Reply, wait: Wait) -> Result<bool, Lost> {
        let futex = &self.sleeper.ring.slot(self.received).futex;
        if self.armed && wait != Wait::No {
            self.armed = false;
            futex.disarm(ring::request_stamp(self.received));
        }
        let stamp = ring::reply_stamp(self.received);
        let has_come = match wait {
            Wait::Spin => self.spinner.spin(|| futex.stamp() == stamp),
            Wait::Moment => self.spinner.spin_for_a_moment(|| futex.stamp() == stamp),
            Wait::No => self.has_reply()?,
            Wait::Sleep(deadline) => self.sleep(deadline)?,
        };
        if has_come {
            self.take(into)?;
        }
        Ok(has_come)
    }

    fn arm(&mut self) {
        self.armed = true;
        if !self.sleeper.ring.slot(self.received).futex.arm(ring::request_stamp(self.received)) {
            self.doorbell.ring();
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
            self.control.forget(&Control::ForgetRing(ring.0.offset()), self.lease.take());
        }
    }
}

/// A packet in the sink's memory, which is given back when the last of its parts has been read.
struct Loan(Packet);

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
    copy: OnceCell<Vec<u8>>,
    _loan: Option<Arc<Loan>>,
}

impl Lent {
    fn boxed(piece: Piece, loan: Option<Arc<Loan>>) -> Box<dyn Received> {
        Box::new(Self { piece, copy: OnceCell::new(), _loan: loan })
    }
}

// SAFETY: a piece's `copy_to` initializes all of its argument.
unsafe impl Received for Lent {
    fn len(&self) -> usize {
        self.piece.size()
    }

    fn copy_to(&self, at: usize, into: &mut [MaybeUninit<u8>]) {
        self.piece.copy_to(at, into);
    }

    fn private(&self) -> Option<&[u8]> {
        if self.copy.get().is_none() {
            let mut copy = Vec::new();
            copy.try_reserve_exact(self.len()).ok()?;
            self.piece.append_to(&mut copy);
            self.copy.get_or_init(|| copy);
        }
        self.copy.get().map(Vec::as_slice)
    }
}
