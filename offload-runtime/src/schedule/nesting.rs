//! Having an iterator run inside the call that occupies its pipeline, where that call waits for its items.
//!
//! No pump could start before that call ends. But its thread is waiting for an answer, and can run the
//! iterator meanwhile.

use std::time::{Duration, Instant};

use offload_sink::channel::{self, Answer, Body};

use super::enclosing::{self, HAND_OVER};
use super::generator::Generator;
use super::queue::CallQueue;
use super::switchboard::Switchboard;

/// How soon to try again to send what had no credit on the channel.
const RETRY_AFTER: Duration = Duration::from_millis(1);

/// What the reader of one iterator knows of the calls on its pipeline.
#[derive(Default)]
pub(super) struct Nesting {
    /// Set from when the sink has been asked until the reader has items again.
    has_asked: bool,
    /// Since when the pump has waited, and the answers that other threads were making then.
    stall: Option<(Instant, Vec<(u64, u32)>)>,
    /// The mailboxes of the calls that have been found to wait for its items by way of other threads.
    waiters: Vec<u64>,
}

/// When the reader should come back, if no item has.
pub(super) enum Retry {
    Soon,
    Later,
}

impl Retry {
    pub(super) fn after(&self) -> Duration {
        if matches!(self, Self::Soon) { RETRY_AFTER } else { HAND_OVER }
    }
}

impl Nesting {
    /// For a reader that has got items, or is about to look for some.
    pub(super) fn reset(&mut self) {
        (self.has_asked, self.stall) = (false, None);
    }

    /// For a reader whose pump has not been sent: asks for items up to `credit`, if a call is in the way.
    pub(super) fn ask(
        &mut self,
        generator: &Generator,
        switchboard: &Switchboard,
        credit: u64,
    ) -> Retry {
        let Some(queue) = generator.queue() else { return Retry::Later };
        let enclosing = enclosing::mailbox_on(&queue.sink, queue.lane);
        if enclosing.is_none() {
            self.watch(switchboard, &queue);
        }
        let mailboxes = enclosing.as_ref().map_or(&self.waiters[..], std::slice::from_ref);
        if self.has_asked || mailboxes.is_empty() {
            return Retry::Later;
        }
        let Some(order) = generator.advance(credit, enclosing.is_some()) else {
            return Retry::Later;
        };
        let send = |&mailbox: &u64| {
            let head = (channel::reply_id(mailbox), Answer::Advance(generator.mailbox.id));
            Body::of(&order.message()).try_send(switchboard.sender(), head, 0).unwrap_or(true)
        };
        self.has_asked = mailboxes.iter().all(send);
        if self.has_asked { Retry::Later } else { Retry::Soon }
    }

    /// An answer that takes long may be waiting for this thread. A quick one must not be taken for such, as
    /// its function does not expect to have the iterator run inside it.
    fn watch(&mut self, switchboard: &Switchboard, queue: &CallQueue) {
        if self.stall.as_ref().is_some_and(|(since, _)| since.elapsed() < HAND_OVER) {
            return;
        }
        let answers = switchboard.answers_on(queue.lane);
        if let Some((_, earlier)) = self.stall.replace((Instant::now(), answers.clone())) {
            let stuck = answers.iter().filter(|answer| earlier.contains(answer));
            (self.waiters, self.has_asked) = (stuck.map(|&(mailbox, _)| mailbox).collect(), false);
        }
    }
}
