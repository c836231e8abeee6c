//! Items that have come from a sink, and wait for their reader.

use std::collections::VecDeque;
use std::mem;

use offload_sink::channel::{self, Arrived, Letter, Request};
use offload_sink::wire::channel::Inbound;
use offload_sink::wire::scratch::LARGEST_KEPT;

/// The weight of the items by which a sink runs ahead of those that the reader has collected, which are at most
/// as many again.
pub(super) const WINDOW: u64 = 8 << 20;

/// Most items are short, and come in runs. Those stay as they came, side by side.
#[derive(Default)]
pub(super) struct Batch {
    runs: Vec<u8>,
    /// Where in `runs` the next starts.
    at: usize,
    /// The others, each with the place in `runs` before which it comes.
    singles: VecDeque<(usize, Arrived<Request>)>,
    /// That of all which have ever been added.
    pub(super) weight: u64,
    /// That of those which were added before it was last empty.
    weight_read: u64,
}

impl Batch {
    pub(super) fn is_empty(&self) -> bool {
        self.at == self.runs.len() && self.singles.is_empty()
    }

    /// Whether no sink that keeps to its credit would send another.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.weight - self.weight_read > 2 * WINDOW && !self.is_empty()
    }

    /// The bytes of its runs.
    pub(super) fn run_bytes(&self) -> usize {
        self.runs.len()
    }

    /// The misc data of the next item, if that is in a run.
    #[inline]
    pub(super) fn pop_short(&mut self) -> Option<&[u8]> {
        if self.singles.front().is_some_and(|&(place, _)| place == self.at) {
            return None;
        }
        let (misc, rest) = channel::split_run(self.runs.get(self.at..)?)?;
        self.at = self.runs.len() - rest.len();
        Some(misc)
    }

    /// The next item, if that is not.
    pub(super) fn pop_single(&mut self) -> Option<Arrived<Request>> {
        self.singles.pop_front_if(|(place, _)| *place == self.at).map(|(_, item)| item)
    }

    pub(super) fn push(&mut self, item: Arrived<Request>) {
        self.rewind();
        self.weight += item.weight();
        self.singles.push_back((self.runs.len(), item));
    }

    /// Adds the short items for this mailbox that come next on the channel.
    pub(super) fn take_run(&mut self, mailbox: u64, inbound: &mut Inbound) {
        self.weight +=
            channel::take_run(inbound, Request::Mail(mailbox, Letter::Item), &mut self.runs);
    }

    /// Moves all of `later`, of which none has been read, behind these.
    pub(super) fn append(&mut self, later: &mut Self) {
        self.rewind();
        self.weight += mem::take(&mut later.weight);
        later.weight_read = 0;
        let before = self.runs.len();
        self.singles.extend(later.singles.drain(..).map(|(place, item)| (before + place, item)));
        match before {
            0 => mem::swap(&mut self.runs, &mut later.runs),
            _ => self.runs.append(&mut later.runs),
        }
    }

    /// Reuses the room of the items that have been read, if that is all of them.
    fn rewind(&mut self) {
        if self.is_empty() {
            (self.at, self.weight_read) = (0, self.weight);
            self.runs.clear();
            self.runs.shrink_to(LARGEST_KEPT);
        }
    }
}
