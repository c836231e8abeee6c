//! A call's slot: one word that holds its phase, its flags and its counts, and the cells that the word
//! guards.
//!
//! # Transitions
//!
//! | From | To | By |
//! |---|---|---|
//! | (new) | `Staging` | [`Ref::staging`], for a call that may have to wait |
//! | (new) | `Sent` or `Started` | [`Slot::share`], for one that has gone out already |
//! | `Staging` | `Waiting` | [`Permit::put_back`] |
//! | `Waiting`, with no blocker | `Staging` | [`Ref::take_job`] |
//! | `Staging` | `Sent` or `Started` | [`Permit::commit`] |
//! | `Sent` or `Started`, and not pinned | `Staging` | [`Ref::take_back`], for a call that is to go elsewhere |
//! | any of those four | `Ending`, and then `Ended` | [`Ref::end`] |
//!
//! # Access
//!
//! 1. In `Staging`, the holder of the one [`Permit`] owns `job`, also if the call ends meanwhile.
//! 2. In `Waiting`, nobody touches `job`. Whoever moves the slot out of that phase then owns it.
//! 3. In `Ending`, the thread that made that transition owns `failure` and `value`.
//! 4. In `Ended`, anyone may read `failure`, and whoever sets `TAKEN` owns `value`.
//! 5. An observer is added under the lock, after setting `OBSERVED` in a slot that has not ended. So
//!    the thread that ends the slot sees the flag, and finds the observer once it has the lock.

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::primitives::{AtomicU64, Mutex, UnsafeCell};

const PHASE: u64 = 0b111;
const OBSERVED: u64 = 1 << 3;
const TAKEN: u64 = 1 << 4;
/// Someone has been told how it ended.
const SEEN: u64 = 1 << 5;
/// It is not taken back any more, so whoever wants to stop it can tell where it is.
const PINNED: u64 = 1 << 6;
/// Its sink is to be killed.
const KILLED: u64 = 1 << 7;
const BLOCKER: u64 = 1 << 8;
const REFERENCE: u64 = 1 << 36;
const BLOCKERS: u64 = REFERENCE - BLOCKER;

/// How far a call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// In the source, until its blockers are gone and its turn comes.
    Waiting,
    /// In the source, while one thread gets it ready.
    Staging,
    /// In its lane. The sink may not have reached it, so it may yet be withdrawn.
    Sent,
    /// Past cancelling.
    Started,
    /// Its result is being stored.
    Ending,
    Ended,
}

impl Phase {
    fn is_in_flight(self) -> bool {
        matches!(self, Self::Sent | Self::Started)
    }

    #[inline]
    fn of(word: u64) -> Self {
        match word & PHASE {
            0 => Self::Waiting,
            1 => Self::Staging,
            2 => Self::Sent,
            3 => Self::Started,
            4 => Self::Ending,
            _ => Self::Ended,
        }
    }
}

/// What slots hold.
pub(super) trait Contents {
    /// What does not change while the slot is shared.
    type Label: Send + Sync;
    type Job: Send;
    type Value: Send;
    type Failure: Send + Sync;
    type Observers: Default + Send;

    /// Gets a failure that nobody has looked at, when its slot goes.
    fn report(failure: &Self::Failure);
}

// In this order, so that a call that nothing else refers to touches only the start.
#[repr(C)]
pub(super) struct Slot<C: Contents> {
    word: AtomicU64,
    pub(super) label: C::Label,
    job: UnsafeCell<Option<C::Job>>,
    observers: Mutex<C::Observers>,
    failure: UnsafeCell<Option<C::Failure>>,
    value: UnsafeCell<Option<C::Value>>,
}

impl<C: Contents> Slot<C> {
    pub(super) fn new(label: C::Label) -> Box<Self> {
        Box::new(Self {
            word: AtomicU64::new(0),
            label,
            job: UnsafeCell::new(None),
            observers: Mutex::default(),
            failure: UnsafeCell::new(None),
            value: UnsafeCell::new(None),
        })
    }

    /// `N` references to a call that has gone out. One that is `cancellable` is `Sent`.
    #[inline]
    pub(super) fn share<const N: usize>(self: Box<Self>, cancellable: bool) -> [Ref<C>; N] {
        self.into_refs(if cancellable { Phase::Sent } else { Phase::Started } as u64)
    }

    #[inline]
    fn into_refs<const N: usize>(self: Box<Self>, state: u64) -> [Ref<C>; N] {
        self.word.store(N as u64 * REFERENCE + state, Relaxed);
        let slot = NonNull::from(Box::leak(self));
        std::array::from_fn(|_| Ref(slot))
    }
}

