//! A lane over COI.
//!
//! COI sends a pipeline's run functions one at a time, and its functions may block. So a caller that
//! waits anyway makes its call itself, and other requests are copied for a thread of the lane.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use offload_sink::mpsc::{self, Receiver, Sender};
use offload_sink::wire::message::Part;
use offload_sink::wire::object::ObjectName;

use super::client::{Client, Prober, copy};
use super::memory::Memory;
use super::process::Process;
use crate::Result;
use crate::link::parker::{Parker, time_until};
use crate::link::{Lane, Lost, Reply, Request, Wait};
use crate::sync::{self, Lock};

const WINDOW: usize = 64;

/// To and from the lane's thread.
type Channels = (Sender<Copied>, Receiver<Result<Reply, Lost>>);

pub(super) struct CoiLane {
    shared: Arc<Shared>,
    thread: Option<Channels>,
    /// How many requests the thread has not been heard to answer.
    with_thread: usize,
    replies: VecDeque<Result<Reply, Lost>>,
}

struct Shared {
    process: Arc<Process>,
    client: Mutex<Client>,
    prober: Prober,
    memory: Arc<Memory>,
    driver: Arc<Parker>,
}

impl CoiLane {
    pub(super) fn new(
        client: Client,
        prober: Prober,
        memory: Arc<Memory>,
        driver: Arc<Parker>,
    ) -> Self {
        let (process, client) = (client.process.clone(), Mutex::new(client));
        let shared = Arc::new(Shared { process, client, prober, memory, driver });
        Self { shared, thread: None, with_thread: 0, replies: VecDeque::new() }
    }

    fn start_thread(&self) -> Result<Channels> {
        let ((to, requests), (replies, from)) = (mpsc::channel::<Copied>(), mpsc::channel());
        let shared = self.shared.clone();
        sync::spawn("coi-lane", move || {
            for request in requests.iter() {
                let _ = replies.send(request.lend(|request| shared.call(request)));
                shared.driver.wake();
            }
        })?;
        Ok((to, from))
    }

    /// Takes the oldest reply. A loss stays, to be reported again.
    fn take(&mut self) -> Result<Option<Reply>, Lost> {
        match self.replies.front() {
            Some(Err(Lost)) => Err(Lost),
            _ => self.replies.pop_front().transpose(),
        }
    }

    /// Takes a reply from the thread, unless one is here already.
    fn collect(&mut self, limit: Duration) {
        if let (true, 1.., Some((_, from))) =
            (self.replies.is_empty(), self.with_thread, &self.thread)
        {
            let reply = from.recv_timeout(limit).ok();
            self.with_thread -= usize::from(reply.is_some());
            self.replies.extend(reply);
        }
    }
}

impl Shared {
    fn call(&self, request: &Request<'_>) -> Result<Reply, Lost> {
        self.client.locked().call(request, &self.memory, &self.prober)
    }
}

impl Lane for CoiLane {
    fn window(&self) -> usize {
        WINDOW
    }

    fn send(&mut self, request: &Request<'_>) -> Result<()> {
        if request.blocking && self.with_thread == 0 {
            self.replies.push_back(self.shared.call(request));
            return Ok(());
        }
        let request =
            Copied::new(request).map_err(|error| error.context("to queue the arguments"))?;
        let thread = self.thread.take().map_or_else(|| self.start_thread(), Ok)?;
        self.thread.insert(thread).0.send(request).expect("the thread outlives its lane");
        self.with_thread += 1;
        Ok(())
    }

    fn receive(&mut self, into: &mut Reply, wait: Wait) -> Result<bool, Lost> {
        self.collect(match wait {
            // The driver has ended, and the thread waits for nothing any more.
            _ if self.shared.process.life.death().is_some() => Duration::MAX,
            Wait::Sleep(deadline) => time_until(deadline),
            _ => Duration::ZERO,
        });
        Ok(self.take()?.map(|reply| *into = reply).is_some())
    }

    fn arm(&mut self) {
        self.collect(Duration::ZERO);
        if !self.replies.is_empty() {
            self.shared.driver.wake();
        }
    }

    fn trim(&mut self) -> bool {
        self.shared.client.locked().trim()
    }

    fn keep_no_replies(&mut self) {
        self.shared.client.locked().release_hold();
    }
}

/// A request that borrows nothing.
struct Copied {
    function: u32,
    cancellable: bool,
    misc: Vec<u8>,
    parts: Vec<Vec<u8>>,
    returning: Vec<Vec<u8>>,
    objects: Vec<ObjectName>,
}

impl Copied {
    fn new(request: &Request<'_>) -> Result<Self> {
        Ok(Self {
            function: request.function,
            cancellable: request.cancellable,
            misc: copy(request.misc)?,
            parts: request.parts.iter().map(|part| copy(part.bytes())).collect::<Result<_>>()?,
            returning: request.returning.iter().copied().map(copy).collect::<Result<_>>()?,
            objects: request.objects.to_vec(),
        })
    }

    fn lend<T>(self, to: impl FnOnce(&Request<'_>) -> T) -> T {
        to(&Request {
            function: self.function,
            cancellable: self.cancellable,
            blocking: true,
            misc: &self.misc,
            parts: &Vec::from_iter(self.parts.iter().map(|part| Part::Borrowed(part))),
            returning: &Vec::from_iter(self.returning.iter().map(Vec::as_slice)),
            objects: &self.objects,
        })
    }
}
