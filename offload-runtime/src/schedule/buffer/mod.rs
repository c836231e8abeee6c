//! Buffers, untyped: ordered by their [`claims`], and kept coherent by their [`copies`].
//!
//! Two rules make the `unsafe` here sound. A task touches a buffer only while it has a claim on it.
//! And bytes are fetched only into ranges that are stale at home, which nobody can have mapped.

mod claims;
mod copies;
mod home;
mod ranges;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use offload_sink::process::{Role, role};
use offload_sink::wire::message::Layout;

use self::claims::Claims;
use self::copies::Copies;
use self::home::Home;
use super::job::queue_local;
use super::sink::{Hold, Sink};
use super::task::{Name, Task};
use super::workers::Workers;
use crate::element::Element;
use crate::link::{BufferUse, RemoteMemory};
use crate::sync::{Lock, wait_while};
use crate::{Error, Result};

/// How much is converted at a time for a sink of another byte order.
const SWAP_PIECE: usize = 1 << 20;

pub(crate) struct Store {
    home: Home,
    /// In bytes.
    len: usize,
    element: Element,
    claims: Mutex<Claims>,
    released: Condvar,
    /// Locked while data moves, and before `claims`.
    copies: Mutex<Copies>,
}

/// Whether getting a sink ready may block.
#[derive(Clone, Copy)]
pub(super) enum Patience<'a> {
    None,
    /// It may, for as long as the task still has its claims.
    While(&'a dyn Fn() -> bool),
}

impl Store {
    pub(crate) fn zeroed(len: usize, element: Element) -> Result<Arc<Self>> {
        let (home, copies) = (Home::zeroed(len)?, Mutex::new(Copies::zeroed(len)));
        Ok(Arc::new(Self {
            home,
            len,
            element,
            claims: Mutex::default(),
            released: Condvar::new(),
            copies,
        }))
    }

    /// Waits for the tasks that are in the way, and makes `range` current at home.
    ///
    /// The bytes stay valid until a task that conflicts with the access is queued.
    pub(crate) fn map(&self, range: Range<usize>, writes: bool) -> Result<*mut [u8]> {
        self.wait_for_claims(writes)?;
        let mut copies = self.sound_copies(self.copies.locked())?;
        copies.fetch(self, range.clone())?;
        if writes {
            copies.will_write(None, range.clone());
        }
        Ok(self.home.bytes(range))
    }

    fn wait_for_claims(&self, writes: bool) -> Result<()> {
        // A reverse call may map what is ready, but not wait: it may be what the wait is for.
        if role() != Role::Source || self.claims.locked().hold_up(writes) {
            super::check_may_call("waiting for a buffer")?;
            let claims = self.claims.locked();
            drop(wait_while(&self.released, claims, Duration::MAX, |claims| {
                claims.hold_up(writes)
            }));
        }
        Ok(())
    }

    pub(crate) fn clear_poison(&self) -> Result<()> {
        self.wait_for_claims(true)?;
        self.copies.locked().accept_losses(self.len);
        self.claims.locked().poison = None;
        Ok(())
    }

    /// Queues a write of `data` at byte `at`.
    ///
    /// # Safety
    /// Nothing that [`map`](Self::map) returned is still in use.
    pub(crate) unsafe fn write(self: &Arc<Self>, at: usize, data: &[u8]) -> Arc<Task> {
        const NAME: &str = "Buffer::write";
        if !self.claims.locked().hold_up(true) {
            // SAFETY: no task has a claim, and the caller has no mapping.
            let written = unsafe { self.overwrite(at, data) };
            return Task::ended(Name::Other(NAME), written.map_err(|error| error.in_call(NAME)));
        }
        let (store, data) = (self.clone(), data.to_vec());
        // SAFETY: it runs with the claim of a writer.
        let write =
            move || unsafe { store.overwrite(at, &data) }.map_err(|error| error.in_call(NAME));
        queue_local(NAME, &[self.used(true)], Workers::shared(), write)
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
    ) -> Arc<Task> {
        const NAME: &str = "Buffer::copy_from";
        let (to, source) = (self.clone(), from.clone());
        let copy = move || {
            source.sound_copies(source.copies.locked())?.fetch(&source, range.clone())?;
            // SAFETY: it runs with the claims of a writer of the one and a reader of the other.
            unsafe { to.overwrite(at, &*source.home.bytes(range)) }
        };
        let copy = || copy().map_err(|error| error.in_call(NAME));
        queue_local(NAME, &[self.used(true), from.used(false)], Workers::shared(), copy)
    }

