//! `Pool::map`: a call for each input, with only so many under way.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::iter::{Fuse, FusedIterator};
use std::sync::Arc;
use std::time::{Duration, Instant};

use offload_sink::process::{Role, role};

use super::call::Call;
use super::call_handle::CallHandle;
use crate::Result;
use crate::schedule::mapping::Mapping;
use crate::schedule::place::Target;
use crate::schedule::pool::Pool;
use crate::schedule::pool::window::{Charge, Window};
use crate::schedule::route::Placement;
use crate::schedule::watcher::Watcher;

/// How often a map that waits looks whether its pool has grown.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A [`Call`] or a [`CallHandle`].
#[diagnostic::on_unimplemented(
    message = "this closure must return a `Call` or a `CallHandle`, and not `{Self}`",
    label = "call the function's `_call` sibling here"
)]
pub trait Spawn<'out> {
    type Output;

    fn into_handle(self) -> CallHandle<'out, Self::Output>;
}

impl<'out, R> Spawn<'out> for Call<'_, 'out, R> {
    type Output = R;

    #[inline]
    fn into_handle(self) -> CallHandle<'out, R> {
        self.spawn()
    }
}

impl<'out, R> Spawn<'out> for CallHandle<'out, R> {
    type Output = R;

    #[inline]
    fn into_handle(self) -> Self {
        self
    }
}

/// The iterator that [`Pool::map`](crate::Pool::map) returns. It gives the results in the order of the
/// inputs.
///
/// Dropping it cancels the calls that have not started, and waits for the sinks to confirm that.
#[must_use = "iterators are lazy"]
pub struct Map<'out, I, F, R> {
    inputs: Fuse<I>,
    call: F,
    placement: Placement,
    calls: Calls<'out, R>,
    /// The results that came before their turn, by index.
    early: BTreeMap<usize, (Result<R>, Charge)>,
    /// How many results it has given.
    given: usize,
}

/// The iterator that [`Map::unordered`] returns.
#[must_use = "iterators are lazy"]
pub struct Unordered<'out, I, F, R>(Map<'out, I, F, R>);

impl<'out, I: Iterator, F, R> Map<'out, I, F, R> {
    pub(super) fn new(pool: Arc<Pool>, inputs: I, call: F) -> Self {
        let mapping = Mapping::new(pool);
        let placement = Placement::overriding(Target::Map(mapping.clone()));
        let (window, samples, fresh, watched, watcher, early) = Default::default();
        let calls =
            Calls { mapping, window, made: 0, next_sample: 0, samples, fresh, watched, watcher };
        Self { inputs: inputs.fuse(), call, placement, calls, early, given: 0 }
    }

    /// Gives the results as their calls end, each with the index of its input. A slow call then holds
    /// up no other result.
    pub fn unordered(self) -> Unordered<'out, I, F, R> {
        Unordered(self)
    }
}

impl<'out, I: Iterator, F: FnMut(I::Item) -> C, C: Spawn<'out, Output = R>, R> Map<'out, I, F, R> {
    /// Makes the calls for which there is room, and waits for any to end.
    #[inline]
    fn next_ended(&mut self) -> Option<Ended<R>> {
        loop {
            self.make_calls();
            if self.calls.is_empty() {
                return None;
            }
            if let Some(ended) = self.calls.wait() {
                return Some(ended);
            }
        }
    }

    #[inline(always)]
    fn make_calls(&mut self) {
        while self.calls.has_room()
            && let Some(input) = self.inputs.next()
        {
            self.calls.begin();
            self.placement.enter(|| self.calls.push((self.call)(input).into_handle()));
        }
    }

    #[inline]
    fn give(&mut self, result: Result<R>, charge: Charge) -> Result<R> {
        self.calls.window.hand_over(charge);
        self.given += 1;
        result
    }
}

impl<'out, I: Iterator, F: FnMut(I::Item) -> C, C: Spawn<'out, Output = R>, R> Iterator
    for Map<'out, I, F, R>
{
    type Item = Result<R>;

    #[inline]
    fn next(&mut self) -> Option<Result<R>> {
        if let Some(first) = self.early.first_entry().filter(|first| *first.key() == self.given) {
            let (result, charge) = first.remove();
            let result = self.give(result, charge);
            self.make_calls();
            return Some(result);
        }
        loop {
            let Ended { index, result, charge } = self.next_ended()?;
            if index == self.given {
                return Some(self.give(result, charge));
            }
            self.early.insert(index, (result, charge));
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let ((least, most), held) = (self.inputs.size_hint(), self.calls.made - self.given);
        (least.saturating_add(held), most.and_then(|most| most.checked_add(held)))
    }
}

impl<'out, I: Iterator, F: FnMut(I::Item) -> C, C: Spawn<'out, Output = R>, R> Iterator
    for Unordered<'out, I, F, R>
{
    type Item = (usize, Result<R>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let Ended { index, result, charge } = match self.0.early.pop_first() {
            Some((index, (result, charge))) => Ended { index, result, charge },
            None => self.0.next_ended()?,
        };
        Some((index, self.0.give(result, charge)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<I: ExactSizeIterator, F, R> ExactSizeIterator for Map<'_, I, F, R> where Self: Iterator {}

impl<I: ExactSizeIterator, F, R> ExactSizeIterator for Unordered<'_, I, F, R> where Self: Iterator {}

impl<I, F, R> FusedIterator for Map<'_, I, F, R> where Self: Iterator {}

impl<I, F, R> FusedIterator for Unordered<'_, I, F, R> where Self: Iterator {}

impl<I, F, R> fmt::Debug for Map<'_, I, F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (calls, results) = (self.calls.made, self.given);
        f.debug_struct("Map")
            .field("calls", &calls)
            .field("results", &results)
            .finish_non_exhaustive()
    }
}

impl<I, F, R> fmt::Debug for Unordered<'_, I, F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unordered").field(&self.0).finish()
    }
}

/// The calls of a map that have no result yet.
///
/// While results come without a sleep, this thread reads them itself, oldest first. Before it sleeps, it
/// has every call watched, since the end of any makes room for another.
struct Calls<'out, R> {
    mapping: Arc<Mapping>,
    window: Window,
    made: usize,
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

struct Ended<R> {
    index: usize,
    result: Result<R>,
    charge: Charge,
}

impl<'out, R> Calls<'out, R> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.watched.is_empty()
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.window.has_room(self.processes())
    }

    #[inline]
    fn processes(&self) -> usize {
        self.mapping.pool.size().max(1)
    }

    /// Gets ready for the next call. About one is timed for each round of a lane.
    #[inline]
    fn begin(&mut self) {
        let lead = self.window.lead();
        self.mapping.set_lead(lead);
        if self.made >= self.next_sample && self.window.is_nearly_full(self.processes()) {
            self.next_sample = self.made + usize::from(lead);
            self.samples.push((self.made, Instant::now(), lead));
        }
    }

    #[inline(always)]
    fn push(&mut self, handle: CallHandle<'out, R>) {
        let charge = self.window.start(self.mapping.last_size());
        self.fresh.push_back(Running { handle, charge });
        self.made += 1;
    }

    /// A call that ends within a while. There must be one.
    #[inline]
    fn wait(&mut self) -> Option<Ended<R>> {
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
