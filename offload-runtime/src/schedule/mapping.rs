//! A pool, as the place of one `map`'s calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicUsize};

use super::call::{Call, Venue};
use super::flight::ARRIVES_AT_ONCE;
use super::job::Outgoing;
use super::pool::Pool;

pub(crate) struct Mapping {
    pub(crate) pool: Arc<Pool>,
    /// The lead of the next call, and the size of the last. Only the map's thread touches them.
    lead: AtomicU16,
    size: AtomicUsize,
}

impl Mapping {
    pub(crate) fn new(pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self { pool, lead: AtomicU16::new(1), size: AtomicUsize::new(0) })
    }

    #[inline]
    pub(crate) fn set_lead(&self, lead: u16) {
        self.lead.store(lead, Relaxed);
    }

    /// The bytes of the latest call's arguments.
    #[inline]
    pub(crate) fn last_size(&self) -> usize {
        self.size.load(Relaxed)
    }

    /// Counts a call, and gives its lead. One that `has_claims` would sit on them as a follower, and one
    /// that is slow to arrive would have that counted against its time limit.
    #[inline]
    pub(super) fn note_call(
        &self,
        request: &Outgoing<'_>,
        returning: &[&[u8]],
        has_claims: bool,
    ) -> u16 {
        let size = request.size(returning);
        self.size.store(size, Relaxed);
        let is_limited =
            || request.kill_after.or(self.pool.0.settings.defaults.kill_after).is_some();
        if has_claims || (size > ARRIVES_AT_ONCE && is_limited()) {
            1
        } else {
            self.lead.load(Relaxed)
        }
    }
}

/// The map bounds the number of its calls, so `max_queued` does not.
impl Venue for Mapping {
    fn take_ready(self: Arc<Self>, call: Call) {
        self.pool.0.clone().take_ready(call);
    }

    fn note_dropout(self: Arc<Self>) {
        self.pool.0.clone().note_dropout();
    }

    fn take_back(self: Arc<Self>, calls: Vec<Call>) {
        self.pool.0.clone().take_back(calls);
    }
}
