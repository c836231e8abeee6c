//! Taking one request at a time through a COI pipeline, and bringing its reply back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::wire::coi::abi::*;
use offload_sink::wire::coi::{Answer, Body, Head, Order, Packed, RETURN_AREA};
use offload_sink::wire::message::{PART_ALIGN, Part, Status, try_copy};
use offload_sink::wire::object::{Access, ObjectId, ObjectName};

use super::buffer::Buffer;
use super::memory::Memory;
use super::pipeline::{Function, Pipeline};
use super::process::Process;
use crate::link::{BufferUse, Lost, Received, Reply, Request};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

// Intel's header allows COI's two limits themselves in one place, and forbids them in another.
const LONGEST_INLINE: usize = COI_PIPELINE_MAX_IN_MISC_DATA_LEN as usize - 1 - Head::LONGEST;
/// One more may hold the request.
const MOST_BUFFERS: usize = COI_PIPELINE_MAX_IN_BUFFERS as usize - 2;

/// The client that greeted the sink. Its pipeline runs none of the user's calls, so it answers at once.
pub(super) type Prober = Arc<Mutex<Client>>;

pub(super) struct Client {
    pub(super) process: Arc<Process>,
    function: Function,
    /// Made for the first request, because that waits for the sink.
    pipeline: Option<Pipeline>,
    lane: u32,
    /// The thread that the user asked for, until the sink has been told.
    thread: Option<ThreadSpec>,
    calls: u64,
    /// Carries the requests and replies that are too large for misc data and the return area.
    hold: Option<Buffer>,
    /// Whether it has carried any since the last trim.
    hold_was_used: bool,
}

impl Client {
    pub(super) fn new(process: Arc<Process>, function: Function, thread: ThreadSpec) -> Self {
        let lane = thread.lane;
        let thread = (thread != ThreadSpec { lane, ..ThreadSpec::default() }).then_some(thread);
        Self {
            process,
            function,
            pipeline: None,
            lane,
            thread,
            calls: 0,
            hold: None,
            hold_was_used: false,
        }
    }

    /// Makes a call. A request that COI has no room for gets a reply that says so.
    pub(super) fn call(
        &mut self,
        request: &Request<'_>,
        memory: &Memory,
        prober: &Prober,
    ) -> Result<Reply, Lost> {
        self.calls += 1;
        self.try_call(request, memory, prober).or_else(|error| match self.process.explain(error) {
            error if error.kind() == ErrorKind::ProcessDied => Err(Lost),
            error => Ok(Reply::failure(Status::Limit, error.to_string())),
        })
    }

    /// Gives an order that needs nothing but misc data.
    pub(super) fn order(&mut self, order: Order, misc: &[u8]) -> Result<Reply> {
        self.exchange(Head::of(order), &Packed::of(misc), &[])
    }

    pub(super) fn trim(&mut self) -> bool {
        if !std::mem::take(&mut self.hold_was_used) {
            self.release_hold();
        }
        self.hold.is_some()
    }

    pub(super) fn release_hold(&mut self) {
        self.hold = None;
    }

    pub(super) fn make_pipeline(&mut self, prober: &Prober) -> Result<()> {
        if self.pipeline.is_none() {
            // COI would abort a sink that cannot start the thread. The lock keeps the answer true.
            let mut prober = prober.locked();
            let answer = prober.order(Order::Probe, &[])?;
            if answer.status != Status::Done {
                return Err(Error::new(
                    ErrorKind::Limit,
                    String::from_utf8_lossy(&answer.misc).into_owned(),
                ));
            }
            self.pipeline = Some(Pipeline::new(&self.process)?);
            // The thread may start later. Until it has, the next probe would count on the same room.
            self.order(Order::Ping, &[])?;
        }
        Ok(())
    }

    fn try_call(
        &mut self,
        request: &Request<'_>,
        memory: &Memory,
        prober: &Prober,
    ) -> Result<Reply> {
        self.make_pipeline(prober)?;
        if let Some(thread) = self.thread.as_ref().map(ThreadSpec::encode) {
            match self.order(Order::Open, &thread)? {
                Reply { status: Status::Done, .. } => self.thread = None,
                refusal => return Ok(refusal),
            }
        }
        let (mut indices, mut named) = (BTreeMap::new(), Vec::new());
        let slots = request.objects.iter().map(|object| {
            let ObjectId::Buffer { id, len: len @ 1.. } = object.id else {
                return (object.to_words(), None);
            };
            let add = || {
                named.push(BufferUse { id, len, writes: false });
                named.len() - 1
            };
            let index = *indices.entry(id).or_insert_with(add);
            named[index].writes |= object.access == Access::Write;
            (object.to_words(), Some(index as u32))
        });
        let parts = Vec::from_iter(request.parts.iter().map(Part::bytes));
        let packed = Packed::new(request.misc, &parts, request.returning, slots.collect());
        if named.len() > MOST_BUFFERS {
            let text = format!("it takes {} buffers, and COI allows {MOST_BUFFERS}", named.len());
            return Err(Error::new(ErrorKind::Limit, text));
        }
        let copies = named.iter().map(|&buffer| memory.copy_of(buffer));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        // In the order of their ids, so that no two calls wait for each other.
        let written = indices.values().filter(|&&index| named[index].writes);
        let _writing: Vec<_> = written.map(|&index| copies[index].writing.read()).collect();
        let access =
            |buffer: &BufferUse| if buffer.writes { COI_SINK_WRITE } else { COI_SINK_READ };
        let buffers: Vec<_> =
            copies.iter().map(Arc::as_ref).zip(named.iter().map(access)).collect();
        let (lane, call, &Request { function, cancellable, .. }) =
            (self.lane, self.calls - 1, request);
        let head = Head { lane, call, function, cancellable, ..Head::of(Order::Call) };
        self.exchange(head, &packed, &buffers)
    }

