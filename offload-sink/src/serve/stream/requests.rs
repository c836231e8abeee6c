//! Reading the source's frames, and running its calls.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::buffers::{Buffer, Buffers};
use super::courier::{Courier, Errand};
use super::outlet::Outlet;
use crate::function::{BufferBytes, Incoming};
use crate::pipeline::{self, Runner, ThreadSpec};
use crate::process;
use crate::wire::handshake::Hello;
use crate::wire::message::{Failure, Layout, Message, Status};
use crate::wire::stream::{
    Allocator, BufferName, Frame, Header, Inlet, Outgoing, Payload, Reader, malformed, read_body,
    read_end_mark, skip,
};

/// More misc data than this is freed once it has been sent.
const LARGEST_KEPT_REPLY: usize = 1 << 20;

pub(super) struct Server {
    source: Layout,
    inlet: Inlet,
    outlet: Arc<Outlet>,
    courier: Courier,
    allocator: Arc<Allocator>,
    buffers: Buffers,
    /// A lane whose thread could not be started has the reason.
    lanes: Mutex<HashMap<u32, Result<Sender<Call>, String>>>,
}

struct Call {
    function: u32,
    cancellable: bool,
    arguments: Result<Arguments, Failure>,
}

struct Arguments {
    payload: Payload,
    /// The indices of the parts that go back.
    returning: std::ops::Range<usize>,
    buffers: Vec<(Buffer, bool)>,
}

impl Server {
    pub(super) fn new(
        hello: &Hello,
        inlet: Inlet,
        outlet: Arc<Outlet>,
        courier: Courier,
    ) -> Arc<Self> {
        let allocator = Arc::new(Allocator::new(hello.memory_limit));
        let (buffers, lanes) = Default::default();
        Arc::new(Self { source: hello.layout, inlet, outlet, courier, allocator, buffers, lanes })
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
        let (lane, server) = (spec.lane, Arc::clone(self));
        let (sender, calls) = mpsc::channel();
        let started = pipeline::spawn(spec, move |runner| server.run_lane(lane, runner, &calls));
        let queue = started.map(|()| sender).map_err(|error| {
            format!(
                "the sink cannot start a thread: {error}; use fewer pipelines, or raise its limits"
            )
        });
        self.lanes().insert(lane, queue);
    }

    /// Deals with a frame that any thread may read.
    fn receive(&self, Header { frame, len }: Header, reader: &mut Reader) -> io::Result<()> {
        match frame {
            Frame::Beat => {}
            Frame::Call { lane, function, cancellable, parts, returning, buffers } => {
                let payload = Payload::read(reader, len, parts, buffers, &self.allocator)?;
                let payload = payload.ok_or_else(|| no_memory("arguments", len));
                let arguments = payload.and_then(|payload| {
                    let returning = (parts - returning) as usize..parts as usize;
                    let buffers = payload.buffers.iter().map(|&(name, writes)| {
                        Ok((
                            self.buffer(name).ok_or_else(|| no_memory("a buffer", name.len))?,
                            writes,
                        ))
                    });
                    Ok(Arguments {
                        buffers: buffers.collect::<Result<_, _>>()?,
                        payload,
                        returning,
                    })
                });
                self.queue(lane, Call { function, cancellable, arguments })?;
            }
            Frame::Write { ticket, buffer, at, last } => {
                let buffer = self.buffer(buffer);
                match &buffer {
                    // SAFETY: the source writes no range that a call or another transfer is using.
                    Some(to) => reader.read_exact(unsafe { to.bytes_mut(to.range(at, len)?) })?,
                    None => skip(reader, len)?,
                }
                read_end_mark(reader, len)?;
                if last || buffer.is_none() {
                    self.end_transfer(ticket, buffer.is_none());
                }
            }
            Frame::Read { ticket, buffer, at } => {
                let mut wanted = [0; 8];
                reader.read_exact(&mut wanted)?;
                read_end_mark(reader, len)?;
                match self.buffer(buffer) {
                    Some(buffer) => {
                        let range = buffer.range(at, u64::from_le_bytes(wanted))?;
                        self.courier.hand(Errand::Read { ticket, buffer, range });
                    }
                    None => self.end_transfer(ticket, true),
                }
            }
            Frame::Close { lane } => drop(self.lanes().remove(&lane)),
            Frame::Forget { id } => self.buffers.forget(id),
            Frame::Trim => self.allocator.trim(),
            _ => return Err(malformed(format!("{frame:?} is not a request"))),
        }
        Ok(())
    }

