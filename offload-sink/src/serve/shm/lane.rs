//! A pipeline thread that serves a ring.

use std::io;
use std::sync::{Mutex, PoisonError};

use super::Shared;
use super::objects::Objects;
use crate::function::{Incoming, fail};
use crate::pipeline::Runner;
use crate::process;
use crate::wire::message::{Failure, Message, Status};
use crate::wire::shm::arena::Arena;
use crate::wire::shm::packet::{self, Packet, Written};
use crate::wire::shm::ring::{self, Content, Header, INLINE, Ring, Slot};
use crate::wire::shm::spin::{self, Spinner};
use crate::wire::shm::views::Views;

/// The reply when there is no room for a longer one. It fits a slot.
const NO_MEMORY: &[u8] = b"the sink is out of memory";

/// Serves from call `first` until the lane is closed.
pub(super) fn serve(
    ring: &Ring,
    first: u64,
    shared: &Shared,
    replies: &Mutex<Arena>,
    mut runner: Runner,
) {
    let mut spinner = Spinner::default();
    let mut requests = Views::new(shared.requests.clone());
    let mut spool = Views::read_only(shared.buffers.file.clone());
    let (mut bytes, mut reply) = ([0; INLINE], Message::default());
    let mut objects = Objects::default();
    for call in first.. {
        let slot = ring.slot(call);
        wait_for(slot, ring::request_stamp(call), &mut spinner);
        // Only a wild write in this process can have made garbage of a request.
        let Some(header) = slot.header() else { process::abandon() };
        let mut status = match header.content {
            Content::Inline(len) if header.objects > 0 => {
                slot.read(&mut bytes);
                let request = (header, &bytes[..len.into()]);
                run_inline(request, &mut objects, shared, &mut runner, &mut reply)
            }
            Content::Inline(len) => {
                slot.read(&mut bytes);
                runner.run_small(
                    header.code,
                    header.cancellable,
                    (&bytes[..len.into()], &mut []),
                    &mut reply,
                )
            }
            Content::Packet => {
                let packet = Packet::request(&mut requests, &mut spool, slot);
                spinner.expect_work_on(packet.as_ref().map_or(0, Packet::size));
                with_request(packet, &mut objects, shared, &mut |request| {
                    runner.run(header.code, header.cancellable, request, &mut reply)
                })
            }
            Content::Close => break,
        };
        let mut put = |status: Status, content, bytes: &[u8]| {
            if slot.put(ring::reply_stamp(call), Header::new(status as u32, content), bytes) {
                shared.doorbell.ring();
                spinner.expect_wake_ups();
            }
        };
        if let Some(content) = Content::inline(&reply.misc).filter(|_| !reply.has_table()) {
            put(status, content, &reply.misc);
        } else if let Ok(written) = write_packet(replies, &mut reply, &mut status) {
            put(status, Content::Packet, &written.words);
            spinner.expect_work_on(written.size);
            // After the reply, so that the caller does not wait for it.
            reply = Message::default();
        } else {
            put(status, Content::Inline(NO_MEMORY.len() as u8), NO_MEMORY);
        }
        objects.clear();
        if header.streaming && ring.slot(call + 1).futex.stamp() != ring::request_stamp(call + 1) {
            spin::fall_behind();
        }
    }
    replies.lock().unwrap_or_else(PoisonError::into_inner).clear();
}

/// Answers a call that does not run. `explain` writes the reason.
pub(super) fn refuse(
    ring: &Ring,
    call: u64,
    shared: &Shared,
    replies: &Mutex<Arena>,
    explain: impl FnOnce(&mut Message<'static>) -> Status,
) {
    let mut reply = Message::default();
    let mut status = explain(&mut reply);
    let written = write_packet(replies, &mut reply, &mut status);
    let (content, bytes) = match &written {
        Ok(written) => (Content::Packet, &written.words[..]),
        Err(_) => (Content::Inline(NO_MEMORY.len() as u8), NO_MEMORY),
    };
    if ring.slot(call).put(ring::reply_stamp(call), Header::new(status as u32, content), bytes) {
        shared.doorbell.ring();
    }
}

#[inline]
fn wait_for(slot: &Slot, stamp: u32, spinner: &mut Spinner) {
    if spinner.spin(|| slot.futex.stamp() == stamp) {
        return;
    }
    while let seen = slot.futex.stamp()
        && seen != stamp
    {
        slot.futex.sleep(seen, None, || false);
    }
}

/// Runs a request that fits its slot with its objects.
#[inline(never)]
fn run_inline(
    (header, bytes): (Header, &[u8]),
    objects: &mut Objects,
    shared: &Shared,
    runner: &mut Runner,
    reply: &mut Message<'static>,
) -> Status {
    let Some((names, misc)) = ring::unpack_inline(header.objects, bytes) else {
        process::abandon()
    };
    let names = names.map(|name| name.unwrap_or_else(|| process::abandon()));
    match objects.fill(names, &shared.buffers) {
        Ok(objects) => runner.run_small(header.code, header.cancellable, (misc, objects), reply),
        Err(failure) => runner.run(header.code, header.cancellable, Err(failure), reply),
    }
}

#[inline(never)]
fn with_request(
    packet: io::Result<Packet>,
    objects: &mut Objects,
    shared: &Shared,
    run: &mut dyn FnMut(Result<Incoming<'_>, Failure>) -> Status,
) -> Status {
    let mut packet = match packet {
        Ok(packet) => packet,
        Err(error) => {
            let text = format!("the sink cannot map the arguments: {error}");
            return run(Err(Failure::new(Status::Limit, text)));
        }
    };
    let objects = objects.fill(std::mem::take(&mut packet.objects), &shared.buffers);
    // SAFETY: the source leaves a request's block alone until it has the reply.
    run(objects.map(|objects| Incoming { objects, ..unsafe { packet.as_request() } }))
}

/// Writes the reply, or else the reason why it does not fit.
#[inline(never)]
fn write_packet(
    replies: &Mutex<Arena>,
    reply: &mut Message<'static>,
    status: &mut Status,
) -> io::Result<Written> {
    let mut replies = replies.lock().unwrap_or_else(PoisonError::into_inner);
    let mut write = |reply: &Message<'_>| {
        packet::write(&mut replies, &reply.misc, &reply.parts, &[], &reply.objects)
    };
    write(reply).or_else(|error| {
        *status = fail(reply, &Failure::new(Status::Limit, format!("for the result, {error}")));
        write(reply)
    })
}
