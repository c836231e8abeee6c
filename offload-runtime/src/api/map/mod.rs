//! `Pool::map`: a call for each input, with only so many under way.

mod calls;

use std::collections::BTreeMap;
use std::fmt;
use std::iter::{Fuse, FusedIterator};
use std::sync::Arc;

use self::calls::{Calls, Ended};
use super::call::Call;
use super::call_handle::CallHandle;
use crate::Result;
use crate::schedule::mapping::Mapping;
use crate::schedule::object;
use crate::schedule::place::Target;
use crate::schedule::pool::Pool;
use crate::schedule::pool::window::Charge;
use crate::schedule::route::Placement;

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
        let mapping = Mapping::new(pool, object::new_id());
        let placement = Placement::overriding(Target::Map(mapping.clone()));
        let (calls, early) = (Calls::new(mapping), BTreeMap::new());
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
