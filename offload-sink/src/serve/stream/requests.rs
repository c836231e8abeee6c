//! Reading the source's frames, and passing its calls to their lanes.

use std::collections::HashMap;
use std::io::{self, IoSlice, Read};
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};

use super::buffers::{Buffer, Buffers};
use super::call::{Arguments, Call};
use super::outlet::Outlet;
use super::writer::{Task, Writer};
use crate::function::BufferFence;
use crate::pipeline::{self, Runner, ThreadSpec};
use crate::sync::Lock;
use crate::wire::channel::Endpoint;
use crate::wire::handshake::Hello;
use crate::wire::message::{Failure, Layout, Message, Status};
use crate::wire::stream::{
    Allocator, BufferName, Frame, Header, Inlet, Payload, Reader, malformed, read_body,
    read_end_mark, skip,
};
use crate::{mpsc, process};

/// What the thread of the lane with this id does.
type ServeLane = fn(Arc<Server>, u32, Receiver<Call>, Runner);

pub(super) struct Server {
    pub(super) source: Layout,
    pub(super) inlet: Inlet,
    pub(super) outlet: Arc<Outlet>,
    writer: Writer,
    channel: Arc<Endpoint>,
    allocator: Arc<Allocator>,
    buffers: Buffers,
    lanes: Mutex<HashMap<u32, Queue>>,
    serve_lane: ServeLane,
}

/// Where a lane's calls go.
enum Queue {
    Thread(Sender<Call>),
    /// Its thread could not be started. Each call tries again.
    Unstarted(ThreadSpec, Runner),
}

impl Server {
    pub(super) fn new(
        hello: &Hello,
        inlet: Inlet,
        outlet: Arc<Outlet>,
        writer: Writer,
        serve_lane: ServeLane,
    ) -> Arc<Self> {
        let allocator = Arc::new(Allocator::new(hello.memory_limit));
        let (buffers, lanes) = Default::default();
        let (channel, out) = (Arc::<Endpoint>::default(), outlet.clone());
        crate::channel::install(channel.open(move |bytes: &[u8], credit| {
            out.send_after_output(&mut [IoSlice::new(&Frame::Channel { credit }.with_body(bytes))]);
        }));
        Arc::new(Self {
            source: hello.layout,
            inlet,
            outlet,
            writer,
            channel,
            allocator,
            buffers,
            lanes,
            serve_lane,
        })
    }

    /// Serves until the stream fails.
    pub(super) fn stand_by(self: &Arc<Self>) -> io::Error {
        self.inlet.stand_by(|reader| {
            let header = reader.header()?;
            match header.frame {
                Frame::Open => self.open(ThreadSpec::decode(&read_body(reader, header.len)?)?),
                Frame::Exit => process::exit(),
                _ => self.receive(header, reader)?,
            }
            Ok(())
        })
    }

    fn open(self: &Arc<Self>, spec: ThreadSpec) {
        let lane = spec.lane;
        let queue = match self.start(&spec, Runner::new(lane), None) {
            Ok(calls) => Queue::Thread(calls),
            Err((runner, _)) => Queue::Unstarted(spec, runner),
        };
        self.lanes().insert(lane, queue);
    }

    /// Starts a lane's thread, which first waits until `after` is disconnected.
    fn start(
        self: &Arc<Self>,
        spec: &ThreadSpec,
        runner: Runner,
        after: Option<mpsc::Receiver<()>>,
    ) -> Result<Sender<Call>, (Runner, Failure)> {
        // Each call passes through this one, so it is the channel that takes no lock.
        let (sender, calls) = std::sync::mpsc::channel();
        let (id, server) = (spec.lane, Arc::clone(self));
        let serve = move |runner| {
            let _ = after.map(|after| after.recv());
            (server.serve_lane)(server, id, calls, runner);
        };
        pipeline::spawn(spec, runner, serve).map(|()| sender)
    }

    /// Whether `lane` has no thread, so that a call to it may start one.
    pub(super) fn is_unstarted(&self, lane: u32) -> bool {
        matches!(self.lanes().get(&lane), Some(Queue::Unstarted(..)))
    }

