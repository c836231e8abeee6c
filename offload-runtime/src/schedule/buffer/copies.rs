//! Coherence: which ranges of a buffer are current where, and moving those that are not.
//!
//! The *home* is the source's memory, which local sinks share. Any other sink has a copy. Data moves
//! only when it is stale where it is needed: between a copy and the home, or between sinks that reach each other.

use std::ops::Range;
use std::slice;
use std::sync::{Arc, Weak};

use super::home::Home;
use super::ranges::Ranges;
use crate::schedule::locality::Locality;
use crate::schedule::peers;
use crate::schedule::sink::{Evacuate, Sink};
use crate::sink_side::buffers::PULL;
use crate::{Error, Result, trace};

struct Copy {
    sink: Arc<Sink>,
    current: Ranges,
}

/// Who holds a buffer's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Home,
    /// The copy with this index.
    Copy(usize),
}

/// Ranges whose only current data is gone. They now count as current at home, with older values.
pub(super) struct Loss {
    pub(super) ranges: Vec<Range<usize>>,
    pub(super) cause: Error,
}

pub(super) struct Copies {
    home: Ranges,
    remote: Vec<Copy>,
    /// The sinks that have mapped the home.
    local: Vec<Weak<Sink>>,
    /// What has never been written, and so is current in a new copy.
    zeros: Ranges,
    /// What has been discarded, and not used since. Its next user keeps whatever it has there.
    discarded: Ranges,
    /// What has no memory at home yet.
    uncommitted: Ranges,
    /// Whether no sink has ever had a copy, so that all is current at home.
    is_all_at_home: bool,
    /// The buffer, for the sinks that have a copy.
    store: Weak<dyn Evacuate>,
}

impl Copies {
    pub(super) fn zeroed(len: usize, store: Weak<dyn Evacuate>) -> Self {
        Self {
            home: Ranges::of(0..len),
            remote: Vec::new(),
            local: Vec::new(),
            zeros: Ranges::of(0..len),
            discarded: Ranges::default(),
            uncommitted: Ranges::of(0..len),
            is_all_at_home: true,
            store,
        }
    }

    /// Forgets the copies in dead sinks.
    #[inline]
    pub(super) fn forget_the_dead(&mut self, len: usize) -> Option<Loss> {
        if self.remote.is_empty() {
            return None;
        }
        let dead = self.remote.extract_if(.., |copy| copy.sink.is_dead()).last()?;
        let mut anywhere = self.home.clone();
        let in_copies = self.remote.iter().flat_map(|copy| copy.current.present(0..len));
        in_copies.for_each(|range| anywhere.insert(range));
        self.give_up(anywhere.missing(0..len), &dead.sink.death())
    }

    fn give_up(&mut self, ranges: Vec<Range<usize>>, cause: &Error) -> Option<Loss> {
        ranges.iter().for_each(|range| self.will_write(Holder::Home, range.clone()));
        (!ranges.is_empty())
            .then(|| Loss { ranges, cause: cause.context("its only current copy was lost") })
    }

    /// Notes that `sink` uses the buffer, and tells whose bytes it uses.
    #[inline]
    pub(super) fn enrol(&mut self, home: &Home, sink: &Arc<Sink>) -> Holder {
        if self.local.iter().any(|known| known.as_ptr() == Arc::as_ptr(sink)) {
            return Holder::Home;
        }
        if sink.link.memory().is_none() {
            self.local.retain(|known| known.upgrade().is_some_and(|known| !known.is_dead()));
            self.local.push(Arc::downgrade(sink));
            return Holder::Home;
        }
        let known = self.remote.iter().position(|copy| Arc::ptr_eq(&copy.sink, sink));
        Holder::Copy(known.unwrap_or_else(|| {
            self.is_all_at_home = false;
            sink.holdings().copies.insert(home.name(), self.store.clone());
            self.remote.push(Copy { sink: sink.clone(), current: self.zeros.clone() });
            self.remote.len() - 1
        }))
    }