    fn buffer(&self, name: BufferName) -> Option<Buffer> {
        self.buffers.get(name, &self.allocator)
    }

    fn end_transfer(&self, ticket: u32, refused: bool) {
        self.courier.hand(Errand::Send(Frame::Done { ticket, refused }.with_body(&[])));
    }

    fn queue(&self, lane: u32, call: Call) -> io::Result<()> {
        match self.lanes().get(&lane) {
            Some(Ok(queue)) => queue.send(call).map_err(|_| malformed("a lane's thread is gone")),
            Some(Err(reason)) => {
                let refusal = Frame::Reply { lane, status: Status::Limit, parts: 0 };
                self.courier.hand(Errand::Send(refusal.with_body(reason.as_bytes())));
                Ok(())
            }
            None => Err(malformed("a call names no open lane")),
        }
    }

    fn run_lane(&self, lane: u32, mut runner: Runner, calls: &Receiver<Call>) {
        let mut reply = Message::default();
        while let Some(Call { function, cancellable, mut arguments }) = self.next_call(lane, calls)
        {
            let request = match &mut arguments {
                Ok(arguments) => Ok(arguments.lend(self.source)),
                Err(failure) => Err(failure.clone()),
            };
            let status = runner.run(function, cancellable, request, &mut reply);
            let arguments = arguments.as_ref().ok().filter(|_| status == Status::Done);
            let returning = arguments.into_iter().flat_map(|arguments| {
                arguments.returning.clone().map(|index| arguments.payload.parts.get(index))
            });
            let parts = returning.chain(reply.parts.iter().map(|part| part.bytes()));
            let frame = Frame::Reply { lane, status, parts: parts.clone().count() as u32 };
            let outgoing = Outgoing::new(frame, &reply.misc, parts, [].into_iter());
            self.outlet.send_after_output(&mut outgoing.slices());
            reply.parts.clear();
            reply.misc.clear();
            reply.misc.shrink_to(LARGEST_KEPT_REPLY);
        }
    }

    /// Waits for a lane's next call, by reading the stream if nobody else is. `None` ends the lane.
    fn next_call(&self, lane: u32, calls: &Receiver<Call>) -> Option<Call> {
        let mut next = calls.try_recv();
        if let Err(TryRecvError::Empty) = next {
            self.inlet.step_in(|reader| {
                next = calls.try_recv();
                while let Err(TryRecvError::Empty) = next {
                    let header = reader.header()?;
                    // A new thread would inherit this one's CPUs, and exit handlers its small stack.
                    if let Frame::Open | Frame::Exit = header.frame {
                        reader.put_back(header);
                        break;
                    }
                    self.receive(header, reader)?;
                    if matches!(header.frame, Frame::Call { lane: other, .. } if other != lane) {
                        break;
                    }
                    next = calls.try_recv();
                }
                Ok(())
            });
        }
        next.or_else(|_| calls.recv()).ok()
    }

    fn lanes(&self) -> MutexGuard<'_, HashMap<u32, Result<Sender<Call>, String>>> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Arguments {
    fn lend(&mut self, caller: Layout) -> Incoming<'_> {
        let mut request = Incoming::new(caller, &self.payload.misc);
        let mut parts = self.payload.parts.iter_mut();
        request.parts.extend(parts.by_ref().take(self.returning.start).map(|part| &*part));
        request.returning.extend(parts);
        request.buffers.extend(self.buffers.iter().map(|(buffer, writes)| {
            // SAFETY: the source starts a call only when its buffers are free for this access, and
            // keeps them so until the reply.
            unsafe {
                if *writes {
                    BufferBytes::Write(buffer.bytes_mut(buffer.all()))
                } else {
                    BufferBytes::Read(buffer.bytes(buffer.all()))
                }
            }
        }));
        request
    }
}

fn no_memory(what: &str, len: u64) -> Failure {
    let text = format!(
        "the sink has no memory for {what} of {len} bytes; send less, or raise its memory limit"
    );
    Failure::new(Status::Limit, text)
}
