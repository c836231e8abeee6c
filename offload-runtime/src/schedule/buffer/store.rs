//! A whole buffer: its memory at home, its claims and its copies. All ranges are in bytes.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use offload_sink::process::{Role, role};

use super::claims::Claims;
use super::copies::{Copies, Holder, Loss};
use super::home::Home;
use crate::element::Element;
use crate::schedule::call::Blocker;
use crate::schedule::context::check_may_call;
use crate::schedule::enclosing::{self, Extent};
use crate::schedule::locality::Locality;
use crate::schedule::object::Claim;
use crate::schedule::outgoing::Blocking;
use crate::schedule::pace;
use crate::schedule::sink::{Evacuate, Sink};
use crate::sync::{Lock, wait_while};
use crate::{Error, Result};

/// Committing more bytes than this takes long enough to count as blocking.
const QUICK_TO_COMMIT: usize = 1 << 20;

pub(super) struct Store {
    pub(super) home: Home,
    claims: Mutex<Claims>,
    released: Condvar,
    /// Whether a slice that `map` gave for reading may still be in use. It is set with `claims` locked.
    pub(super) is_mapped: AtomicBool,
    /// Locked while data moves, and before `claims`.
    copies: Mutex<Copies>,
}

impl Store {
    pub(super) fn zeroed(len: usize, element: Element) -> Result<Arc<Self>> {
        let home = Home::zeroed(len, element)?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            home,
            claims: Mutex::new(Claims::new(0..len.max(1))),
            released: Condvar::new(),
            is_mapped: AtomicBool::new(false),
            copies: Mutex::new(Copies::zeroed(len, this.clone())),
        }))
    }

    /// What a user of `range` claims. An empty buffer is ordered as if it had one byte.
    #[inline]
    fn extent(&self, range: &Range<usize>) -> Range<usize> {
        if self.home.len == 0 { 0..1 } else { range.clone() }
    }

    /// Joins the users of `range`, and tells whether the buffer is mapped at that moment.
    #[inline]
    pub(super) fn claim(
        &self,
        range: &Range<usize>,
        writes: bool,
        waiter: Option<&Blocker>,
    ) -> (Claim, bool) {
        let mut claims = self.claims.locked();
        (claims.join(&self.extent(range), writes, waiter), self.is_mapped.load(Relaxed))
    }

    #[inline]
    pub(super) fn release(
        &self,
        range: &Range<usize>,
        writes: bool,
        claim: Claim,
        failure: Option<&Error>,
    ) {
        let mut claims = self.claims.locked();
        let freed = claims.release(&self.extent(range), writes, claim, failure);
        let has_sleepers = { claims }.sleepers > 0;
        if has_sleepers {
            self.released.notify_all();
        }
        for blocker in freed.granted {
            blocker.remove();
        }
    }

    /// Whether no call is in the way of reading `range`, or of writing it.
    pub(super) fn is_available(&self, range: &Range<usize>, writes: bool) -> bool {
        !self.claims.locked().hold_up(&self.extent(range), writes)
    }

    /// Waits for the calls that are in the way of reading `range`, or of writing it.
    pub(super) fn wait_to_map(&self, range: &Range<usize>, writes: bool) -> Result<()> {
        let range = self.extent(range);
        let mut claims = (role() == Role::Source).then(|| self.claims.locked());
        // A reverse call may map what is ready, but not wait: it may be what the wait is for.
        if claims.as_ref().is_none_or(|claims| claims.hold_up(&range, writes)) {
            drop(claims);
            check_may_call("waiting for a buffer")?;
            claims = Some(self.sleep_until_free(&range, writes)?);
        }
        if !writes {
            self.is_mapped.store(true, Relaxed);
        }
        drop(claims);
        Ok(())
    }

    fn sleep_until_free(
        &self,
        range: &Range<usize>,
        writes: bool,
    ) -> Result<MutexGuard<'_, Claims>> {
        let extent = Extent { buffer: self.home.id(), bytes: range.start as u64..range.end as u64 };
        if enclosing::uses(&extent) {
            return Err(enclosing::refusal("the buffer is in use by the call"));
        }
        pace::recall_drivers();
        let mut free = None;
        let sleep = |limit| {
            let mut claims = self.claims.locked();
            claims.sleepers += 1;
            claims = wait_while(&self.released, claims, limit, |it| it.hold_up(range, writes));
            claims.sleepers -= 1;
            free = Some(claims).filter(|claims| !claims.hold_up(range, writes));
            free.is_some()
        };
        enclosing::wait_outside_loops(sleep, |iterator| iterator.uses(&extent))?;
        Ok(free.expect("the wait has ended"))
    }

    pub(super) fn has_waiter(
        &self,
        range: &Range<usize>,
        is_wanted: &dyn Fn(&Blocker) -> bool,
    ) -> bool {
        self.claims.locked().has_waiter(&self.extent(range), is_wanted)
    }

    /// Fails if some of `range` is poisoned.
    #[inline]
    pub(super) fn check(&self, range: &Range<usize>) -> Result<()> {
        self.claims
            .locked()
            .poison
            .cause_in(&self.extent(range))
            .map_or(Ok(()), |cause| Err(poisoned(cause)))
    }

    pub(super) fn spoil(&self, range: &Range<usize>, cause: &Error) {
        self.claims.locked().poison.insert(self.extent(range), cause);
    }

    pub(super) fn clear_poison(&self, range: &Range<usize>) {
        let _copies = self.living_copies(self.copies.locked());
        self.claims.locked().poison.clear(self.extent(range));
    }

    /// Makes `range` current and committed at home, unless some of `checked` is poisoned.
    pub(super) fn bring_home(
        &self,
        checked: &Range<usize>,
        range: Range<usize>,
        writes: bool,
    ) -> Result<()> {
        let mut copies = self.living_copies(self.copies.locked());
        self.check(checked)?;
        self.bring(&mut copies, Holder::Home, &range, Blocking::Allowed)?;
        if writes {
            copies.will_write(Holder::Home, range);
        }
        Ok(())
    }

    /// Makes `range` current in `sink`, and stale elsewhere if it `writes`. Returns false if that would
    /// block, and may not.
    #[inline]
    pub(super) fn bring_to(
        &self,
        sink: &Arc<Sink>,
        range: &Range<usize>,
        writes: bool,
        blocking: Blocking,
    ) -> Result<bool> {
        self.home.check_crosses_to(sink.layout)?;
        let Some(copies) = self.lock_copies(blocking) else { return Ok(false) };
        let mut copies = self.living_copies(copies);
        self.check(range)?;
        let holder = copies.enrol(&self.home, sink);
        let is_there = copies.is_settled() || self.bring(&mut copies, holder, range, blocking)?;
        if is_there && writes {
            copies.will_write(holder, range.clone());
        }
        Ok(is_there)
    }

    fn bring(
        &self,
        copies: &mut Copies,
        holder: Holder,
        range: &Range<usize>,
        blocking: Blocking,
    ) -> Result<bool> {
        let mut stale = copies.stale_in(holder, range.clone());
        let needs_home = holder == Holder::Home;
        let is_slow = !stale.is_empty()
            || (needs_home && copies.uncommitted_in(range.clone()) > QUICK_TO_COMMIT);
        if is_slow && blocking == Blocking::Forbidden {
            return Ok(false);
        }
        match holder {
            Holder::Home => copies.commit(&self.home, range.clone())?,
            Holder::Copy(copy) if !stale.is_empty() => {
                copies.pull(&self.home, copy, &stale)?;
                stale = copies.stale_in(holder, range.clone());
            }
            Holder::Copy(_) => {}
        }
        if !stale.is_empty() {
            stale.iter().try_for_each(|range| copies.commit(&self.home, range.clone()))?;
            if let Some(loss) = copies.fetch(&self.home, &stale) {
                self.poison(&loss);
                return Err(poisoned(&loss.cause));
            }
            if let Holder::Copy(copy) = holder {
                copies.update(&self.home, copy, &stale)?;
            }
        }
        Ok(true)
    }

    /// It tells nothing while data moves.
    pub(super) fn locate(&self, range: &Range<usize>, locality: &mut Locality) {
        self.lock_copies(Blocking::Forbidden).inspect(|copies| copies.locate(range, locality));
    }

    /// Writes `data` from byte `at`, unless some of `checked` is poisoned.
    ///
    /// # Safety
    /// Nothing else uses those bytes.
    pub(super) unsafe fn overwrite(
        &self,
        checked: &Range<usize>,
        at: usize,
        data: &[u8],
    ) -> Result<()> {
        let (mut copies, range) = (self.living_copies(self.copies.locked()), at..at + data.len());
        self.check(checked)?;
        copies.commit(&self.home, range.clone())?;
        copies.will_write(Holder::Home, range);
        drop(copies);
        // SAFETY: the caller's promise.
        unsafe { self.home.write(at, data) };
        Ok(())
    }

    /// Returns false if that would block, and may not. No call may be using `range`.
    pub(super) fn discard(&self, range: Range<usize>, blocking: Blocking) -> bool {
        self.lock_copies(blocking).map(|mut copies| copies.discard(range)).is_some()
    }

    #[inline]
    fn lock_copies(&self, blocking: Blocking) -> Option<MutexGuard<'_, Copies>> {
        match blocking {
            Blocking::Forbidden => self.copies.try_lock().ok(),
            Blocking::Allowed => Some(self.copies.locked()),
        }
    }

    /// Passes the lock on, once what dead sinks took with them is poisoned.
    #[inline]
    fn living_copies<'a>(&self, mut copies: MutexGuard<'a, Copies>) -> MutexGuard<'a, Copies> {
        if let Some(loss) = copies.forget_the_dead(self.home.len) {
            self.poison(&loss);
        }
        copies
    }

    #[cold]
    fn poison(&self, loss: &Loss) {
        let mut claims = self.claims.locked();
        loss.ranges.iter().for_each(|range| claims.poison.insert(range.clone(), &loss.cause));
    }
}

fn poisoned(cause: &Error) -> Error {
    cause.cancels("a buffer is poisoned until `clear_poison`")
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
                sink.holdings().copies.remove(&self.home.name());
                sink.link.forget_buffer(self.home.id());
            });
        }
    }
}
