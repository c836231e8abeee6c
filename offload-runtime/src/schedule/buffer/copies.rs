//! Coherence: which ranges of a buffer are current where, and moving those that are not.
//!
//! The *home* is the source's memory, which local sinks share. Any other sink has a copy. Data moves
//! between a copy and the home, only when it is stale where it is needed.

use std::ops::Range;
use std::slice;
use std::sync::{Arc, Weak};

use super::home::Home;
use super::ranges::Ranges;
use crate::schedule::sink::{Evacuate, Sink};
use crate::{Error, Result, trace};

struct Copy {
    sink: Arc<Sink>,
    current: Ranges,
}

pub(super) struct Copies {
    home: Ranges,
    remote: Vec<Copy>,
    /// The sinks that have mapped the home.
    local: Vec<Weak<Sink>>,
    /// Whether nothing has been written, so that a new copy is current from the start.
    all_zeros: bool,
    /// Whether no sink has ever had a copy, so that there are no ranges to keep.
    is_all_at_home: bool,
    /// The buffer, for the sinks that have a copy.
    owner: Weak<dyn Evacuate>,
}

impl Copies {
    pub(super) fn zeroed(len: usize, owner: Weak<dyn Evacuate>) -> Self {
        Self {
            home: Ranges::of(0..len),
            remote: Vec::new(),
            local: Vec::new(),
            all_zeros: true,
            is_all_at_home: true,
            owner,
        }
    }

    /// Forgets the copies in dead sinks. It fails if one held the only current data of some range.
    #[inline]
    pub(super) fn forget_the_dead(&mut self, len: usize) -> Result<()> {
        if self.remote.is_empty() {
            return Ok(());
        }
        let Some(dead) = self.remote.extract_if(.., |copy| copy.sink.is_dead()).last() else {
            return Ok(());
        };
        match self.nowhere(len).is_empty() {
            true => Ok(()),
            false => Err(lost(&dead.sink.death())),
        }
    }

    fn nowhere(&self, len: usize) -> Vec<Range<usize>> {
        let mut anywhere = self.home.clone();
        self.remote
            .iter()
            .flat_map(|copy| copy.current.present(0..len))
            .for_each(|r| anywhere.insert(r));
        anywhere.missing(0..len)
    }

    /// Takes what the home has for the ranges that were lost.
    pub(super) fn accept_losses(&mut self, len: usize) {
        let _ = self.forget_the_dead(len);
        self.nowhere(len).into_iter().for_each(|range| self.home.insert(range));
    }

    /// What must move before `sink` can use the buffer.
    #[inline]
    pub(super) fn stale_in(&mut self, home: &Home, sink: &Arc<Sink>) -> Vec<Range<usize>> {
        let copy = self.enrol(home, sink);
        let current = copy.map_or(&self.home, |copy| &self.remote[copy].current);
        if self.is_all_at_home || current.covers(&(0..home.len)) {
            Vec::new()
        } else {
            current.missing(0..home.len)
        }
    }

    /// Notes that `sink` uses the buffer. Returns the index of its copy, if it needs one.
    #[inline]
    fn enrol(&mut self, home: &Home, sink: &Arc<Sink>) -> Option<usize> {
        if self.local.iter().any(|known| known.as_ptr() == Arc::as_ptr(sink)) {
            return None;
        }
        if sink.link.memory().is_none() {
            self.local.retain(|known| known.upgrade().is_some_and(|known| !known.is_dead()));
            self.local.push(Arc::downgrade(sink));
            return None;
        }
        self.remote.iter().position(|copy| Arc::ptr_eq(&copy.sink, sink)).or_else(|| {
            self.is_all_at_home = false;
            sink.holdings().copies.insert(home.id(), self.owner.clone());
            let current = Ranges::of(0..if self.all_zeros { home.len } else { 0 });
            self.remote.push(Copy { sink: sink.clone(), current });
            Some(self.remote.len() - 1)
        })
    }

    /// Sends `sink` the ranges that are `stale` there, if it has a copy. They must be current at home.
    pub(super) fn update(
        &mut self,
        home: &Home,
        sink: &Arc<Sink>,
        stale: &[Range<usize>],
    ) -> Result<()> {
        if let Some(copy) = self.enrol(home, sink) {
            // SAFETY: a writer must wait for the claim of the call that this is for.
            let upload = || unsafe { home.upload(sink, stale) };
            trace::transfer("upload", sink.pid, total(stale), upload)?;
            self.remote[copy].current.insert(0..home.len);
        }
        Ok(())
    }

    /// Makes `ranges` current at home. It fails if some of them are lost.
    pub(super) fn fetch(&mut self, home: &Home, ranges: &[Range<usize>]) -> Result<()> {
        let mut failure = None;
        for copy in 0..self.remote.len() {
            failure = self.fetch_from(home, copy, ranges).err().or(failure);
        }
        match failure.filter(|_| self.stale_at_home(ranges).next().is_some()) {
            Some(cause) => Err(lost(&cause)),
            None => Ok(()),
        }
    }

    fn stale_at_home(&self, within: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
        within.iter().flat_map(|range| self.home.missing(range.clone()))
    }

    fn fetch_from(&mut self, home: &Home, copy: usize, within: &[Range<usize>]) -> Result<()> {
        let Copy { sink, current } = &self.remote[copy];
        let ranges: Vec<_> =
            self.stale_at_home(within).flat_map(|gap| current.present(gap)).collect();
        if !ranges.is_empty() {
            // SAFETY: the ranges are disjoint and stale at home, so nobody has them mapped.
            let download = || unsafe { home.download(sink, &ranges) };
            trace::transfer("download", sink.pid, total(&ranges), download)?;
            ranges.into_iter().for_each(|range| self.home.insert(range));
        }
        Ok(())
    }

    /// Fetches all that is current in `sink` and not at home.
    pub(super) fn evacuate(&mut self, home: &Home, sink: &Sink) {
        if let Some(copy) = self.remote.iter().position(|copy| std::ptr::eq(&*copy.sink, sink)) {
            // If this fails, the loss is found when the buffer is next used.
            let _ = self.fetch_from(home, copy, slice::from_ref(&(0..home.len)));
        }
    }

    /// Notes that `range` is about to be written, in `sink` or else at home.
    pub(super) fn will_write(&mut self, sink: Option<&Arc<Sink>>, range: Range<usize>) {
        self.all_zeros = false;
        if self.is_all_at_home {
            return;
        }
        let writer = sink.filter(|sink| sink.link.memory().is_some());
        let others = self
            .remote
            .iter_mut()
            .filter(|copy| writer.is_none_or(|w| !Arc::ptr_eq(w, &copy.sink)));
        others.for_each(|copy| copy.current.remove(range.clone()));
        if writer.is_some() { self.home.remove(range) } else { self.home.insert(range) }
    }

    /// Every sink that has the buffer.
    pub(super) fn sinks(&self) -> impl Iterator<Item = Arc<Sink>> {
        let remote = self.remote.iter().map(|copy| copy.sink.clone());
        remote.chain(self.local.iter().filter_map(Weak::upgrade))
    }
}

fn total(ranges: &[Range<usize>]) -> usize {
    ranges.iter().map(Range::len).sum()
}

fn lost(cause: &Error) -> Error {
    cause.context("its only current copy was lost")
}
