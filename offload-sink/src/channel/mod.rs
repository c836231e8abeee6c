//! What rides on a link's [channel]: a sink's requests, and the source's answers.
//!
//! Any thread of a sink may ask. One of those that wait reads for all, so a lone caller reads its own
//! answer, and a sink needs no thread for this. The source reads always, and so a sink can always write.

mod allowance;
mod head;
mod message;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

pub use self::allowance::{Allowance, Charge, MOST_DESCRIPTORS, MOST_REQUESTS};
pub use self::head::{Answer, Head, Letter, Request, ReturnAddress};
pub use self::message::{Arrived, Body, Header, split_run, take_run};
use crate::sync::Lock;
use crate::wire::channel::{self, Inbound, Receiver, Sender};

/// Marks the id of a [`Subscription`]. Messages for one that has ended are dropped.
const LASTING: u64 = 1 << 63;
/// Marks those among them that the source chose.
const OF_MAILBOX: u64 = 1 << 62;

static CHANNEL: OnceLock<Channel> = OnceLock::new();

struct Channel {
    sender: Sender,
    next_id: AtomicU64,
    reading: Mutex<Reading>,
    changed: Condvar,
}

struct Reading {
    /// Here while no thread is reading.
    inbound: Option<Box<Inbound>>,
    /// The messages that were read for other threads, by id.
    delivered: HashMap<u64, VecDeque<Arrived<Answer>>>,
    /// How many those are.
    waiting: usize,
    sleepers: usize,
}

/// Gives this sink its end of the channel. A link calls this once, before it runs any function.
pub(crate) fn install((sender, receiver): (Sender, Box<dyn Receiver>)) {
    let inbound = Some(channel::buffered(receiver));
    let reading = Reading { inbound, delivered: HashMap::new(), waiting: 0, sleepers: 0 };
    let (reading, next_id) = (Mutex::new(reading), AtomicU64::new(0));
    CHANNEL.get_or_init(|| Channel { sender, next_id, reading, changed: Condvar::new() });
}

#[inline]
fn channel() -> io::Result<&'static Channel> {
    let too_soon = || {
        let text = "the sink has not started; ask from `on_start` or later";
        io::Error::new(io::ErrorKind::NotConnected, text)
    };
    CHANNEL.get().ok_or_else(too_soon)
}

/// The id under which a source writes to the stand-ins that ask at `mailbox`.
pub fn reply_id(mailbox: u64) -> u64 {
    LASTING | OF_MAILBOX | mailbox
}

/// In a sink: sends a request to the source, and returns the id of its answer, which must be received.
#[inline]
pub fn ask(request: Request, body: &Body<'_>) -> io::Result<u64> {
    let channel = channel()?;
    let id = channel.next_id.fetch_add(1, Relaxed);
    body.send(&channel.sender, (id, request)).map(|()| id)
}

/// In a sink: sends a request whose answers, if it has any, come under `id`.
#[inline]
pub fn tell(id: u64, request: Request, body: &Body<'_>) -> io::Result<()> {
    body.send(&channel()?.sender, (id, request))
}

/// Waits for a message that has one of these ids, and prefers the first. A lone part may go to `landing`.
#[inline]
pub fn receive(ids: &[u64], landing: &mut [u8]) -> io::Result<Arrived<Answer>> {
    let received = channel()?.receive(ids, landing, true)?;
    Ok(received.expect("it has waited"))
}

/// An id under which any number of messages may come, until this is dropped.
pub struct Subscription(u64);

impl Subscription {
    /// For the answers to [`Letter::Want`].
    pub fn new() -> io::Result<Self> {
        Self::to(LASTING | channel()?.next_id.fetch_add(1, Relaxed))
    }

    /// For what comes under the [`reply_id`] of `mailbox`.
    pub fn of_mailbox(mailbox: u64) -> io::Result<Self> {
        Self::to(reply_id(mailbox))
    }

    fn to(id: u64) -> io::Result<Self> {
        channel()?.reading().delivered.entry(id).or_default();
        Ok(Self(id))
    }

    /// Its id.
    pub fn id(&self) -> u64 {
        self.0
    }

    /// Its next message, if that has begun to arrive.
    pub fn try_receive(&self) -> io::Result<Option<Arrived<Answer>>> {
        channel()?.receive(&[self.0], &mut [], false)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Ok(channel) = channel() {
            let mut reading = channel.reading();
            reading.waiting -= reading.delivered.remove(&self.0).map_or(0, |unread| unread.len());
        }
    }
}

impl Channel {
    #[inline]
    fn receive(
        &self,
        ids: &[u64],
        landing: &mut [u8],
        waits: bool,
    ) -> io::Result<Option<Arrived<Answer>>> {
        let mut reading = self.reading();
        loop {
            if reading.waiting > 0
                && let Some(message) = ids.iter().find_map(|&id| reading.take(id))
            {
                return Ok(Some(message));
            }
            if !waits && !reading.inbound.as_deref_mut().is_some_and(channel::has_bytes) {
                return Ok(None);
            }
            let Some(mut inbound) = reading.inbound.take() else {
                reading.sleepers += 1;
                reading = self.changed.wait(reading).unwrap_or_else(PoisonError::into_inner);
                reading.sleepers -= 1;
                continue;
            };
            drop(reading);
            let message = Header::read(&mut inbound).and_then(|header| {
                let landing = if header.id == ids[0] { &mut *landing } else { &mut [] };
                header.read_body(&mut inbound, landing)
            });
            reading = self.reading();
            reading.inbound = Some(inbound);
            if reading.sleepers > 0 {
                self.changed.notify_all();
            }
            match message {
                Ok(other) if !ids.contains(&other.id) => reading.deliver(other),
                ours => return ours.map(Some),
            }
        }
    }

    fn reading(&self) -> MutexGuard<'_, Reading> {
        self.reading.locked()
    }
}

impl Reading {
    fn deliver(&mut self, message: Arrived<Answer>) {
        if message.id & LASTING == 0 || self.delivered.contains_key(&message.id) {
            self.delivered.entry(message.id).or_default().push_back(message);
            self.waiting += 1;
        }
    }

    fn take(&mut self, id: u64) -> Option<Arrived<Answer>> {
        let message = self.delivered.get_mut(&id)?.pop_front()?;
        if id & LASTING == 0 {
            self.delivered.remove(&id);
        }
        self.waiting -= 1;
        Some(message)
    }
}