    /// Whether any range can be used at home as it is.
    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        self.is_all_at_home && self.uncommitted.is_empty() && self.discarded.is_empty()
    }

    /// What must move before `holder` can use `range`. It takes over what has been discarded there.
    pub(super) fn stale_in(&mut self, holder: Holder, range: Range<usize>) -> Vec<Range<usize>> {
        for discarded in self.discarded.take(range.clone()) {
            self.will_write(holder, discarded);
        }
        match holder {
            Holder::Home => self.home.missing(range),
            Holder::Copy(copy) => self.remote[copy].current.missing(range),
        }
    }

    /// How many bytes of `range` have no memory at home.
    pub(super) fn uncommitted_in(&self, range: Range<usize>) -> usize {
        self.uncommitted.present(range).map(|range| range.len()).sum()
    }

    /// Backs `range` with memory at home.
    pub(super) fn commit(&mut self, home: &Home, range: Range<usize>) -> Result<()> {
        while let Some(gap) = { self.uncommitted.present(range.clone()).next() } {
            self.uncommitted.remove(gap.start..home.commit(gap)?);
        }
        Ok(())
    }

    /// Sends a copy the ranges that are `stale` there. They must be current at home, and committed.
    pub(super) fn update(
        &mut self,
        home: &Home,
        copy: usize,
        stale: &[Range<usize>],
    ) -> Result<()> {
        let Copy { sink, current } = &mut self.remote[copy];
        // SAFETY: a writer of those ranges must wait for the claim of the call that this is for.
        let upload = || unsafe { home.upload(sink, stale) };
        trace::transfer("upload", sink.pid, total(stale), upload)?;
        stale.iter().for_each(|range| current.insert(range.clone()));
        Ok(())
    }

    /// Has a copy take from its peers what it can of the ranges that are `stale` both there and at home.
    pub(super) fn pull(&mut self, home: &Home, copy: usize, stale: &[Range<usize>]) -> Result<()> {
        let sink = self.remote[copy].sink.clone();
        for peer in 0..self.remote.len() {
            let Copy { sink: peer, current } = &self.remote[peer];
            if peer.layout.big_endian != sink.layout.big_endian || !sink.reaches(peer) {
                continue;
            }
            let wanted =
                self.stale_at_home(stale).flat_map(|gap| self.remote[copy].current.missing(gap));
            let ranges: Vec<_> = wanted.flat_map(|gap| current.present(gap)).collect();
            let wanted = (home.id(), home.len, &ranges);
            if !ranges.is_empty() && peers::pull(&sink, peer, total(&ranges), &PULL, &wanted)? {
                ranges.into_iter().for_each(|range| self.remote[copy].current.insert(range));
            }
        }
        Ok(())
    }

    /// Tells how much of `range` is current in each sink.
    pub(super) fn locate(&self, range: &Range<usize>, locality: &mut Locality) {
        if self.is_all_at_home {
            return;
        }
        let held = |current: &Ranges| current.present(range.clone()).map(|it| it.len()).sum();
        self.remote.iter().for_each(|copy| locality.add(copy.sink.number, held(&copy.current)));
        let local = self.local.iter().filter_map(Weak::upgrade);
        local.for_each(|sink| locality.add(sink.number, held(&self.home)));
    }

    /// Makes `ranges` current at home, where they must be committed.
    pub(super) fn fetch(&mut self, home: &Home, ranges: &[Range<usize>]) -> Option<Loss> {
        let mut failure = None;
        for copy in 0..self.remote.len() {
            failure = self.fetch_from(home, copy, ranges).err().or(failure);
        }
        let cause = failure?;
        self.give_up(self.stale_at_home(ranges).collect(), &cause)
    }

    fn stale_at_home(&self, within: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
        within.iter().flat_map(|range| self.home.missing(range.clone()))
    }

    fn fetch_from(&mut self, home: &Home, copy: usize, within: &[Range<usize>]) -> Result<()> {
        let current = &self.remote[copy].current;
        let ranges: Vec<_> =
            self.stale_at_home(within).flat_map(|gap| current.present(gap)).collect();
        ranges.iter().try_for_each(|range| self.commit(home, range.clone()))?;
        if !ranges.is_empty() {
            let sink = &self.remote[copy].sink;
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

    /// Notes that `writer` is about to write `range`.
    #[inline]
    pub(super) fn will_write(&mut self, writer: Holder, range: Range<usize>) {
        if !(self.is_all_at_home && self.zeros.is_empty() && self.discarded.is_empty()) {
            self.leave_only_in(writer, range);
        }
    }

    fn leave_only_in(&mut self, writer: Holder, range: Range<usize>) {
        self.zeros.remove(range.clone());
        self.discarded.remove(range.clone());
        let copies = self.remote.iter_mut().enumerate();
        let copies = copies.map(|(index, copy)| (Holder::Copy(index), &mut copy.current));
        for (holder, current) in copies.chain([(Holder::Home, &mut self.home)]) {
            if holder == writer {
                current.insert(range.clone())
            } else {
                current.remove(range.clone())
            }
        }
    }

    /// Notes that the contents of `range` no longer matter.
    pub(super) fn discard(&mut self, range: Range<usize>) {
        self.will_write(Holder::Home, range.clone());
        self.discarded.insert(range);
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