    /// Deals with a frame that any thread may read.
    pub(super) fn receive(
        self: &Arc<Self>,
        Header { frame, len }: Header,
        reader: &mut Reader,
    ) -> io::Result<()> {
        match frame {
            Frame::Beat => {}
            Frame::Channel { credit } => self.channel.deliver(&read_body(reader, len)?, credit)?,
            Frame::Call { lane, function, cancellable, parts, returning, objects } => {
                let read =
                    |reader: &mut _| Payload::read(reader, len, parts, objects, &self.allocator);
                let payload = reader.read_bulk(len, read)?;
                let returning = (parts - returning) as usize..parts as usize;
                let buffer = |name, used: Range<u64>| {
                    let len = used.end - used.start;
                    self.buffer(name, [used]).ok_or_else(|| no_memory("a buffer", len))
                };
                let payload = payload.ok_or_else(|| no_memory("arguments", len));
                let arguments =
                    payload.and_then(|payload| Arguments::new(payload, returning, buffer));
                self.queue(lane, Call { function, cancellable, arguments })?;
            }
            Frame::Write { transfer, buffer, at, last } => {
                let (buffer, _fence) =
                    (self.buffer(buffer, Some(at..at.saturating_add(len))), BufferFence::enter());
                match &buffer {
                    // SAFETY: the source writes no range that a call or another transfer is using.
                    Some(to) => reader.read_exact(unsafe { to.bytes_mut(to.range(at, len)?) })?,
                    None => skip(reader, len)?,
                }
                read_end_mark(reader, len)?;
                if last || buffer.is_none() {
                    self.end_transfer(transfer, buffer.is_none());
                }
            }
            Frame::Read { transfer, buffer } | Frame::Commit { transfer, buffer } => {
                let wanted = read_body(reader, len)?;
                let pairs = wanted.as_chunks().0.as_chunks::<2>().0.iter();
                let pairs = pairs.map(|pair| pair.map(u64::from_le_bytes));
                match self.buffer(buffer, pairs.clone().map(|[at, len]| at..at.saturating_add(len)))
                {
                    Some(_) if matches!(frame, Frame::Commit { .. }) => {
                        self.end_transfer(transfer, false)
                    }
                    Some(buffer) => {
                        let ranges = pairs.map(|[at, len]| buffer.range(at, len));
                        let ranges = ranges.collect::<io::Result<_>>()?;
                        self.writer.hand(Task::Read { transfer, buffer, ranges });
                    }
                    None => self.end_transfer(transfer, true),
                }
            }
            Frame::Close { lane } => drop(self.lanes().remove(&lane)),
            Frame::Forget { id } => self.buffers.forget(id),
            Frame::Unwritable { output, is_full } => {
                // Now, so that the next call finds it so.
                self.outlet.capture.fail_writes(output, is_full);
                self.writer.hand(Task::Close(output));
            }
            Frame::Trim { all: true } => self.allocator.clear(),
            Frame::Trim { all: false } => drop(self.allocator.trim()),
            _ => return Err(malformed(format!("{frame:?} is not a request"))),
        }
        Ok(())
    }

    /// The buffer of this name, if there is memory for the ranges that are to be `used`.
    pub(super) fn buffer(
        &self,
        name: BufferName,
        used: impl IntoIterator<Item = Range<u64>>,
    ) -> Option<Buffer> {
        let buffer = self.buffers.get(name, &self.allocator)?;
        used.into_iter().try_fold(buffer, |buffer, range| buffer.commit(range, &self.allocator))
    }

    fn end_transfer(&self, transfer: u32, refused: bool) {
        self.writer.hand(Task::Send(Frame::Done { transfer, refused }.with_body(&[])));
    }

    fn queue(self: &Arc<Self>, lane: u32, call: Call) -> io::Result<()> {
        let send = |to: &Sender<Call>, call| {
            to.send(call).map_err(|_| malformed("a lane's thread is gone"))
        };
        let mut lanes = self.lanes();
        if let Some(Queue::Thread(calls)) = lanes.get(&lane) {
            return send(calls, call);
        }
        let Some(Queue::Unstarted(spec, runner)) = lanes.remove(&lane) else {
            return Err(malformed("a call names no open lane"));
        };
        // The thread's replies must not overtake the refusals that the writer still has.
        let (confirm, refusals_sent) = mpsc::channel();
        self.writer.hand(Task::Confirm(confirm));
        let queue = match self.start(&spec, runner, Some(refusals_sent)) {
            Ok(calls) => send(&calls, call).map(|()| Queue::Thread(calls))?,
            Err((mut runner, failure)) => {
                let mut reply = Message::default();
                let status = runner.run(call.function, call.cancellable, Err(failure), &mut reply);
                let refusal =
                    Frame::Reply { lane, status, parts: 0, objects: 0, after_output: u64::MAX };
                self.writer.hand(Task::Send(refusal.with_body(&reply.misc)));
                Queue::Unstarted(spec, runner)
            }
        };
        lanes.insert(lane, queue);
        Ok(())
    }

    fn lanes(&self) -> MutexGuard<'_, HashMap<u32, Queue>> {
        self.lanes.locked()
    }
}

fn no_memory(what: &str, len: u64) -> Failure {
    let text = format!(
        "the sink has no memory for {what} of {len} bytes; send less, or raise its memory limit"
    );
    Failure::new(Status::Limit, text)
}