    /// Queues the transfer of whatever is stale in a sink.
    pub(crate) fn prefetch(self: &Arc<Self>, to: Arc<Hold>) -> Arc<Task> {
        const NAME: &str = "Buffer::prefetch";
        let (buffer, movers) = (self.used(false), to.0.movers.clone());
        let transfer = move || match to.0.is_dead() {
            true => Err(to.0.death()),
            false => buffer.bring_to(&to.0, Patience::While(&|| true)).map(drop),
        };
        queue_local(NAME, &[self.used(false)], movers, move || {
            transfer().map_err(|error| error.in_call(NAME))
        })
    }

    pub(crate) fn used(self: &Arc<Self>, writes: bool) -> Use {
        Use { store: self.clone(), writes }
    }

    /// # Safety
    /// Nothing else uses those bytes.
    unsafe fn overwrite(&self, at: usize, data: &[u8]) -> Result<()> {
        self.sound_copies(self.copies.locked())?.will_write(None, at..at + data.len());
        // SAFETY: the caller's promise.
        unsafe { self.home.write(at, data) };
        Ok(())
    }

    /// Passes the lock on, unless the buffer is poisoned or has just turned out to be.
    fn sound_copies<'a>(
        &self,
        mut copies: MutexGuard<'a, Copies>,
    ) -> Result<MutexGuard<'a, Copies>> {
        copies.forget_the_dead(self.len).map_err(|loss| self.poison(loss))?;
        self.check_poison().map(|()| copies)
    }

    fn check_poison(&self) -> Result<()> {
        self.claims.locked().poison.as_ref().map_or(Ok(()), |cause| Err(poisoned(cause)))
    }

    /// Poisons the buffer, and returns the error that its users now get.
    fn poison(&self, cause: Error) -> Error {
        poisoned(self.claims.locked().poison.get_or_insert(cause))
    }

    /// Only the byte order of a buffer is converted, so that its ranges are the same everywhere.
    fn check_crosses_to(&self, layout: Layout) -> Result<()> {
        if layout == Layout::NATIVE
            || self.element.size_in(layout)? == self.element.size_in(Layout::NATIVE)?
        {
            return Ok(());
        }
        let text = "a buffer of `usize` or `isize` cannot go to a sink of another pointer width; use `u64` or `u32`";
        Err(Error::new(crate::ErrorKind::Encoding, text))
    }

    fn for_link(&self, writes: bool) -> BufferUse {
        BufferUse { id: self.home.id(), len: self.len as u64, writes }
    }

    fn upload(&self, sink: &Sink, ranges: &[Range<usize>]) -> Result<()> {
        let (memory, buffer) = (remote_memory(sink), self.for_link(true));
        let lend = |range: &Range<usize>| {
            // SAFETY: the range is current at home, and its writers wait for the lock on `copies`.
            (range.start as u64, unsafe { &*self.home.bytes(range.clone()) })
        };
        let ranges: Vec<_> = ranges.iter().map(lend).collect();
        if sink.layout.big_endian == Layout::NATIVE.big_endian {
            return memory.write(buffer, &ranges);
        }
        let pieces = ranges
            .iter()
            .flat_map(|&(at, bytes)| (at..).step_by(SWAP_PIECE).zip(bytes.chunks(SWAP_PIECE)));
        let (mut pieces, mut batch, mut batched) = (pieces.peekable(), Vec::new(), 0);
        while let Some((at, piece)) = pieces.next() {
            let mut piece = piece.to_vec();
            self.element.swap(&mut piece);
            batched += piece.len();
            batch.push((at, piece));
            if batched >= SWAP_PIECE || pieces.peek().is_none() {
                memory.write(
                    buffer,
                    &Vec::from_iter(batch.iter().map(|(at, piece)| (*at, &piece[..]))),
                )?;
                (batch, batched) = (Vec::new(), 0);
            }
        }
        Ok(())
    }

    fn download(&self, sink: &Sink, ranges: &[Range<usize>]) -> Result<()> {
        let lend = |range: &Range<usize>| {
            // SAFETY: the ranges are disjoint and stale at home, and the caller has locked `copies`.
            (range.start as u64, unsafe { &mut *self.home.bytes(range.clone()) })
        };
        let mut ranges: Vec<_> = ranges.iter().map(lend).collect();
        remote_memory(sink).read(self.for_link(false), &mut ranges)?;
        if sink.layout.big_endian != Layout::NATIVE.big_endian {
            ranges.iter_mut().for_each(|(_, bytes)| self.element.swap(bytes));
        }
        Ok(())
    }
}