/// A counted reference to a slot.
pub(super) struct Ref<C: Contents>(NonNull<Slot<C>>);

// SAFETY: `Contents` asks for `Sync` of what is shared and `Send` of what one thread owns at a time, and
// the rules of access give each cell one owner or only readers.
unsafe impl<C: Contents> Send for Ref<C> {}
// SAFETY: as for `Send`.
unsafe impl<C: Contents> Sync for Ref<C> {}

/// What the thread that ended a call must still see to.
pub(super) struct Remains<C: Contents> {
    /// Set if the call was `Waiting`.
    pub(super) job: Option<C::Job>,
    pub(super) observers: Option<C::Observers>,
}

impl<C: Contents> Ref<C> {
    /// A call with one blocker, which its maker removes once it has added the others.
    pub(super) fn staging(slot: Box<Slot<C>>) -> (Self, Permit<C>) {
        let [call, permit] = slot.into_refs(BLOCKER + Phase::Staging as u64);
        (call, Permit(permit))
    }

    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    #[inline]
    pub(super) fn phase(&self) -> Phase {
        Phase::of(self.word.load(Acquire))
    }

    /// The slot, empty for another call, if these are its only references and it has never been
    /// observed. This takes no locked instruction.
    #[inline]
    pub(super) fn reunite(self, other: Self) -> Result<Box<Slot<C>>, (Self, Self)> {
        // `Sent` and `Started` differ in the lowest bit.
        let unshared = 2 * REFERENCE + Phase::Started as u64;
        if !self.is(&other) || self.word.load(Acquire) | 1 != unshared {
            return Err((self, other));
        }
        let slot = ManuallyDrop::new((self, other)).0.0;
        // SAFETY: it came from a box, both of its references end here, and the load has seen every
        // other one dropped.
        Ok(unsafe { Box::from_raw(slot.as_ptr()) })
    }

    /// Adds a blocker, and returns a reference for it to hold. That bounds the number of blockers.
    pub(super) fn block(&self) -> Self {
        self.add(BLOCKER + REFERENCE)
    }

    /// Removes a blocker. Returns whether it was the last of a call that has not ended.
    pub(super) fn unblock(&self) -> bool {
        let fewer = |word| (word & BLOCKERS != 0).then(|| word - BLOCKER);
        let before = self.word.fetch_update(AcqRel, Acquire, fewer);
        before.is_ok_and(|word| word & BLOCKERS == BLOCKER && Phase::of(word) < Phase::Ending)
    }

