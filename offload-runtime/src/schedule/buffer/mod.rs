//! Buffers, untyped: ordered by their [`claims`], and kept coherent by their [`copies`].
//!
//! Two rules make the `unsafe` here sound. A call touches a buffer only while it has a claim on it, which
//! it keeps while it is being staged, even if it is cancelled meanwhile. And bytes are fetched only into
//! ranges that are stale at home, which nobody can have mapped.

mod claims;
mod copies;
mod home;
mod ranges;

use std::ops::Range;
use std::slice;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use offload_sink::process::{Role, role};
use offload_sink::wire::message::try_copy;
use offload_sink::wire::object::{Access, ObjectId};

use self::claims::Claims;
use self::copies::Copies;
use self::home::Home;
use super::call::Blocker;
use super::context::check_may_call;
use super::event::Event;
use super::hold::Hold;
use super::job::Blocking;
use super::name::Name;
use super::object::{Claim, Object, Table};
use super::sink::{Evacuate, Sink};
use super::workers::COPIERS;
use super::{operation, pace};
use crate::element::Element;
use crate::sync::{Lock, wait_while};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Store {
    home: Home,
    claims: Mutex<Claims>,
    released: Condvar,
    /// Locked while data moves, and before `claims`.
    copies: Mutex<Copies>,
}

impl Store {
    pub(crate) fn zeroed(len: usize, element: Element) -> Result<Arc<Self>> {
        let home = Home::zeroed(len, element)?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            home,
            claims: Mutex::default(),
            released: Condvar::new(),
            copies: Mutex::new(Copies::zeroed(len, this.clone())),
        }))
    }

    /// Waits for the calls that are in the way, and makes `range` current at home.
    ///
    /// The bytes stay valid until a call that conflicts with the access is queued.
    pub(crate) fn map(&self, range: Range<usize>, writes: bool) -> Result<*mut [u8]> {
        self.wait_for_claims(writes)?;
        let mut copies = self.sound_copies(self.copies.locked())?;
        self.fetch(&mut copies, slice::from_ref(&range))?;
        if writes {
            copies.will_write(None, range.clone());
        }
        Ok(self.home.bytes(range))
    }

    fn wait_for_claims(&self, writes: bool) -> Result<()> {
        // A reverse call may map what is ready, but not wait: it may be what the wait is for.
        if role() != Role::Source || self.claims.locked().hold_up(writes) {
            check_may_call("waiting for a buffer")?;
            pace::recall_drivers();
            let mut claims = self.claims.locked();
            claims.sleepers += 1;
            wait_while(&self.released, claims, Duration::MAX, |it| it.hold_up(writes)).sleepers -=
                1;
        }
        Ok(())
    }

    pub(crate) fn clear_poison(&self) -> Result<()> {
        self.wait_for_claims(true)?;
        self.copies.locked().accept_losses(self.home.len);
        self.claims.locked().poison = None;
        Ok(())
    }

    /// Writes `data` at byte `at`, or queues that and returns its event.
    ///
    /// # Safety
    /// Nothing that [`map`](Self::map) returned is still in use.
    pub(crate) unsafe fn write(self: &Arc<Self>, at: usize, data: &[u8]) -> Result<Option<Event>> {
        if !self.claims.locked().hold_up(true) {
            // SAFETY: no call has a claim, and the caller has no mapping.
            return unsafe { self.overwrite(at, data) }.map(|()| None);
        }
        let (store, len, data) = (self.clone(), data.len(), try_copy(data));
        let write = move || {
            let text =
                format!("there was no memory to keep {len} bytes while it waited; use `map_mut`");
            let data = data.ok_or_else(|| Error::new(ErrorKind::Limit, text))?;
            // SAFETY: it runs with the claim of a writer.
            unsafe { store.overwrite(at, &data) }
        };
        Ok(Some(operation::queue(
            Name::BUFFER_WRITE,
            table([(self, Access::Write)]),
            &COPIERS,
            write,
        )))
    }

    /// Queues a copy of a range of another buffer to byte `at`.
    ///
    /// # Safety
    /// Nothing that [`map`](Self::map) returned is still in use, except to read `from`.
    pub(crate) unsafe fn copy_from(
        self: &Arc<Self>,
        at: usize,
        from: &Arc<Self>,
        range: Range<usize>,
    ) -> Event {
        let (to, source) = (self.clone(), from.clone());
        let copy = move || {
            source.fetch(
                &mut *source.sound_copies(source.copies.locked())?,
                slice::from_ref(&range),
            )?;
            // SAFETY: it runs with the claims of a writer of the one and a reader of the other.
            unsafe { to.overwrite(at, &*source.home.bytes(range)) }
        };
        let objects = table([(self, Access::Write), (from, Access::Read)]);
        operation::queue(Name::BUFFER_COPY, objects, &COPIERS, copy)
    }

    /// Queues the transfer of whatever is stale in a sink.
    pub(crate) fn prefetch(self: &Arc<Self>, to: Arc<Hold>) -> Event {
        let (store, workers) = (self.clone(), to.0.sink.transfers.clone());
        let transfer = move || match &to.0.sink {
            sink if sink.is_dead() => Err(sink.death()),
            sink => store.bring_to(sink, Access::Read, Blocking::Allowed).map(drop),
        };
        operation::queue(Name::BUFFER_PREFETCH, table([(self, Access::Read)]), &workers, transfer)
    }

    /// # Safety
    /// Nothing else uses those bytes.
    unsafe fn overwrite(&self, at: usize, data: &[u8]) -> Result<()> {
        self.sound_copies(self.copies.locked())?.will_write(None, at..at + data.len());
        // SAFETY: the caller's promise.
        unsafe { self.home.write(at, data) };
        Ok(())
    }

    fn fetch(&self, copies: &mut Copies, ranges: &[Range<usize>]) -> Result<()> {
        copies.fetch(&self.home, ranges).map_err(|loss| self.poison(loss))
    }

    /// Passes the lock on, unless the buffer is poisoned or has just turned out to be.
    fn sound_copies<'a>(
        &self,
        mut copies: MutexGuard<'a, Copies>,
    ) -> Result<MutexGuard<'a, Copies>> {
        copies.forget_the_dead(self.home.len).map_err(|loss| self.poison(loss))?;
        self.check().map(|()| copies)
    }

    /// Poisons the buffer, and returns the error that its users now get.
    fn poison(&self, cause: Error) -> Error {
        poisoned(self.claims.locked().poison.get_or_insert(cause))
    }
}

