//! A lane's thread, which runs calls, writes their replies, and mostly reads the next call itself.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use rustix::pipe::PIPE_BUF;

use super::call::Call;
use super::requests::Server;
use crate::pipeline::Runner;
use crate::wire::message::{Message, Status};
use crate::wire::stream::{Frame, Outgoing, Reader};

/// More misc data than this is freed once it has been sent.
const LARGEST_KEPT_REPLY: usize = 1 << 20;

/// Serves until the source closes the lane.
pub(super) fn serve(server: Arc<Server>, id: u32, calls: Receiver<Call>, runner: Runner) {
    Lane { server, id, calls }.run(runner);
}

struct Lane {
    server: Arc<Server>,
    id: u32,
    calls: Receiver<Call>,
}

impl Lane {
    fn run(self, mut runner: Runner) {
        let (mut reply, mut unsent) = (Message::default(), Vec::new());
        while let Some(Call { function, cancellable, mut arguments }) = self.next_call(&mut unsent)
        {
            let request = match &mut arguments {
                Ok(arguments) => Ok(arguments.lend(self.server.source)),
                Err(failure) => Err(failure.clone()),
            };
            let after_output = self.server.outlet.output_before(function);
            let status = runner.run(function, cancellable, request, &mut reply);
            let arguments = arguments.as_ref().ok().filter(|_| status == Status::Done);
            let returning = arguments.into_iter().flat_map(|arguments| {
                arguments.returning.clone().map(|index| arguments.payload.parts.get(index))
            });
            let parts = returning.chain(reply.parts.iter().map(|part| part.bytes()));
            let frame = Frame::Reply {
                lane: self.id,
                status,
                parts: parts.clone().count() as u32,
                objects: reply.objects.len() as u32,
                after_output,
            };
            let outgoing = Outgoing::new(frame, &reply.misc, parts, &reply.objects);
            let mut slices = outgoing.slices();
            if slices.iter().map(|slice| slice.len() as u64).sum::<u64>() <= PIPE_BUF as u64 {
                slices.iter().for_each(|slice| unsent.extend_from_slice(slice));
            } else {
                self.server.outlet.send_after_output(&mut slices);
            }
            reply.clear();
            reply.misc.shrink_to(LARGEST_KEPT_REPLY);
        }
    }

    /// Sends a short reply, if one is `unsent`, and waits for the next call.
    ///
    /// The write may cost this thread its CPU until the next call is here, so it becomes the reader
    /// first. Otherwise the standby would be woken.
    fn next_call(&self, unsent: &mut Vec<u8>) -> Option<Call> {
        let Server { inlet, outlet, .. } = &*self.server;
        let mut next = self.calls.try_recv();
        let is_idle = |next: &Result<_, _>| matches!(next, Err(TryRecvError::Empty));
        if is_idle(&next) && !unsent.is_empty() {
            inlet.step_in(|reader| {
                if outlet.try_send(unsent) {
                    unsent.clear();
                    next = self.read_call(reader)?;
                }
                Ok(())
            });
            if unsent.is_empty() {
                return next.or_else(|_| self.calls.recv()).ok();
            }
        }
        if !unsent.is_empty() {
            outlet.send_after_output(&mut [IoSlice::new(unsent)]);
            unsent.clear();
        }
        if is_idle(&next) {
            inlet.step_in(|reader| self.read_call(reader).map(|call| next = call));
        }
        next.or_else(|_| self.calls.recv()).ok()
    }

    /// Reads up to this lane's next call, or the first frame that is better left to another thread.
    fn read_call(&self, reader: &mut Reader) -> io::Result<Result<Call, TryRecvError>> {
        let mut next = self.calls.try_recv();
        while let Err(TryRecvError::Empty) = next {
            let header = reader.header()?;
            // A new thread would inherit this one's CPUs, and exit handlers its small stack.
            let is_for_the_standby = match header.frame {
                Frame::Call { lane, .. } => lane != self.id && self.server.is_unstarted(lane),
                frame => matches!(frame, Frame::Open | Frame::Exit),
            };
            if is_for_the_standby {
                reader.put_back(header);
                break;
            }
            self.server.receive(header, reader)?;
            if matches!(header.frame, Frame::Call { lane, .. } if lane != self.id) {
                break;
            }
            next = self.calls.try_recv();
        }
        Ok(next)
    }
}
