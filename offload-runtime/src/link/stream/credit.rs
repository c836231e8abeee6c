//! How much of a lane's work the sink has to hold.
//!
//! The sink takes in all that it is sent, and may have far less memory than the source. So once a
//! lane has enough there to stay busy, further requests wait here for replies to come.

use std::collections::VecDeque;

/// Beyond this many bytes, the sink gets only the running call and the next.
const UNANSWERED_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub(super) struct Credit {
    /// The size of each request that has gone out and has no reply yet, and their sum.
    unanswered: VecDeque<u64>,
    bytes: u64,
    held: VecDeque<Vec<u8>>,
}

impl Credit {
    /// How many replies are still to come.
    pub(super) fn owed(&self) -> usize {
        self.unanswered.len() + self.held.len()
    }

    /// Counts a request as sent, if it may go now.
    pub(super) fn spend(&mut self, len: u64) -> bool {
        self.held.is_empty() && self.spend_on_oldest(len)
    }

    pub(super) fn hold(&mut self, request: Vec<u8>) {
        self.held.push_back(request);
    }

    /// The next held request, if it may go now.
    pub(super) fn release(&mut self) -> Option<Vec<u8>> {
        let len = self.held.front()?.len() as u64;
        self.spend_on_oldest(len).then(|| self.held.pop_front())?
    }

    /// Counts a reply. Returns false if there is no request for it.
    pub(super) fn answer(&mut self) -> bool {
        self.unanswered.pop_front().inspect(|len| self.bytes -= len).is_some()
    }

    fn spend_on_oldest(&mut self, len: u64) -> bool {
        let may_go = self.unanswered.len() < 2 || self.bytes + len <= UNANSWERED_BYTES;
        if may_go {
            self.unanswered.push_back(len);
            self.bytes += len;
        }
        may_go
    }
}
