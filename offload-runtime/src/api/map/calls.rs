//! The calls of a map that have no result yet.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use offload_sink::process::{Role, role};

use crate::Result;
use crate::api::call_handle::CallHandle;
use crate::schedule::mapping::Mapping;
use crate::schedule::pool::window::{Charge, Window};
use crate::schedule::watcher::Watcher;

/// How often a map that waits looks whether its pool has grown.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// While results come without a sleep, this thread reads them itself, oldest first. Before it sleeps, it
/// has every call watched, since the end of any makes room for another.
pub(super) struct Calls<'out, R> {
    mapping: Arc<Mapping>,
    pub(super) window: Window,
    pub(super) made: usize,
    /// The index of the next call to time.
    next_sample: usize,
    /// The few that are being timed: the index of each, when it was made, and its lead.
    samples: Vec<(usize, Instant, u16)>,
    /// The latest ones, which are not watched.
    fresh: VecDeque<Running<'out, R>>,
    watched: BTreeMap<usize, Running<'out, R>>,
    watcher: Arc<Watcher>,
}

struct Running<'out, R> {
    handle: CallHandle<'out, R>,
    charge: Charge,
}

pub(super) struct Ended<R> {
    pub(super) index: usize,
    pub(super) result: Result<R>,
    pub(super) charge: Charge,
}

impl<'out, R> Calls<'out, R> {
    pub(super) fn new(mapping: Arc<Mapping>) -> Self {
        let (window, made, next_sample, samples, fresh, watched, watcher) = Default::default();
        Self { mapping, window, made, next_sample, samples, fresh, watched, watcher }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.watched.is_empty()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.window.has_room(self.processes())
    }

    #[inline]
    fn processes(&self) -> usize {
        self.mapping.pool.size().max(1)
    }

    /// Gets ready for the next call. About one is timed for each round of a lane.
    #[inline]
    pub(super) fn begin(&mut self) {
        let lead = self.window.lead();
        self.mapping.set_lead(lead);
        if self.made >= self.next_sample && self.window.is_nearly_full(self.processes()) {
            self.next_sample = self.made + usize::from(lead);
            self.samples.push((self.made, Instant::now(), lead));
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, handle: CallHandle<'out, R>) {
        let charge = self.window.start(self.mapping.last_size());
        self.window.note_kind(self.mapping.last_may_follow());
        self.fresh.push_back(Running { handle, charge });
        self.made += 1;
    }

    /// A call that ends within a while. There must be one.
    #[inline]
    pub(super) fn wait(&mut self) -> Option<Ended<R>> {
        if self.watched.is_empty() {
            let index = self.made - self.fresh.len();
            let mut oldest = self.fresh.pop_front()?;
            match oldest.handle.try_wait() {
                Some(ended) => return Some(self.end(index, oldest.charge, ended)),
                None => self.fresh.push_front(oldest),
            }
        } else if let Some(ended) = self.take_watched() {
            return Some(ended);
        }
        self.sleep()
    }

    /// One that has ended, or else the oldest if it ends without a sleep.
    fn take_watched(&mut self) -> Option<Ended<R>> {
        while let Some(index) = self.watcher.try_next() {
            if let Some(ended) = self.try_take(index) {
                return Some(ended);
            }
        }
        self.try_take(*self.watched.first_key_value()?.0)
    }

    fn try_take(&mut self, index: usize) -> Option<Ended<R>> {
        let ended = self.watched.get_mut(&index)?.handle.try_wait()?;
        let charge = self.watched.remove(&index)?.charge;
        Some(self.end(index, charge, ended))
    }

    #[inline(never)]
    fn sleep(&mut self) -> Option<Ended<R>> {
        for (index, call) in (self.made - self.fresh.len()..).zip(self.fresh.drain(..)) {
            call.handle.pending.event().watch(&self.watcher, index);
            self.watched.insert(index, call);
        }
        self.try_take(self.watcher.next(LOOK_EVERY)?)
    }

    #[inline]
    fn end(
        &mut self,
        index: usize,
        charge: Charge,
        (result, size): (Result<R>, usize),
    ) -> Ended<R> {
        if let Some(at) = self.samples.iter().position(|sample| sample.0 == index) {
            let (_, start, lead) = self.samples.swap_remove(at);
            // A failure tells little of how long calls take.
            if result.is_ok() {
                self.window.sample(lead, start.elapsed());
            }
        }
        Ended { index, result, charge: self.window.finish(charge, size + size_of::<R>()) }
    }
}

impl<R> Drop for Calls<'_, R> {
    fn drop(&mut self) {
        if role() != Role::Source {
            return;
        }
        // The latest first, so that none takes the place of one that is cancelled.
        let calls = self.watched.values().chain(&self.fresh).rev();
        if calls.fold(false, |any, call| call.handle.pending.give_up() | any) {
            self.mapping.pool.recall();
        }
    }
}
