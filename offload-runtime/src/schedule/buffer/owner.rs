//! What keeps a buffer that lies inside a value from being written under a live `map`.
//!
//! `Serialize` sees only `&Buffer`, so the borrow checker cannot. Two rules stand in for it. A call that is
//! to write a buffer that may be mapped writes a copy, which every handle then follows. And a use by `&mut`
//! first takes a copy of its own if there is another handle, or a call that has yet to claim the buffer.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{iter, mem};

use offload_sink::wire::object::{Access, ObjectId};

use super::region::Region;
use super::store::Store;
use crate::element::Element;
use crate::schedule::call::Blocker;
use crate::schedule::locality::Locality;
use crate::schedule::object::{Claim, Object};
use crate::schedule::outgoing::Blocking;
use crate::schedule::sink::Sink;
use crate::sync::Lock;
use crate::{Error, Result};

/// A handle on a whole buffer.
pub(crate) struct Owner(Arc<Version>);

/// A range of an owner that is borrowed. It follows that to its copies, and counts as no other handle.
#[derive(Clone)]
pub(crate) struct Window {
    version: Weak<Version>,
    range: Range<usize>,
}

impl Window {
    /// `None` once the borrow has ended.
    pub(crate) fn region(&self) -> Option<Region> {
        Some(Owner(self.version.upgrade()?).region().part(self.range.clone()))
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let start = self.range.start;
        Self { version: self.version.clone(), range: start + range.start..start + range.end }
    }
}

/// One store of a buffer. It lives as long as a handle that may have mapped it.
struct Version {
    region: Arc<Region>,
    next: OnceLock<Owner>,
    /// How many handles write-backs have made, and how many have left for a copy of their own.
    aliases: AtomicU64,
    departures: AtomicU64,
}

impl Owner {
    pub(crate) fn zeroed(len: usize, element: Element) -> Result<Self> {
        let region = Arc::new(Region::whole(Store::zeroed(len, element)?));
        let (next, aliases, departures) = Default::default();
        Ok(Self(Arc::new(Version { region, next, aliases, departures })))
    }

    /// Another handle for the user.
    pub(crate) fn alias(&self) -> Self {
        self.versions().for_each(|version| _ = version.0.aliases.fetch_add(1, Relaxed));
        self.share()
    }

    pub(crate) fn window(&self, range: Range<usize>) -> Window {
        Window { version: Arc::downgrade(&self.0), range }
    }

    fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// The region, for a use by `&`.
    #[inline]
    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.latest().0.region
    }

    /// The region, for a use by `&mut`: nothing else can map it, or queue a call on it.
    #[inline]
    pub(crate) fn region_mut(&mut self) -> Result<&Arc<Region>> {
        if !self.is_sole() || self.0.next.get().is_some() {
            self.become_sole()?;
        }
        self.0.region.store.is_mapped.store(false, Relaxed);
        Ok(&self.0.region)
    }

    #[cold]
    fn become_sole(&mut self) -> Result<()> {
        *self = self.latest().share();
        if !self.is_sole() || self.0.next.get().is_some() {
            self.latest().0.departures.fetch_add(1, Relaxed);
            *self = self.latest().copy()?;
        }
        Ok(())
    }

    /// The buffer for a call that finds it inside a value, and another handle on it. `is_exclusive` says that
    /// the call's argument holds this very handle, by `&mut` or by value.
    pub(crate) fn lend(
        &self,
        access: Access,
        is_exclusive: bool,
    ) -> Result<(Arc<dyn Object>, Self)> {
        let is_exclusive = is_exclusive && self.versions().all(Self::is_sole);
        let mut latest = self.latest();
        if access == Access::Write && !is_exclusive && latest.0.region.store.is_mapped.load(Relaxed)
        {
            let copy = latest.copy()?;
            latest = latest.0.next.get_or_init(|| copy);
        }
        let nested = Nested {
            region: latest.0.region.clone(),
            owner: Mutex::new(Some(latest.share())),
            exclusive_at: is_exclusive.then(|| latest.0.aliases.load(Relaxed)),
            departures: latest.0.departures.load(Relaxed),
            was_used: AtomicBool::new(false),
        };
        Ok((Arc::new(nested), latest.share()))
    }

    fn versions(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |version| version.0.next.get())
    }

    #[inline]
    fn latest(&self) -> &Self {
        self.versions().last().unwrap_or(self)
    }

    #[inline]
    fn is_sole(&self) -> bool {
        let is_sole = Arc::strong_count(&self.0) == 1;
        // As `Arc::get_mut` does, without its locked instruction: a window is used only while a handle is borrowed.
        fence(Acquire);
        is_sole
    }

    /// A new buffer, to which a copy of this version is queued.
    fn copy(&self) -> Result<Self> {
        let (old, home) = (&self.0.region, &self.0.region.store.home);
        let new = Self::zeroed(home.len, home.element)?;
        // SAFETY: nothing has mapped the new one. A failure poisons it, so its users will hear of that.
        unsafe { new.0.region.copy_from(0, old, 0..home.len) }.mark_seen();
        Ok(new)
    }
}

/// A long chain must not need a deep stack.
impl Drop for Version {
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(mut version) = next.and_then(|owner| Arc::into_inner(owner.0)) {
            next = mem::take(&mut version.next).into_inner();
        }
    }
}

/// A buffer that a call has found inside a value.
struct Nested {
    region: Arc<Region>,
    /// Counts as a handle until the call has its claim.
    owner: Mutex<Option<Owner>>,
    /// If the argument held the only handle, the count of aliases then.
    exclusive_at: Option<u64>,
    departures: u64,
    /// Whether the buffer was used between the encoding of a writer and its claim.
    was_used: AtomicBool,
}

impl Object for Nested {
    fn id(&self) -> ObjectId {
        self.region.id()
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn claim(&self, access: Access, waiter: Option<&Blocker>) -> Claim {
        let has_departed = self.owner.locked().as_ref().is_some_and(|Owner(version)| {
            // Not sooner, since the argument's `Serialize` could still hold a slice.
            if self.exclusive_at == Some(version.aliases.load(Relaxed)) {
                self.region.store.is_mapped.store(false, Relaxed);
            }
            version.departures.load(Relaxed) != self.departures
        });
        let (claim, is_mapped) = self.region.claim_and_tell_if_mapped(access, waiter);
        self.was_used.store(access == Access::Write && (is_mapped || has_departed), Relaxed);
        claim
    }

    fn note_claimed(&self) {
        *self.owner.locked() = None;
    }

    fn release(&self, access: Access, claim: Claim, failure: Option<&Error>) {
        // Such a call has not run, and the map still shows the contents.
        let failure = failure.filter(|_| !self.was_used.load(Relaxed));
        self.region.release(access, claim, failure);
    }

    fn holds_up(&self, is_wanted: &dyn Fn(&Blocker) -> bool) -> bool {
        self.region.holds_up(is_wanted)
    }

    fn is_available(&self, access: Access) -> bool {
        self.region.is_available(access)
    }

    fn locate(&self, locality: &mut Locality) {
        self.region.locate(locality);
    }

    fn check(&self) -> Result<()> {
        if self.was_used.load(Relaxed) {
            return Err(Error::misuse(
                "a `Buffer` that it is to write was mapped or changed after the call was prepared; \
                 do so before that, or once the call is queued",
            ));
        }
        self.region.check()
    }

    fn bring_to(&self, sink: &Arc<Sink>, access: Access, blocking: Blocking) -> Result<bool> {
        self.check().and_then(|()| self.region.bring_to(sink, access, blocking))
    }
}
