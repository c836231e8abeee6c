//! Serving a sink's channel, on which its reverse calls and user events come.
//!
//! The thread that reads a request also answers it, which saves a hop between threads. A function may
//! block, and wait for a later request. So while that thread works, the next request wakes the driver,
//! which sets another thread to read.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex};

use offload_sink::channel::{self, Answer, Arrived, Request};
use offload_sink::pipeline::clock;
use offload_sink::wire::channel::{Receiver, Sender};
use offload_sink::wire::message::{Message, Part, Status};

use super::dispatch::{self, Asker};
use super::driver::Driven;
use super::sink::{Sink, Verdict};
use super::workers::UNLIMITED;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result, trace};

struct Server {
    sink: Arc<Sink>,
    /// Here while no thread is reading.
    receiver: Mutex<Option<Box<dyn Receiver>>>,
    sender: Sender,
    /// Whether the driver will call at its next wake-up.
    watched: AtomicBool,
}

/// Starts to serve the channel of `sink`, unless that has happened.
pub(super) fn serve(sink: &Arc<Sink>) -> Result<()> {
    if sink.is_served.load(Acquire) {
        return Ok(());
    }
    let thread = UNLIMITED.reserve()?;
    if !sink.is_served.swap(true, AcqRel) {
        let sink = sink.clone();
        thread.run(move || {
            let (sender, receiver) = sink.link.open_channel();
            let (receiver, watched) = (Mutex::new(Some(receiver)), AtomicBool::new(false));
            Arc::new(Server { sink, receiver, sender, watched }).read();
        });
    }
    Ok(())
}

impl Server {
    /// Reads and answers requests, until another thread has taken over or the sink is gone.
    fn read(self: Arc<Self>) {
        let mut reply = Message::default();
        let mut reading = self.resume_reading();
        while let Some(mut receiver) = reading {
            let mut request = match channel::read::<Request>(&mut *receiver) {
                Ok(request) => request,
                Err(error) => return self.give_up(&error),
            };
            self.pause_reading(receiver);
            let sink = &*self.sink;
            let function_at = |index| sink.function_at(index);
            let asker = Asker {
                layout: sink.layout,
                grants: &sink.grants,
                #[cfg(feature = "tracing")]
                events: &sink.events,
                function_at,
            };
            let start = sink.is_traced().then(clock);
            let status = dispatch::answer(asker, &mut request, &mut reply);
            if let (Some(start), Request::Call(index)) = (start, request.head)
                && let Ok(function) = sink.function_at(index)
            {
                trace::reverse_call(function.name(), sink.pid, start);
            }
            // Before the answer, which may bring the next request at once.
            reading = self.resume_reading();
            if let Err(error) = self.send_answer(&request, status, &reply) {
                return self.give_up(&error);
            }
            reply = Message::default();
        }
    }

    fn send_answer(
        &self,
        request: &Arrived<Request>,
        status: Status,
        reply: &Message<'_>,
    ) -> io::Result<()> {
        let returning = request.parts[request.one_way..].iter().filter(|_| status == Status::Done);
        let parts: Vec<_> =
            returning.map(Vec::as_slice).chain(reply.parts.iter().map(Part::bytes)).collect();
        channel::write(&self.sender, (request.id, Answer(status)), &reply.misc, &parts, &[])
    }

    fn resume_reading(&self) -> Option<Box<dyn Receiver>> {
        let mut receiver = self.receiver.locked().take()?;
        receiver.disarm();
        Some(receiver)
    }

    fn pause_reading(self: &Arc<Self>, mut receiver: Box<dyn Receiver>) {
        let mut place = self.receiver.locked();
        // Under the lock, so that the driver finds the receiver here whenever it is woken for it.
        let is_armed = receiver.can_arm() && self.watch().is_ok() && receiver.arm();
        *place = Some(receiver);
        drop(place);
        if !is_armed {
            self.start_reader();
        }
    }

    fn watch(self: &Arc<Self>) -> Result<()> {
        if !self.watched.load(Acquire) {
            self.sink.driver.start()?;
            self.watched.store(true, Release);
            self.sink.driver.watch(self.clone(), false);
        }
        Ok(())
    }

    /// If no thread can be had, the next request waits for a function that is running.
    fn start_reader(self: &Arc<Self>) {
        let server = self.clone();
        let _ = UNLIMITED.insist(move || server.read());
    }

    fn give_up(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::InvalidData {
            let text = format!("the sink was killed, because it sent garbage: {error}");
            self.sink.condemn(Verdict::Broken(Error::new(ErrorKind::ProcessDied, text)));
        }
    }
}

impl Driven for Server {
    fn on_wake(self: Arc<Self>) {
        let place = self.receiver.locked();
        self.watched.store(false, Release);
        let is_unread = place.is_some();
        drop(place);
        if is_unread {
            self.start_reader();
        }
    }
}
