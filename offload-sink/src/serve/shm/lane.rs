//! A pipeline thread that serves a ring.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;

use super::Shared;
use crate::function::{AnswerEarly, BufferBytes, Incoming, fail};
use crate::pipeline::Runner;
use crate::process::{self, output};
use crate::wire::message::{Failure, Layout, Message, Part, Status};
use crate::wire::scratch::Scratch;
use crate::wire::shm::Mapping;
use crate::wire::shm::arena::{Arena, Views};
use crate::wire::shm::packet::{self, Packet};
use crate::wire::shm::ring::{self, Content, Header, INLINE, Ring, Slot};
use crate::wire::shm::spin::{self, Spinner};

/// The source reuses a request's memory once it has the reply, so only a request that was copied can
/// be answered early. Up to this size, the copy takes a few microseconds.
const LARGEST_COPIED: usize = 256 << 10;

pub(super) fn serve(ring: &Ring, shared: &Shared, mut runner: Runner) {
    let mut spinner = Spinner::default();
    let mut requests = Views::new(shared.requests.clone());
    let replies = Replies {
        ring,
        shared,
        arena: RefCell::new(Arena::new(shared.replies.clone())),
        next: Cell::new(0),
        packet_size: Cell::new(0),
    };
    let answer_early = |reply: &mut Message<'static>| {
        output::flush_early();
        replies.send(Status::Done, reply);
    };
    let (mut bytes, mut reply) = ([0; INLINE], Message::default());
    for call in 0.. {
        let slot = ring.slot(call);
        wait_for(slot, ring::request_stamp(call), &mut spinner);
        // Only a wild write in this process can have made garbage of a request.
        let Some(header) = slot.header() else { process::abandon() };
        if header.trimmed {
            replies.arena.borrow_mut().clear();
        }
        let answer_early = header.awaited.then_some(&answer_early as AnswerEarly<'_>);
        let status = match header.content {
            Content::Inline(len) => {
                slot.read(&mut bytes);
                let request = Incoming::new(Layout::NATIVE, &bytes[..len.into()]);
                let request = Ok(Incoming { answer_early, ..request });
                runner.run(header.code, header.cancellable, request, &mut reply)
            }
            Content::Packet => {
                let packet = Packet::open(&mut requests, slot);
                spinner.expect_work_on(packet.as_ref().map_or(0, Packet::size));
                with_request(packet, shared, answer_early, &mut |request| {
                    runner.run(header.code, header.cancellable, request, &mut reply)
                })
            }
            Content::Close => break,
        };
        if replies.next.get() == call {
            replies.send(status, &mut reply);
        }
        if header.streaming && ring.slot(call + 1).signal.stamp() != ring::request_stamp(call + 1) {
            spin::fall_behind();
        }
        if let size @ 1.. = replies.packet_size.take() {
            spinner.expect_work_on(size);
            // After the reply, so that the caller does not wait for it.
            reply = Message::default();
        }
    }
    ring.0.free_on_drop();
}

#[inline]
fn wait_for(slot: &Slot, stamp: u32, spinner: &mut Spinner) {
    if spinner.spin(|| slot.signal.stamp() == stamp) {
        return;
    }
    while let seen = slot.signal.stamp()
        && seen != stamp
    {
        slot.signal.sleep(seen, None, || false);
    }
}

#[inline(never)]
fn with_request(
    packet: io::Result<Packet>,
    shared: &Shared,
    answer_early: Option<AnswerEarly<'_>>,
    run: &mut dyn FnMut(Result<Incoming<'_>, Failure>) -> Status,
) -> Status {
    let opened = packet.and_then(|packet| {
        let map = |&[offset, len, _]: &[u64; 3]| shared.buffers.map(offset, len);
        let mappings = packet.buffers.iter().map(map).collect::<io::Result<Vec<Arc<Mapping>>>>()?;
        Ok((packet, mappings))
    });
    let (mut packet, mappings) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            let text = format!("the sink cannot map the arguments: {error}");
            return run(Err(Failure::new(Status::Limit, text)));
        }
    };
    let misc_alone = packet.parts().len() + mappings.len() == 0;
    if answer_early.is_some() && misc_alone && packet.size() <= LARGEST_COPIED {
        let mut misc = Scratch::default();
        packet.misc().append_to(&mut misc);
        return run(Ok(Incoming { answer_early, ..Incoming::new(Layout::NATIVE, &misc) }));
    }
    let buffers = packet.buffers.iter().zip(&mappings).map(|(&[_, len, writes], mapping)| {
        let bytes = mapping.range(0..len as usize);
        // SAFETY: the source sends a call only while it holds the claims on its buffers, so a writer
        // is alone, and readers meet no writer.
        unsafe {
            if writes == 0 { BufferBytes::Read(&*bytes) } else { BufferBytes::Write(&mut *bytes) }
        }
    });
    let buffers = buffers.collect();
    // SAFETY: the source leaves a request's block alone until it has the reply, which is not early.
    run(Ok(Incoming { buffers, ..unsafe { packet.as_request() } }))
}

/// The sending of replies, which the loop shares with a function that answers early.
struct Replies<'a> {
    ring: &'a Ring,
    shared: &'a Shared,
    arena: RefCell<Arena>,
    /// The call to answer next.
    next: Cell<u64>,
    /// The size of the last reply, if that went through the arena.
    packet_size: Cell<usize>,
}

impl Replies<'_> {
    #[inline(always)]
    fn send(&self, status: Status, reply: &mut Message<'static>) {
        match Content::inline(&reply.misc).filter(|_| reply.parts.is_empty()) {
            Some(content) => self.put(status, content, &reply.misc),
            None => self.send_packet(status, reply),
        }
    }

    #[inline(always)]
    fn put(&self, status: Status, content: Content, bytes: &[u8]) {
        let call = self.next.replace(self.next.get() + 1);
        let header = Header::new(status as u32, content);
        if self.ring.slot(call).put(ring::reply_stamp(call), header, bytes) {
            self.shared.bell.ring();
        }
    }

    #[inline(never)]
    fn send_packet(&self, status: Status, reply: &mut Message<'static>) {
        const LAST_WORDS: &[u8] = b"the sink is out of memory";
        let send = |status, reply: &Message<'_>| {
            let mut arena = self.arena.borrow_mut();
            let parts: Vec<&[u8]> = reply.parts.iter().map(Part::bytes).collect();
            let written = packet::write(&mut arena, &reply.misc, &parts, &[], &[])?;
            arena.lend();
            self.packet_size.set(written.size);
            self.put(status, Content::Packet, &written.words);
            io::Result::Ok(())
        };
        let sent = send(status, reply).or_else(|error| {
            let failure = Failure::new(Status::Limit, format!("for the result, {error}"));
            send(fail(reply, &failure), reply)
        });
        if sent.is_err() {
            self.put(Status::Limit, Content::Inline(LAST_WORDS.len() as u8), LAST_WORDS);
        }
    }
}
