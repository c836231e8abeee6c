//! A pool, as the place of one `map`'s calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};

use super::call::{Call, Venue};
use super::flight::ARRIVES_AT_ONCE;
use super::outgoing::Outgoing;
use super::pool::Pool;

pub(crate) struct Mapping {
    pub(crate) pool: Arc<Pool>,
    /// Objects with later ids were made for its calls, and count towards their size.
    pub(super) first_id: u64,
    /// The lead of the next call, and what is known of the last. Only the map's thread touches them.
    lead: AtomicU16,
    size: AtomicUsize,
    may_follow: AtomicBool,
}

impl Mapping {
    pub(crate) fn new(pool: Arc<Pool>, first_id: u64) -> Arc<Self> {
        let (size, may_follow) = Default::default();
        Arc::new(Self { pool, first_id, lead: AtomicU16::new(1), size, may_follow })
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

    /// Whether that is of a kind that can be sent ahead.
    #[inline]
    pub(crate) fn last_may_follow(&self) -> bool {
        self.may_follow.load(Relaxed)
    }

    /// Counts a call, whose objects have so many bytes, and gives its lead. One that `has_claims` would sit on
    /// them as a follower, and one that is slow to arrive would have that counted against its time limit.
    #[inline]
    pub(super) fn note_call(
        &self,
        request: &Outgoing<'_>,
        returning: &[&[u8]],
        (objects, has_claims): (usize, bool),
    ) -> u16 {
        let size = request.size(returning);
        self.size.store(size + objects, Relaxed);
        let is_limited =
            || request.kill_after.or(self.pool.0.settings.defaults.kill_after).is_some();
        let may_follow = !(has_claims || (size > ARRIVES_AT_ONCE && is_limited()));
        self.may_follow.store(may_follow, Relaxed);
        if may_follow { self.lead.load(Relaxed) } else { 1 }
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