fn table<const N: usize>(buffers: [(&Arc<Store>, Access); N]) -> Table {
    let mut table = Table::default();
    buffers.into_iter().for_each(|(store, access)| _ = table.push(store.clone(), access));
    table
}

fn poisoned(cause: &Error) -> Error {
    cause.cancels("a buffer is poisoned until `clear_poison`")
}

impl Object for Store {
    #[inline]
    fn id(&self) -> ObjectId {
        ObjectId::Buffer { id: self.home.id(), len: self.home.len as u64 }
    }

    #[inline]
    fn is_ordered(&self) -> bool {
        true
    }

    fn claim(&self, access: Access, waiter: Option<&Blocker>) -> Claim {
        self.claims.locked().join(access == Access::Write, waiter)
    }

    fn release(&self, access: Access, claim: Claim, failure: Option<&Error>) {
        let mut claims = self.claims.locked();
        let freed = claims.release(access == Access::Write, claim, failure);
        let has_sleepers = { claims }.sleepers > 0;
        if has_sleepers {
            self.released.notify_all();
        }
        for blocker in freed.granted {
            blocker.remove();
        }
    }

    fn check(&self) -> Result<()> {
        self.claims.locked().poison.as_ref().map_or(Ok(()), |cause| Err(poisoned(cause)))
    }

    /// Makes the buffer current in `sink`, and stale elsewhere if the call writes it.
    fn bring_to(&self, sink: &Arc<Sink>, access: Access, blocking: Blocking) -> Result<bool> {
        self.home.check_crosses_to(sink.layout)?;
        let copies = match blocking {
            Blocking::Forbidden => self.copies.try_lock().ok(),
            Blocking::Allowed => Some(self.copies.locked()),
        };
        let Some(copies) = copies else { return Ok(false) };
        let mut copies = self.sound_copies(copies)?;
        let stale = copies.stale_in(&self.home, sink);
        if !stale.is_empty() {
            if blocking == Blocking::Forbidden {
                return Ok(false);
            }
            self.fetch(&mut copies, &stale)?;
            copies.update(&self.home, sink, &stale)?;
        }
        if access == Access::Write {
            copies.will_write(Some(sink), 0..self.home.len);
        }
        Ok(true)
    }
}

impl Evacuate for Store {
    fn evacuate(&self, sink: &Sink) {
        self.copies.locked().evacuate(&self.home, sink);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if role() == Role::Source {
            let copies = self.copies.get_mut().unwrap_or_else(PoisonError::into_inner);
            copies.sinks().for_each(|sink| {
                sink.holdings().copies.remove(&self.home.id());
                sink.link.forget_buffer(self.home.id());
            });
        }
    }
}
