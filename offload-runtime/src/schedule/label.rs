//! What any thread may know of a call: how it is to be sent, and where it has gone.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64};

use super::name::Name;

const NOWHERE: u64 = u64::MAX;

/// `V` is where the call waits for a retry.
pub(super) struct Label<V: ?Sized> {
    pub(super) name: Name,
    /// Whether it goes only to an empty lane, so that it starts when it is sent.
    pub(super) goes_alone: bool,
    /// Whether it serves an iterator. It then overtakes calls that are held up, as those may wait for that
    /// iterator, and makes way for calls that are ready.
    pub(super) serves_iterator: bool,
    /// Whether it has been asked to make way.
    pub(super) is_asked_to_yield: AtomicBool,
    pub(super) kill_on_drop: bool,
    /// Whether it makes a lost value again. It then keeps no place in a queue while it waits for another.
    pub(super) is_remake: bool,
    /// Whether its pool's `kill_on_drop` does not hold for it.
    is_detached: AtomicBool,
    /// How many calls a pool's lane may hold with this one. It is above one only for those of a `map`.
    lead: AtomicU16,
    /// Its number in its lane.
    number: AtomicU64,
    /// The process of a pool that has taken it.
    member: AtomicU64,
    retries: Option<Box<(AtomicU32, Arc<V>)>>,
}

impl<V: ?Sized> Label<V> {
    #[inline]
    pub(super) fn new(name: Name, goes_alone: bool) -> Self {
        let [number, member] = [NOWHERE; 2].map(AtomicU64::new);
        Self {
            name,
            goes_alone,
            serves_iterator: false,
            is_asked_to_yield: AtomicBool::new(false),
            kill_on_drop: false,
            is_remake: false,
            is_detached: AtomicBool::new(false),
            lead: AtomicU16::new(1),
            number,
            member,
            retries: None,
        }
    }

    #[inline]
    pub(super) fn detach(&self) {
        self.is_detached.store(true, Relaxed);
    }

    pub(super) fn is_detached(&self) -> bool {
        self.is_detached.load(Relaxed)
    }

    #[inline]
    pub(super) fn number(&self) -> Option<u64> {
        Some(self.number.load(Acquire)).filter(|&number| number != NOWHERE)
    }

    #[inline]
    pub(super) fn set_number(&self, number: u64) {
        self.number.store(number, Release);
    }

    #[inline]
    pub(super) fn member(&self) -> Option<u64> {
        Some(self.member.load(Acquire)).filter(|&member| member != NOWHERE)
    }

    #[inline]
    pub(super) fn set_member(&self, member: u64) {
        self.member.store(member, Release);
    }

    /// For a call that has been taken back.
    pub(super) fn clear_place(&self) {
        self.number.store(NOWHERE, Release);
        self.member.store(NOWHERE, Release);
    }

    #[inline]
    pub(super) fn lead(&self) -> u16 {
        self.lead.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_lead(&self, lead: u16) {
        self.lead.store(lead, Relaxed);
    }

    /// Whether it may be sent ahead, and have others sent behind it.
    #[inline]
    pub(super) fn may_follow(&self) -> bool {
        self.lead() > 1
    }

    pub(super) fn allow_retries(&mut self, count: u32, venue: Arc<V>) {
        self.retries = Some(Box::new((AtomicU32::new(count), venue)));
    }

    #[inline]
    pub(super) fn has_retries(&self) -> bool {
        self.retries.is_some()
    }

    pub(super) fn retries_left(&self) -> u32 {
        self.retries.as_deref().map_or(0, |(left, _)| left.load(Relaxed))
    }

    pub(super) fn retry_venue(&self) -> Option<Arc<V>> {
        self.retries.as_deref().map(|(_, venue)| venue.clone())
    }

    /// Uses up a retry, if one is left.
    pub(super) fn take_retry(&self) -> Option<Arc<V>> {
        let (left, venue) = self.retries.as_deref()?;
        left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok().map(|_| venue.clone())
    }

    /// Whether it may go to another lane after it has been sent. It then keeps its request until it ends.
    #[inline]
    pub(super) fn may_move(&self) -> bool {
        self.may_follow() | self.has_retries()
    }
}
