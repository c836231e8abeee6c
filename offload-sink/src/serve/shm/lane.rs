//! A pipeline thread that serves a ring.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use super::Shared;
use super::objects::Objects;
use crate::function::{Incoming, fail};
use crate::pipeline::Runner;
use crate::process;
use crate::sync::Lock;
use crate::wire::memfd::arena::Arena;
use crate::wire::memfd::views::Views;
use crate::wire::message::{Failure, Message, Part, Status, descriptors};
use crate::wire::shm::annex::Annex;
use crate::wire::shm::courier::Tag;
use crate::wire::shm::packet::{self, Packet, Written};
use crate::wire::shm::ring::{self, Content, Header, INLINE, Ring, Slot};
use crate::wire::shm::spin::{self, Spinner};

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
    let (mut objects, mut annexed) = (Objects::default(), Vec::new());
    for call in first.. {
        let slot = ring.slot(call);
        wait_for(slot, ring::request_stamp(call), &mut spinner);
        // The source holds back its first look, so the reply will find the cache line still here.
        slot.prefetch();
        // Only a wild write in this process can have made garbage of a request.
        let Some(header) = slot.header() else { process::abandon() };
        let mut status = match header.content {
            Content::Inline(len) if header.objects > 0 => {
                slot.read(&mut bytes);
                let request = (header, &bytes[..len.into()]);
                run_inline(request, None, &mut objects, shared, &mut runner, &mut reply)
            }
            Content::Annexed(len) => {
                slot.read(&mut bytes);
                let (request, annex) =
                    ((header, &bytes[..len.into()]), (ring.annex(), &mut annexed));
                run_inline(request, Some(annex), &mut objects, shared, &mut runner, &mut reply)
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
                let tag = (header.objects > 0).then(|| [ring.0.offset(), call]);
                with_request((packet, tag), &mut objects, shared, &mut |request| {
                    runner.run(header.code, header.cancellable, request, &mut reply)
                })
            }
            Content::Close => break,
        };
        let mut put = |header, bytes: &[u8]| {
            if slot.put(ring::reply_stamp(call), header, bytes) {
                shared.doorbell.ring();
                spinner.expect_wake_ups();
            }
        };
        if let Some(content) = Content::inline(&reply.misc).filter(|_| !reply.has_table()) {
            put(Header::new(status as u32, content), &reply.misc);
        } else if header.has_annex
            && !reply.has_table()
            && let Some(note) = ring.annex().put(&reply.misc)
        {
            put(Header::new(status as u32, Content::Annexed(note.len() as u8)), &note);
        } else if let Ok(written) = write_packet(replies, &mut reply, &mut status, |descriptors| {
            shared.offer.courier()?.send([ring.0.offset(), call], descriptors)
        }) {
            // The caller may wait for the end of a file that only this still has open.
            let is_descriptor = |part: &mut Part<'_>| matches!(part, Part::Descriptor(_));
            let objects = (reply.parts.extract_if(.., is_descriptor).count() > 0).into();
            put(Header { objects, ..Header::new(status as u32, Content::Packet) }, &written.words);
            spinner.expect_work_on(written.size);
            // After the reply, so that the caller does not wait for it.
            reply = Message::default();
        } else {
            put(Header::new(status as u32, Content::Inline(NO_MEMORY.len() as u8)), NO_MEMORY);
        }
        objects.clear();
        if header.streaming && ring.slot(call + 1).futex.stamp() != ring::request_stamp(call + 1) {
            spin::fall_behind();
        }
    }
    replies.locked().clear();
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
    let written = write_packet(replies, &mut reply, &mut status, |_| Ok(()));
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

/// Runs a request whose slot has its objects. Its misc data follows them, or is copied from the `annex`.
#[inline(never)]
fn run_inline(
    (header, bytes): (Header, &[u8]),
    annex: Option<(&Annex, &mut Vec<u8>)>,
    objects: &mut Objects,
    shared: &Shared,
    runner: &mut Runner,
    reply: &mut Message<'static>,
) -> Status {
    let Some((names, mut misc)) = ring::unpack_inline(header.objects, bytes) else {
        process::abandon()
    };
    if let Some((annex, copy)) = annex {
        annex.take(misc, copy).unwrap_or_else(|| process::abandon());
        misc = copy;
    }
    let names = names.map(|name| name.unwrap_or_else(|| process::abandon()));
    match objects.fill(names, &shared.buffers) {
        Ok(objects) => runner.run_small(header.code, header.cancellable, (misc, objects), reply),
        Err(failure) => runner.run(header.code, header.cancellable, Err(failure), reply),
    }
}

#[inline(never)]
fn with_request(
    (packet, tag): (io::Result<Packet>, Option<Tag>),
    objects: &mut Objects,
    shared: &Shared,
    run: &mut dyn FnMut(Result<Incoming<'_>, Failure>) -> Status,
) -> Status {
    let mut descriptors = match tag.map(|tag| shared.offer.courier()?.take(tag)).transpose() {
        Ok(descriptors) => Vec::from_iter(descriptors.into_iter().flatten().map(Some)),
        Err(error) => {
            let text = format!("the sink cannot take its descriptors: {error}");
            return run(Err(Failure::new(Status::Limit, text)));
        }
    };
    let descriptors = &mut descriptors[..];
    let mut packet = match packet {
        Ok(packet) => packet,
        Err(error) => {
            let text = format!("the sink cannot map the arguments: {error}");
            return run(Err(Failure::new(Status::Limit, text)));
        }
    };
    let objects = objects.fill(std::mem::take(&mut packet.objects), &shared.buffers);
    // SAFETY: the source leaves a request's block alone until it has the reply.
    run(objects.map(|objects| Incoming { objects, descriptors, ..unsafe { packet.as_request() } }))
}

/// Writes the reply, or else the reason why it does not fit.
#[inline(never)]
fn write_packet(
    replies: &Mutex<Arena>,
    reply: &mut Message<'static>,
    status: &mut Status,
    pass_on: impl FnOnce(&[BorrowedFd<'_>]) -> io::Result<()>,
) -> io::Result<Written> {
    let mut replies = replies.locked();
    let mut write = |reply: &Message<'_>| {
        packet::write(&mut replies, &reply.misc, (&reply.parts, true), &[], &reply.objects)
    };
    let descriptors = descriptors(&reply.parts);
    let passed = if descriptors.is_empty() { Ok(()) } else { pass_on(&descriptors) };
    passed.and_then(|()| write(reply)).or_else(|error| {
        *status = fail(reply, &Failure::new(Status::Limit, format!("for the result, {error}")));
        write(reply)
    })
}