    /// Whether it is `Waiting`, with no blocker.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.word.load(Acquire) & (BLOCKERS | PHASE) == Phase::Waiting as u64
    }

    /// Takes the job of a call that [is ready](Self::is_ready).
    pub(super) fn take_job(self) -> Result<(Permit<C>, C::Job), Self> {
        if self.advance(Phase::Staging, |word| word & (BLOCKERS | PHASE) == 0).is_none() {
            return Err(self);
        }
        // SAFETY: rule 2.
        let job = self.job.with_mut(|job| unsafe { (*job).take() });
        Ok((Permit(self), job.expect("a waiting call has its job")))
    }

    /// Moves a call in flight back to `Staging`, unless it is pinned.
    pub(super) fn take_back(self) -> Result<Permit<C>, Self> {
        let may = |word| word & PINNED == 0 && Phase::of(word).is_in_flight();
        match self.advance(Phase::Staging, may) {
            Some(_) => Ok(Permit(self)),
            None => Err(self),
        }
    }

    pub(super) fn pin(&self) {
        self.word.fetch_or(PINNED, AcqRel);
    }

    /// Pins and marks a call, if it is in flight. The thread that ends it then sees the mark.
    pub(super) fn mark_killed(&self) -> bool {
        let mark = |word| Phase::of(word).is_in_flight().then_some(word | PINNED | KILLED);
        self.word.fetch_update(AcqRel, Acquire, mark).is_ok()
    }

    #[inline]
    pub(super) fn is_killed(&self) -> bool {
        self.word.load(Acquire) & KILLED != 0
    }

    /// Ends the call, unless it is past the phase `latest`.
    pub(super) fn end(
        &self,
        latest: Phase,
        result: Result<Option<C::Value>, C::Failure>,
    ) -> Option<Remains<C>> {
        let latest = latest.min(Phase::Started);
        let before = self.advance(Phase::Ending, |word| Phase::of(word) <= latest)?;
        // SAFETY: rule 3. The cells are empty, so no destructor runs.
        unsafe {
            match result {
                Ok(None) => {}
                Ok(value) => self.value.with_mut(|cell| cell.write(value)),
                Err(failure) => self.failure.with_mut(|cell| cell.write(Some(failure))),
            }
        }
        // SAFETY: rule 2.
        let take_job = || self.job.with_mut(|job| unsafe { (*job).take() });
        let job = (before == Phase::Waiting).then(take_job).flatten();
        let word = self.word.fetch_add(Phase::Ended as u64 - Phase::Ending as u64, AcqRel);
        let observers = (word & OBSERVED != 0).then(|| self.with_observers(mem::take));
        Some(Remains { job, observers })
    }

    /// Lets `add` add an observer, unless the call has ended.
    pub(super) fn observe<T>(&self, add: impl FnOnce(&mut C::Observers) -> T) -> Option<T> {
        self.with_observers(|observers| {
            let word = self.word.fetch_or(OBSERVED, AcqRel);
            (Phase::of(word) != Phase::Ended).then(|| add(observers))
        })
    }

    /// How it ended, if it has.
    #[inline]
    pub(super) fn result(&self) -> Option<Result<(), &C::Failure>> {
        // SAFETY: rule 4.
        let read =
            || self.failure.with(|failure| unsafe { &*failure }.as_ref().map_or(Ok(()), Err));
        (self.phase() == Phase::Ended).then(read)
    }

    /// The value of a call that has ended well, once.
    pub(super) fn take_value(&self) -> Option<C::Value> {
        let first = self.phase() == Phase::Ended && self.word.fetch_or(TAKEN, Relaxed) & TAKEN == 0;
        // SAFETY: rule 4.
        first.then(|| self.value.with_mut(|value| unsafe { (*value).take() }))?
    }

    /// Keeps a failure from being [reported](Contents::report).
    pub(super) fn mark_seen(&self) {
        self.word.fetch_or(SEEN, Relaxed);
    }

    fn with_observers<T>(&self, change: impl FnOnce(&mut C::Observers) -> T) -> T {
        change(&mut self.observers.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns the phase that it left.
    #[inline]
    fn advance(&self, to: Phase, may: impl Fn(u64) -> bool) -> Option<Phase> {
        let next = |word| may(word).then_some(word & !PHASE | to as u64);
        self.word.fetch_update(AcqRel, Acquire, next).ok().map(Phase::of)
    }

    #[inline]
    fn add(&self, counts: u64) -> Self {
        // As in `Arc`: only leaked references get this far, and a count that wrapped would free the slot.
        if self.word.fetch_add(counts, Relaxed) > u64::MAX / 2 {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl<C: Contents> Deref for Ref<C> {
    type Target = Slot<C>;

    #[inline]
    fn deref(&self) -> &Slot<C> {
        // SAFETY: this reference is counted, so the slot lives.
        unsafe { self.0.as_ref() }
    }
}

impl<C: Contents> Clone for Ref<C> {
    #[inline]
    fn clone(&self) -> Self {
        self.add(REFERENCE)
    }
}

impl<C: Contents> Drop for Ref<C> {
    fn drop(&mut self) {
        let word = self.word.fetch_sub(REFERENCE, Release);
        if word >= 2 * REFERENCE {
            return;
        }
        if let (Some(Err(failure)), 0) = (self.result(), word & SEEN) {
            C::report(failure);
        }
        // SAFETY: it came from a box, this was its last reference, and the load in `result` has seen
        // every other one dropped.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The right to move a call out of `Staging`.
pub(super) struct Permit<C: Contents>(Ref<C>);

impl<C: Contents> Permit<C> {
    pub(super) fn call(&self) -> &Ref<C> {
        &self.0
    }

    /// Has the call wait with its job. If it has ended meanwhile, both come back.
    pub(super) fn put_back(self, job: C::Job) -> Result<(), (Ref<C>, C::Job)> {
        // SAFETY: rule 1.
        self.0.job.with_mut(|cell| unsafe { *cell = Some(job) });
        if self.0.advance(Phase::Waiting, |word| Phase::of(word) == Phase::Staging).is_some() {
            return Ok(());
        }
        // SAFETY: rule 1.
        let job = self.0.job.with_mut(|cell| unsafe { (*cell).take() });
        Err((self.0, job.expect("it was just put there")))
    }

    /// Lets the call go out. It is an error if it has ended meanwhile.
    pub(super) fn commit(self, cancellable: bool) -> Result<Ref<C>, Ref<C>> {
        let to = if cancellable { Phase::Sent } else { Phase::Started };
        match self.0.advance(to, |word| Phase::of(word) == Phase::Staging) {
            Some(_) => Ok(self.0),
            None => Err(self.0),
        }
    }
}

/// loom reports any two accesses to a cell that the word does not order.
#[cfg(all(loom, test))]
mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    /// A leaked `Arc` fails a loom test, so these show that everything is dropped.
    enum Counted {}

    impl Contents for Counted {
        type Label = Arc<()>;
        type Job = Arc<()>;
        type Value = Arc<u8>;
        type Failure = u8;
        type Observers = Vec<u8>;

        fn report(_: &u8) {}
    }

    fn waiting() -> Ref<Counted> {
        let (call, permit) = Ref::staging(Slot::new(Arc::new(())));
        assert!(permit.put_back(Arc::new(())).is_ok());
        call
    }

    fn cancel_on_a_thread(call: &Ref<Counted>) -> thread::JoinHandle<Option<bool>> {
        let call = call.clone();
        thread::spawn(move || call.end(Phase::Staging, Err(1)).map(|left| left.job.is_some()))
    }

    #[test]
    fn a_call_is_either_cancelled_or_sent_and_one_side_gets_its_job() {
        loom::model(|| {
            let call = waiting();
            let cancel = cancel_on_a_thread(&call);
            call.unblock();
            let taken = call.take_job().ok().map(|(permit, _job)| permit.commit(true).is_ok());
            let cancelled = cancel.join().unwrap();
            assert_ne!(cancelled.is_some(), taken == Some(true));
            assert_ne!(cancelled == Some(true), taken.is_some());
        });
    }

    #[test]
    fn a_job_that_is_put_back_goes_to_one_side() {
        loom::model(|| {
            let (call, permit) = Ref::<Counted>::staging(Slot::new(Arc::new(())));
            let cancel = cancel_on_a_thread(&call);
            let came_back = permit.put_back(Arc::new(())).is_err();
            assert_eq!(cancel.join().unwrap(), Some(!came_back));
        });
    }

    #[test]
    fn a_call_that_is_marked_killed_is_not_taken_back_and_whoever_ends_it_sees_the_mark() {
        loom::model(|| {
            let [call, sent] = Slot::<Counted>::new(Arc::new(())).share(true);
            let killer = thread::spawn(move || call.mark_killed());
            let is_taken_back = sent.take_back().is_ok();
            assert_ne!(killer.join().unwrap(), is_taken_back);
        });
        loom::model(|| {
            let [call, sent] = Slot::<Counted>::new(Arc::new(())).share(true);
            let killer = thread::spawn(move || call.mark_killed());
            sent.end(Phase::Started, Ok(None));
            assert_eq!(sent.is_killed(), killer.join().unwrap());
        });
    }

    #[test]
    fn only_the_last_blocker_makes_a_call_ready() {
        loom::model(|| {
            let call = waiting();
            let blocker = call.block();
            let other = thread::spawn(move || blocker.unblock());
            assert_ne!(call.unblock(), other.join().unwrap());
            assert!(call.take_job().is_ok());
        });
    }

    #[test]
    fn an_observer_is_told_or_else_finds_the_result() {
        loom::model(|| {
            let [call, sent] = Slot::<Counted>::new(Arc::new(())).share(true);
            let reader = thread::spawn(move || {
                sent.end(Phase::Started, Ok(Some(Arc::new(7)))).unwrap().observers
            });
            let observed = call.observe(|observers| observers.push(1)).is_some();
            if !observed {
                assert_eq!(*call.take_value().unwrap(), 7);
            }
            assert_eq!(reader.join().unwrap().unwrap_or_default().len(), usize::from(observed));
        });
    }

    #[test]
    fn a_reply_and_a_withdrawal_end_a_call_once() {
        loom::model(|| {
            let [call, sent] = Slot::<Counted>::new(Arc::new(())).share(true);
            let reader = thread::spawn(move || sent.end(Phase::Started, Err(2)).is_some());
            let withdrawn = call.end(Phase::Sent, Err(1)).is_some();
            let early = call.result().map(|result| *result.unwrap_err());
            assert_ne!(withdrawn, reader.join().unwrap());
            let expected = if withdrawn { 1 } else { 2 };
            assert!(early.is_none_or(|failure| failure == expected));
            assert_eq!(call.result(), Some(Err(&expected)));
        });
    }

    #[test]
    fn a_slot_is_reused_only_if_nothing_else_knows_it() {
        for observes in [false, true] {
            loom::model(move || {
                let [call, sent] = Slot::<Counted>::new(Arc::new(())).share(true);
                let event = call.clone();
                let other = thread::spawn(move || {
                    observes.then(|| event.observe(|observers| observers.push(1)));
                });
                if let Ok(slot) = call.reunite(sent) {
                    assert!(!observes);
                    let [next] = slot.share(false);
                    assert!(next.end(Phase::Started, Err(1)).unwrap().observers.is_none());
                }
                other.join().unwrap();
            });
        }
    }
}
