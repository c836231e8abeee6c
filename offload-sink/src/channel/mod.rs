//! What rides on a link's [channel](crate::wire::channel): a sink's requests, and the source's answers.
//!
//! Any thread of a sink may ask. One of those that wait reads for all, so a lone caller reads its own
//! answer, and a sink needs no thread for this.

mod message;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

pub use self::message::{Answer, Arrived, Head, Request, read, write};
use crate::wire::channel::{Receiver, Sender};

static CHANNEL: OnceLock<Channel> = OnceLock::new();

struct Channel {
    sender: Sender,
    next_id: AtomicU64,
    reading: Mutex<Reading>,
    changed: Condvar,
}

struct Reading {
    /// Here while no thread is reading.
    receiver: Option<Box<dyn Receiver>>,
    /// The answers that were read for other threads, by id.
    delivered: HashMap<u64, Arrived<Answer>>,
    sleepers: usize,
}

/// Gives this sink its end of the channel. A link calls this once, before it runs any function.
pub(crate) fn install((sender, receiver): (Sender, Box<dyn Receiver>)) {
    let reading = Reading { receiver: Some(receiver), delivered: HashMap::new(), sleepers: 0 };
    let (reading, next_id) = (Mutex::new(reading), AtomicU64::new(0));
    CHANNEL.get_or_init(|| Channel { sender, next_id, reading, changed: Condvar::new() });
}

/// In a sink: sends a request to the source, and waits for its answer.
pub fn ask(
    request: Request,
    misc: &[u8],
    parts: &[&[u8]],
    returning: &[&[u8]],
) -> io::Result<Arrived<Answer>> {
    let too_soon = || io::Error::other("the sink has not started; ask from `on_start` or later");
    let channel = CHANNEL.get().ok_or_else(too_soon)?;
    let id = channel.next_id.fetch_add(1, Relaxed);
    write(&channel.sender, (id, request), misc, parts, returning)?;
    channel.wait_for(id)
}

impl Channel {
    fn wait_for(&self, id: u64) -> io::Result<Arrived<Answer>> {
        let mut reading = self.reading();
        loop {
            if !reading.delivered.is_empty()
                && let Some(answer) = reading.delivered.remove(&id)
            {
                return Ok(answer);
            }
            let Some(mut receiver) = reading.receiver.take() else {
                reading.sleepers += 1;
                reading = self.changed.wait(reading).unwrap_or_else(PoisonError::into_inner);
                reading.sleepers -= 1;
                continue;
            };
            drop(reading);
            let answer = read::<Answer>(&mut *receiver);
            reading = self.reading();
            reading.receiver = Some(receiver);
            if reading.sleepers > 0 {
                self.changed.notify_all();
            }
            match answer {
                Ok(other) if other.id != id => reading.delivered.insert(other.id, other),
                ours => return ours,
            };
        }
    }

    fn reading(&self) -> MutexGuard<'_, Reading> {
        self.reading.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
