//! A buffer or a part of one, as calls take it, and what the source does with it between them.

use std::ops::Range;
use std::sync::Arc;

use offload_sink::wire::message::try_copy;
use offload_sink::wire::object::{Access, ObjectId};

use super::store::Store;
use crate::schedule::call::Blocker;
use crate::schedule::event::Event;
use crate::schedule::hold::Hold;
use crate::schedule::locality::Locality;
use crate::schedule::name::Name;
use crate::schedule::object::{Claim, Object, Table};
use crate::schedule::operation;
use crate::schedule::outgoing::Blocking;
use crate::schedule::sink::Sink;
use crate::schedule::workers::COPIERS;
use crate::{Error, ErrorKind, Result};

/// Its methods count bytes from its own start.
#[derive(Clone)]
pub(crate) struct Region {
    pub(super) store: Arc<Store>,
    range: Range<usize>,
}

impl Region {
    pub(super) fn whole(store: Arc<Store>) -> Self {
        Self { range: 0..store.home.len, store }
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        Self { store: self.store.clone(), range: self.in_store(range) }
    }

    /// Like [`claim`](Object::claim), and tells whether a map may be live. Any later map waits for the claim.
    pub(super) fn claim_and_tell_if_mapped(
        &self,
        access: Access,
        waiter: Option<&Blocker>,
    ) -> (Claim, bool) {
        self.store.claim(&self.range, access == Access::Write, waiter)
    }

    fn in_store(&self, range: Range<usize>) -> Range<usize> {
        assert!(range.start <= range.end && range.end <= self.range.len());
        self.range.start + range.start..self.range.start + range.end
    }

    /// What an operation on `range` waits for, and whose poison fails it. For no bytes, that is all.
    fn claimed_for(&self, range: &Range<usize>) -> Range<usize> {
        if range.is_empty() { self.range.clone() } else { range.clone() }
    }

    /// Waits for the calls that are in the way, and makes `range` current at home.
    ///
    /// The bytes stay valid until a call that conflicts with the access is queued.
    pub(crate) fn map(&self, range: Range<usize>, writes: bool) -> Result<*mut [u8]> {
        let range = self.in_store(range);
        let claimed = self.claimed_for(&range);
        self.store.wait_to_map(&claimed, writes)?;
        self.store.bring_home(&claimed, range.clone(), writes)?;
        Ok(self.store.home.bytes(range))
    }

    pub(crate) fn clear_poison(&self) -> Result<()> {
        self.store.wait_to_map(&self.range, true).map(|()| self.store.clear_poison(&self.range))
    }

    /// Writes `data` at byte `at`, or queues that and returns its event.
    ///
    /// # Safety
    /// Nothing that [`map`](Self::map) returned is still in use.
    pub(crate) unsafe fn write(&self, at: usize, data: &[u8]) -> Result<Option<Event>> {
        let range = self.in_store(at..at + data.len());
        let claimed = self.claimed_for(&range);
        if self.store.is_available(&claimed, true) {
            // SAFETY: no call has a claim, and the caller has no mapping.
            let written = unsafe { self.store.overwrite(&claimed, range.start, data) };
            return written.inspect_err(|error| self.store.spoil(&claimed, error)).map(|()| None);
        }
        let objects = table([(self, &claimed, Access::Write)]);
        let (store, len, data) = (self.store.clone(), data.len(), try_copy(data));
        let write = move || {
            let text =
                format!("there was no memory to keep {len} bytes while it waited; use `map_mut`");
            let data = data.ok_or_else(|| Error::new(ErrorKind::Limit, text))?;
            // SAFETY: it runs with the claim of a writer.
            unsafe { store.overwrite(&claimed, range.start, &data) }
        };
        Ok(Some(operation::queue(Name::BUFFER_WRITE, objects, &COPIERS, write)))
    }

