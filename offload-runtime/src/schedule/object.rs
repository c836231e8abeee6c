//! Objects: what a call takes by handle. Each kind implements [`Object`], and a call lists its own in a
//! [`Table`].

use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::{iter, mem};

use offload_sink::wire::object::{Access, ObjectId, ObjectName, bytes_in_use};

use super::call::{Blocker, Call};
use super::event::Event;
use super::grants::Grant;
use super::hold::HeldQueue;
use super::locality::Locality;
use super::outgoing::Blocking;
use super::queue::CallQueue;
use super::sink::Sink;
use crate::sync::Lock;
use crate::{Error, Result};

/// Makes taking a place in a queue and the claims on objects one step, so that no two calls hold them
/// in opposite orders. A call that takes only claims that are granted at once never waits, and needs no lock.
static CLAIMING: Mutex<()> = Mutex::new(());

/// Room for so many objects is kept from one call to the next.
const KEPT_ROOM: usize = 64;

/// A call's place among the users of an object.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    /// What the object knows it by.
    pub(super) number: u64,
    /// Whether it was granted at once.
    pub(super) is_granted: bool,
}

/// The source's side of one kind of handle. Dropping the last reference frees it in the sinks.
pub(crate) trait Object: Any + Send + Sync {
    fn id(&self) -> ObjectId;

    /// The entry that follows its own in a message's table, if it is a part of something.
    fn range(&self) -> Option<ObjectId> {
        None
    }

    /// The bytes that it keeps in memory, if it was made after [`new_id`] gave `id`.
    fn size_since(&self, _id: u64) -> usize {
        0
    }

    /// The pipeline on which calls that take it must run.
    fn home(&self) -> Option<&Arc<HeldQueue>> {
        None
    }

    /// The call that is to make it, unless that has succeeded.
    fn maker(&self) -> Option<Event> {
        None
    }

    /// Whether it has been made, and a claim on it would be granted at once.
    fn is_available(&self, _access: Access) -> bool {
        self.maker().is_none()
    }

    /// Tells which sinks have how much of it.
    fn locate(&self, _locality: &mut Locality) {}

    /// Whether its users are ordered by their claims. A call that takes such an object goes only to an
    /// empty lane, where it holds the claim no longer than it runs.
    fn is_ordered(&self) -> bool {
        false
    }

    /// Joins its users. A claim that must wait keeps a blocker of `waiter`'s call until it is granted.
    fn claim(&self, _access: Access, _waiter: Option<&Blocker>) -> Claim {
        Claim { number: 0, is_granted: true }
    }

    /// For one that is nested in a value: its call will now keep its claim until it ends.
    fn note_claimed(&self) {}

    /// Gives up a claim, granted or not. `failure` is that of its call.
    fn release(&self, _access: Access, _claim: Claim, _failure: Option<&Error>) {}

    /// Whether a call whose blocker `is_wanted` waits for a claim on any of it.
    fn holds_up(&self, _is_wanted: &dyn Fn(&Blocker) -> bool) -> bool {
        false
    }

    /// False if it is not ordered, and none of the methods below does anything.
    fn needs_staging(&self) -> bool {
        true
    }

    /// Fails if no call can use it.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Gets `sink` ready for a call that holds a claim. Returns false if that would block, and may not, or if
    /// it has a [maker](Self::maker) to wait for.
    fn bring_to(&self, _sink: &Arc<Sink>, _access: Access, _blocking: Blocking) -> Result<bool> {
        Ok(true)
    }

    /// Lets `sink` name it in messages to the source, if it is of a kind that sinks act on.
    fn grant(&self, _sink: &Arc<Sink>) -> Option<Grant> {
        None
    }
}

struct Entry {
    object: Arc<dyn Object>,
    access: Access,
    claim: Option<Claim>,
    grant: Option<Grant>,
}

/// The objects of one call, which live until it has ended.
#[derive(Default)]
pub(crate) struct Table {
    entries: Vec<Entry>,
    is_ordered: bool,
    needs_staging: bool,
    /// The first entry that has a home, and whether another has a different one.
    homed: Option<u32>,
    has_two_homes: bool,
    /// Whether any lies inside a value.
    pub(super) has_nested: bool,
    /// The number of the sink that has all that they stand for.
    staged_in: Option<u64>,
}