    fn exchange(
        &mut self,
        head: Head,
        request: &Packed<'_>,
        buffers: &[(&Buffer, u32)],
    ) -> Result<Reply> {
        let Body { len, returning, .. } = &request.body;
        let in_buffer = *len > LONGEST_INLINE;
        let mut misc = Head { in_buffer, ..head }.encode();
        let area = if in_buffer {
            let hold = self.hold(*len)?;
            request.pieces().try_for_each(|(at, piece)| hold.write(at as u64, piece))?;
            let access = if returning.is_empty() { COI_SINK_READ } else { COI_SINK_WRITE };
            self.run(misc, buffers, Some(access), RETURN_AREA)?
        } else {
            let start = misc.len();
            misc.resize(start + len, 0);
            request.write(&mut misc[start..]);
            let coming_back = returning.first().map_or(0, |first| len - first.start + PART_ALIGN);
            self.run(misc, buffers, None, RETURN_AREA + coming_back)?
        };
        let (answer, inline) = self.answer(&area)?;

        let mut parts = Vec::<Box<dyn Received>>::new();
        if in_buffer && answer.status == Status::Done {
            for part in returning {
                parts.push(Box::new(self.unload(part.clone())?));
            }
        }
        let len = usize::try_from(answer.len).unwrap_or(usize::MAX);
        let bytes = match inline.get(..len) {
            Some(bytes) => bytes.to_vec(),
            None => self.fetch(len).map_err(|error| error.context("for the result"))?,
        };
        let body = Body::read(&bytes).ok_or_else(|| self.malformed())?;
        let (misc, bytes) = (copy(&bytes[body.misc])?.into(), Arc::new(bytes));
        parts.extend(body.parts.into_iter().map(|part| Box::new(Piece(bytes.clone(), part)) as _));
        let objects = body.objects.into_iter().map(|(words, _)| ObjectName::from_words(words));
        let objects = objects.collect::<Option<_>>().ok_or_else(|| self.malformed())?;
        Ok(Reply { status: answer.status, misc, parts, objects })
    }

    fn fetch(&mut self, len: usize) -> Result<Vec<u8>> {
        self.hold(len)?;
        // The sink writes all that will be read.
        let misc = Head::of(Order::Fetch).encode();
        let area = self.run(misc, &[], Some(COI_SINK_WRITE_ENTIRE), RETURN_AREA)?;
        self.answer(&area)?;
        self.unload(0..len)
    }

    /// Runs the function. With `hold`, that buffer is the last.
    fn run(
        &mut self,
        misc: Vec<u8>,
        buffers: &[(&Buffer, u32)],
        hold: Option<u32>,
        return_len: usize,
    ) -> Result<Vec<u8>> {
        let pipeline = match &mut self.pipeline {
            Some(pipeline) => pipeline,
            none => none.insert(Pipeline::new(&self.process)?),
        };
        let buffers: Vec<_> = buffers.iter().copied().chain(self.hold.as_ref().zip(hold)).collect();
        let return_len =
            return_len.try_into().expect("it is within 4 KiB of the misc data's limit");
        pipeline.run(self.function, &buffers, misc, return_len)
    }

    fn answer<'a>(&self, area: &'a [u8]) -> Result<(Answer, &'a [u8])> {
        // COI reports success for a run function that it could not send to a dead sink.
        if area.iter().all(|&byte| byte == 0) {
            self.process.check("a run function", COI_PROCESS_DIED)?;
        }
        Answer::decode(area).ok_or_else(|| self.malformed())
    }

    fn malformed(&self) -> Error {
        const REASON: &str = "the sink sent a malformed reply";
        self.process.give_up(Some(REASON.to_owned()));
        Error::new(ErrorKind::ProcessDied, REASON)
    }

    /// The hold, with room for `len` bytes. COI moves it whole, so one that is far larger will not do.
    fn hold(&mut self, len: usize) -> Result<&Buffer> {
        let len = len as u64;
        self.hold_was_used = true;
        let fitting =
            self.hold.take().filter(|hold| (len..=len.saturating_mul(2)).contains(&hold.len));
        Ok(self.hold.insert(fitting.map_or_else(|| Buffer::new(&self.process, len), Ok)?))
    }

    fn unload(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let hold = self.hold.as_ref().expect("it carried the reply");
        hold.read_to_vec(range.start as u64..range.end as u64)
    }
}

pub(super) fn copy(bytes: &[u8]) -> Result<Vec<u8>> {
    try_copy(bytes).ok_or_else(|| {
        Error::new(ErrorKind::Limit, format!("the source has no memory for {} bytes", bytes.len()))
    })
}

/// A part of a reply's body.
struct Piece(Arc<Vec<u8>>, Range<usize>);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}