fn remote_memory(sink: &Sink) -> &dyn RemoteMemory {
    sink.link.memory().expect("only a sink with memory of its own has a copy")
}

fn poisoned(cause: &Error) -> Error {
    cause.cancels("a buffer is poisoned until `clear_poison`")
}

impl Drop for Store {
    fn drop(&mut self) {
        if role() == Role::Source {
            let copies = self.copies.get_mut().unwrap_or_else(PoisonError::into_inner);
            copies.sinks().for_each(|sink| {
                sink.buffers.0.locked().remove(&self.home.id());
                sink.link.forget_buffer(self.home.id());
            });
        }
    }
}

/// A task's use of a buffer.
#[derive(Clone)]
pub(crate) struct Use {
    store: Arc<Store>,
    writes: bool,
}

impl Use {
    pub(super) fn claim(&self, task: &Arc<Task>) -> Claim {
        Claim {
            store: self.store.clone(),
            ticket: self.store.claims.locked().join(task, self.writes),
        }
    }

    pub(super) fn for_link(&self) -> BufferUse {
        self.store.for_link(self.writes)
    }

    pub(super) fn check_poison(&self) -> Result<()> {
        self.store.check_poison()
    }

    /// Makes the buffer current in `sink`, and stale elsewhere if this writes. Returns false if that
    /// is beyond `patience`.
    pub(super) fn bring_to(&self, sink: &Arc<Sink>, patience: Patience<'_>) -> Result<bool> {
        let store = &self.store;
        store.check_crosses_to(sink.layout)?;
        let copies = match patience {
            Patience::None => store.copies.try_lock().ok(),
            // Asked under the lock, which whoever gets the claim next must also take.
            Patience::While(wanted) => Some(store.copies.locked()).filter(|_| wanted()),
        };
        let Some(copies) = copies else { return Ok(false) };
        let mut copies = store.sound_copies(copies)?;
        if !copies.is_current_in(store, sink) {
            if let Patience::None = patience {
                return Ok(false);
            }
            copies.update(store, sink)?;
        }
        if self.writes {
            copies.will_write(Some(sink), 0..store.len);
        }
        Ok(true)
    }
}

/// A place in a buffer's queue.
pub(super) struct Claim {
    store: Arc<Store>,
    ticket: u64,
}

impl Claim {
    pub(super) fn release(self, failure: Option<&Error>) {
        let unblocked = self.store.claims.locked().release(self.ticket, failure);
        self.store.released.notify_all();
        unblocked.iter().for_each(Task::unblock);
    }
}

/// The buffers of which one sink has copies, by id.
#[derive(Default)]
pub(super) struct Visitors(Mutex<HashMap<u64, Weak<Store>>>);

impl Visitors {
    fn add(&self, store: &Arc<Store>) {
        self.0.locked().insert(store.home.id(), Arc::downgrade(store));
    }

    /// Fetches what would be lost with `sink`.
    pub(super) fn evacuate(&self, sink: &Sink) {
        let stores = std::mem::take(&mut *self.0.locked());
        for store in stores.values().filter_map(Weak::upgrade) {
            store.copies.locked().evacuate(&store, sink);
        }
    }
}