    /// Queues a copy of a range of another buffer to byte `at`.
    ///
    /// # Safety
    /// Nothing that [`map`](Self::map) returned is still in use, except to read `from`.
    pub(crate) unsafe fn copy_from(&self, at: usize, from: &Self, range: Range<usize>) -> Event {
        let (to, range) = (self.in_store(at..at + range.len()), from.in_store(range));
        let (written, read) = (self.claimed_for(&to), from.claimed_for(&range));
        let objects = table([(self, &written, Access::Write), (from, &read, Access::Read)]);
        let (store, source) = (self.store.clone(), from.store.clone());
        let copy = move || {
            source.bring_home(&read, range.clone(), false)?;
            // SAFETY: it runs with the claims of a writer of the one and a reader of the other.
            unsafe { store.overwrite(&written, to.start, &*source.home.bytes(range)) }
        };
        operation::queue(Name::BUFFER_COPY, objects, &COPIERS, copy)
    }

    /// Queues the transfer of whatever is stale in a sink.
    pub(crate) fn prefetch(&self, to: Arc<Hold>) -> Event {
        let (region, workers) = (self.clone(), to.0.sink.transfers.clone());
        let transfer = move || match &to.0.sink {
            sink if sink.is_dead() => Err(sink.death()),
            sink => region.bring_to(sink, Access::Read, Blocking::Allowed).map(drop),
        };
        let objects = table([(self, &self.range, Access::Read)]);
        operation::queue(Name::BUFFER_PREFETCH, objects, &workers, transfer)
    }

    /// Has its contents count for nothing, once the calls that use it have ended.
    ///
    /// # Safety
    /// Nothing that [`map`](Self::map) returned is still in use.
    pub(crate) unsafe fn discard(&self) {
        if !self.store.is_available(&self.range, true)
            || !self.store.discard(self.range.clone(), Blocking::Forbidden)
        {
            let Self { store, range } = self.clone();
            let objects = table([(self, &range, Access::Write)]);
            let discard = move || Ok(_ = store.discard(range, Blocking::Allowed));
            operation::queue(Name::BUFFER_DISCARD, objects, &COPIERS, discard);
        }
    }
}

/// The claims of an operation, each on a range of a region's store.
fn table<const N: usize>(claims: [(&Region, &Range<usize>, Access); N]) -> Table {
    let mut table = Table::default();
    for (region, range, access) in claims {
        table.push(Arc::new(Region { store: region.store.clone(), range: range.clone() }), access);
    }
    table
}

impl Object for Region {
    #[inline]
    fn id(&self) -> ObjectId {
        self.store.home.name()
    }

    #[inline]
    fn range(&self) -> Option<ObjectId> {
        let (at, len) = (self.range.start as u64, self.range.len() as u64);
        (self.range.len() < self.store.home.len).then_some(ObjectId::Range { at, len })
    }

    fn size_since(&self, id: u64) -> usize {
        if self.store.home.serial >= id { self.range.len() } else { 0 }
    }

    #[inline]
    fn is_ordered(&self) -> bool {
        true
    }

    fn claim(&self, access: Access, waiter: Option<&Blocker>) -> Claim {
        self.claim_and_tell_if_mapped(access, waiter).0
    }

    fn release(&self, access: Access, claim: Claim, failure: Option<&Error>) {
        self.store.release(&self.range, access == Access::Write, claim, failure);
    }

    fn holds_up(&self, is_wanted: &dyn Fn(&Blocker) -> bool) -> bool {
        self.store.has_waiter(&self.range, is_wanted)
    }

    fn is_available(&self, access: Access) -> bool {
        self.store.is_available(&self.range, access == Access::Write)
    }

    fn locate(&self, locality: &mut Locality) {
        self.store.locate(&self.range, locality);
    }

    fn check(&self) -> Result<()> {
        self.store.check(&self.range)
    }

    fn bring_to(&self, sink: &Arc<Sink>, access: Access, blocking: Blocking) -> Result<bool> {
        self.store.bring_to(sink, &self.range, access == Access::Write, blocking)
    }
}