impl Table {
    pub(super) fn has(&self, id: ObjectId) -> bool {
        self.entries.iter().any(|entry| entry.object.id() == id)
    }

    #[inline]
    pub(super) fn size_since(&self, id: u64) -> usize {
        self.entries.iter().map(|entry| entry.object.size_since(id)).fold(0, usize::saturating_add)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, object: Arc<dyn Object>, access: Access) {
        self.is_ordered |= object.is_ordered();
        self.needs_staging |= object.needs_staging();
        match (object.home(), self.homed) {
            (None, _) => {}
            (Some(_), None) => self.homed = Some(self.entries.len() as u32),
            (Some(home), Some(_)) => {
                self.has_two_homes |=
                    self.first_home().is_some_and(|it| !Arc::ptr_eq(it, &home.queue));
            }
        }
        // Unlike `push`, this makes the entry in its place, and so spares a copy that would stall.
        self.entries.extend(iter::once_with(|| Entry { object, access, claim: None, grant: None }));
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(super) fn is_ordered(&self) -> bool {
        self.is_ordered
    }

    /// Each with its access, or `None` if it is not a `T`.
    pub(super) fn each_as<T: Object>(&self) -> impl Iterator<Item = Option<(&T, Access)>> {
        self.entries.iter().map(|it| Some(((&*it.object as &dyn Any).downcast_ref()?, it.access)))
    }

    #[inline]
    pub(super) fn is_available(&self) -> bool {
        self.entries.iter().all(|entry| entry.object.is_available(entry.access))
    }

    pub(super) fn locality(&self) -> Locality {
        let mut locality = Locality::default();
        self.entries.iter().for_each(|entry| entry.object.locate(&mut locality));
        locality
    }

    /// Holds up the call of `blocker` until each has been made.
    pub(super) fn hold_up(&self, blocker: &Blocker) {
        self.entries.iter().filter_map(|it| it.object.maker()).for_each(|it| it.hold_up(blocker));
    }

    /// Whether a call that may have run in part would find them as they were, in another sink.
    pub(super) fn allows_retry(&self) -> bool {
        // Of those whose users are ordered, only a buffer that is read is not used up.
        let is_reusable = |Entry { object, access, .. }: &Entry| {
            !object.is_ordered()
                || matches!((object.id(), access), (ObjectId::Buffer { .. }, Access::Read))
        };
        self.homed.is_none() && self.entries.iter().all(is_reusable)
    }

    /// The pipeline on which the call must run, if any.
    #[inline]
    pub(super) fn home(&self) -> Result<Option<&Arc<CallQueue>>> {
        if self.has_two_homes {
            return Err(two_homes());
        }
        Ok(self.first_home())
    }

    #[inline]
    fn first_home(&self) -> Option<&Arc<CallQueue>> {
        Some(&self.entries[self.homed? as usize].object.home()?.queue)
    }

    /// Takes every claim, for the call of `waiter`, and runs `take_place` in the same step.
    pub(super) fn claim(&mut self, waiter: Option<&Blocker>, take_place: impl FnOnce()) {
        let claiming = self.is_ordered.then(|| CLAIMING.locked());
        for entry in &mut self.entries {
            entry.claim = Some(entry.object.claim(entry.access, waiter));
        }
        take_place();
        drop(claiming);
        self.note_claimed();
    }

    #[inline]
    fn note_claimed(&self) {
        if self.has_nested {
            self.entries.iter().for_each(|entry| entry.object.note_claimed());
        }
    }

    /// Whether a claim that has just been taken must wait.
    pub(super) fn must_wait(&self) -> bool {
        self.entries.iter().any(|entry| entry.claim.is_some_and(|claim| !claim.is_granted))
    }

    /// Whether `call` waits for a claim on one of these.
    pub(super) fn holds_up(&self, call: &Call) -> bool {
        self.entries.iter().any(|entry| entry.object.holds_up(&|blocker| blocker.is_of(call)))
    }

    /// Takes every claim and gets `sink` ready, if that needs no wait and does not fail.
    #[inline]
    pub(super) fn try_acquire(&mut self, sink: &Arc<Sink>) -> bool {
        !self.needs_staging || self.try_claim_and_stage(sink)
    }

    fn try_claim_and_stage(&mut self, sink: &Arc<Sink>) -> bool {
        let grant = |entry: &mut Entry| {
            entry.claim.insert(entry.object.claim(entry.access, None)).is_granted
        };
        let acquired = (!self.is_ordered || self.entries.iter_mut().all(grant))
            && matches!(self.stage(sink, Blocking::Forbidden), Ok(true));
        match acquired {
            true => self.note_claimed(),
            false => self.release(None),
        }
        acquired
    }

    /// Gives `sink` what it lacks. Returns false where [`Object::bring_to`] does.
    pub(super) fn stage(&mut self, sink: &Arc<Sink>, blocking: Blocking) -> Result<bool> {
        if self.staged_in == Some(sink.number) || !self.needs_staging {
            return Ok(true);
        }
        // Before any is marked as written there, as the call may yet fail. The first checks itself.
        self.entries.iter().skip(1).try_for_each(|entry| entry.object.check())?;
        for entry in &self.entries {
            if !entry.object.bring_to(sink, entry.access, blocking)? {
                return Ok(false);
            }
        }
        self.entries.iter_mut().for_each(|entry| entry.grant = entry.object.grant(sink));
        self.staged_in = Some(sink.number);
        Ok(true)
    }

    /// Gives up the claims and grants. A `failure` poisons what the call was to write.
    #[inline]
    pub(super) fn release(&mut self, failure: Option<&Error>) {
        if self.needs_staging {
            self.release_each(failure);
        }
    }

    fn release_each(&mut self, failure: Option<&Error>) {
        self.staged_in = None;
        for entry in &mut self.entries {
            entry.grant = None;
            if let Some(claim) = entry.claim.take() {
                entry.object.release(entry.access, claim, failure);
            }
        }
    }

    /// Makes it empty, for another call.
    #[inline]
    pub(super) fn clear(&mut self) {
        // Only a panic leaves a claim.
        if self.is_ordered && self.entries.iter().any(|entry| entry.claim.is_some()) {
            self.release(Some(&Error::misuse("its caller panicked")));
        }
        (self.is_ordered, self.needs_staging, self.staged_in) = (false, false, None);
        (self.homed, self.has_two_homes, self.has_nested) = (None, false, false);
        self.entries.clear();
        if self.entries.capacity() > KEPT_ROOM {
            drop(mem::take(&mut self.entries));
        }
    }
}

/// Fails unless the two can go to one call. Each pipeline numbers its residents, so their ids alone
/// cannot tell.
pub(crate) fn check_same_home(one: &dyn Object, other: &dyn Object) -> Result<()> {
    let differ =
        one.home().zip(other.home()).is_some_and(|(a, b)| !Arc::ptr_eq(&a.queue, &b.queue));
    if differ { Err(two_homes()) } else { Ok(()) }
}

fn two_homes() -> Error {
    Error::misuse("its `Resident`s belong to two pipelines; make them on one")
}

/// Whether two entries of a message's table overlap, and one of them is not only read.
#[inline(never)]
pub(super) fn has_alias(table: &[ObjectName]) -> bool {
    let extent = |(index, name): (usize, &ObjectName)| {
        let bytes = match name.id {
            ObjectId::Resident { .. } => 0..1,
            // An empty buffer is ordered like any other.
            ObjectId::Buffer { len: 0, .. } => 0..1,
            _ => bytes_in_use(table, index).filter(|bytes| !bytes.is_empty())?,
        };
        Some((name.id, bytes.start, bytes.end, name.access != Access::Read))
    };
    let mut extents: Vec<_> = table.iter().enumerate().filter_map(extent).collect();
    extents.sort_unstable();
    extents.chunk_by(|a, b| a.0 == b.0).any(|extents| {
        let (mut used_to, mut written_to) = (0, 0);
        extents.iter().any(|&(_, start, end, writes)| {
            let overlaps = start < if writes { used_to } else { written_to };
            (used_to, written_to) = (used_to.max(end), if writes { end } else { written_to });
            overlaps
        })
    })
}

/// An id that no other object of this source has had.
pub(crate) fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}
