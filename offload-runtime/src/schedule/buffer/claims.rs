//! Who may use which bytes of a buffer, in the order in which they asked: readers together, a writer alone.
//!
//! A claim that must wait follows only the latest earlier claim that is in its way. When that one has gone,
//! it looks for another. So any number of claims take linear memory, however their ranges overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::Range;

use super::poison::Poison;
use crate::Error;
use crate::schedule::call::Blocker;
use crate::schedule::object::Claim;

/// The number that stands for all the claims that have none.
const UNNUMBERED: u64 = 0;

/// So many claims are looked at in their order, before those on every overlapping range are.
const RECENT: usize = 16;

pub(super) struct Claims {
    whole: Range<usize>,
    /// The claims on the whole that were granted at once, while none had a number. Most calls make no other.
    readers: usize,
    writer: bool,
    /// The others, granted or not, and whether they write.
    numbered: BTreeMap<u64, (Range<usize>, bool)>,
    /// The same, by their ranges.
    groups: BTreeMap<Key, Group>,
    last_number: u64,
    waiting: BTreeMap<u64, Waiting>,
    /// The number of each claim that is followed, with that of a follower.
    followers: BTreeSet<(u64, u64)>,
    pub(super) poison: Poison,
    /// How many threads wait to map the buffer.
    pub(super) sleepers: usize,
}

/// A range, sorted first by the bits in its length, which bound how far before a byte it can start.
type Key = (u32, usize, usize);

/// The numbers of the readers of one range, and of its writers.
type Group = [BTreeSet<u64>; 2];

struct Waiting {
    range: Range<usize>,
    writes: bool,
    follows: u64,
    turn: Turn,
}

/// What happens when nothing is in a claim's way any more.
enum Turn {
    Grant(Option<Blocker>),
    /// A writer that has failed poisons its range only then, as earlier calls may still read it.
    Poison(Error),
}

/// The blockers that a release sets free, for its caller to see to after the lock.
#[derive(Default)]
pub(super) struct Freed {
    pub(super) granted: Vec<Blocker>,
    _given_up: Option<Turn>,
}

fn key(range: &Range<usize>) -> Key {
    (usize::BITS - range.len().leading_zeros(), range.start, range.end)
}

impl Claims {
    pub(super) fn new(whole: Range<usize>) -> Self {
        let (numbered, groups, waiting, followers, poison) = Default::default();
        Self {
            whole,
            readers: 0,
            writer: false,
            numbered,
            groups,
            last_number: UNNUMBERED,
            waiting,
            followers,
            poison,
            sleepers: 0,
        }
    }

    /// Joins the users of `range`. A claim that must wait holds up the call of `waiter`.
    #[inline]
    pub(super) fn join(
        &mut self,
        range: &Range<usize>,
        writes: bool,
        waiter: Option<&Blocker>,
    ) -> Claim {
        if self.groups.is_empty() && *range == self.whole && !self.is_unnumbered_in_the_way(writes)
        {
            (self.writer, self.readers) = (writes, self.readers + usize::from(!writes));
            return Claim { number: UNNUMBERED, is_granted: true };
        }
        self.join_among_others(range, writes, waiter)
    }

    fn join_among_others(
        &mut self,
        range: &Range<usize>,
        writes: bool,
        waiter: Option<&Blocker>,
    ) -> Claim {
        self.last_number += 1;
        let (number, in_the_way) = (self.last_number, self.in_the_way(range, writes, u64::MAX));
        self.numbered.insert(number, (range.clone(), writes));
        self.groups.entry(key(range)).or_default()[usize::from(writes)].insert(number);
        if let Some(follows) = in_the_way {
            let turn = Turn::Grant(waiter.map(Blocker::another));
            self.wait(number, Waiting { range: range.clone(), writes, follows, turn });
        }
        Claim { number, is_granted: in_the_way.is_none() }
    }

    /// Gives up a claim, granted or not.
    #[inline]
    pub(super) fn release(
        &mut self,
        range: &Range<usize>,
        writes: bool,
        claim: Claim,
        failure: Option<&Error>,
    ) -> Freed {
        if claim.number == UNNUMBERED {
            (self.writer, self.readers) = (false, self.readers - usize::from(!writes));
            if failure.is_none() && self.groups.is_empty() {
                return Freed::default();
            }
        }
        self.release_among_others(range, writes, claim.number, failure.filter(|_| writes))
    }

    fn release_among_others(
        &mut self,
        range: &Range<usize>,
        writes: bool,
        number: u64,
        failure: Option<&Error>,
    ) -> Freed {
        let mut freed = Freed::default();
        let waiting = self.waiting.remove(&number);
        if let Some(Waiting { follows, turn, .. }) = waiting {
            self.followers.remove(&(follows, number));
            freed._given_up = Some(turn);
        }
        match (failure, &freed._given_up) {
            (Some(error), Some(_)) => {
                let turn = Turn::Poison(error.clone());
                self.advance(
                    number,
                    Waiting { range: range.clone(), writes, follows: number, turn },
                    &mut freed,
                );
            }
            _ => {
                failure.into_iter().for_each(|cause| self.poison.insert(range.clone(), cause));
                self.remove(number, range, writes);
            }
        }
        if number != UNNUMBERED || self.readers == 0 {
            self.advance_followers(number, &mut freed);
        }
        freed
    }

    /// Moves on all that follows a claim which has gone or failed, and all that follows what then goes.
    fn advance_followers(&mut self, number: u64, freed: &mut Freed) {
        let mut changed = vec![number];
        while let Some(number) = changed.pop() {
            let followers = self.followers.extract_if((number, 0)..=(number, u64::MAX), |_| true);
            for (_, follower) in Vec::from_iter(followers) {
                let waiting = self.waiting.remove(&follower).expect("a follower waits");
                changed.extend(self.advance(follower, waiting, freed).then_some(follower));
            }
        }
    }

    /// Gives a claim its turn, or another claim to follow. Returns whether it has gone.
    fn advance(&mut self, number: u64, waiting: Waiting, freed: &mut Freed) -> bool {
        let Waiting { range, writes, turn, .. } = waiting;
        match (self.in_the_way(&range, writes, number), turn) {
            (None, Turn::Grant(blocker)) => {
                freed.granted.extend(blocker);
                return false;
            }
            (None, Turn::Poison(cause)) => self.poison.insert(range.clone(), &cause),
            // So that any number of cancelled writers take no room.
            (Some(earlier), Turn::Poison(_)) if self.will_poison(earlier, &range) => {}
            (Some(follows), turn) => {
                self.wait(number, Waiting { range, writes, follows, turn });
                return false;
            }
        }
        self.remove(number, &range, writes);
        true
    }

    fn will_poison(&self, number: u64, range: &Range<usize>) -> bool {
        self.waiting
            .get(&number)
            .is_some_and(|it| matches!(it.turn, Turn::Poison(_)) && it.range == *range)
    }

    fn wait(&mut self, number: u64, waiting: Waiting) {
        self.followers.insert((waiting.follows, number));
        self.waiting.insert(number, waiting);
    }

    fn remove(&mut self, number: u64, range: &Range<usize>, writes: bool) {
        self.numbered.remove(&number);
        if let Some(group) = self.groups.get_mut(&key(range)) {
            group[usize::from(writes)].remove(&number);
            if group.iter().all(BTreeSet::is_empty) {
                self.groups.remove(&key(range));
            }
        }
    }

    /// Whether the source must wait before it reads `range`, or before it writes.
    pub(super) fn hold_up(&self, range: &Range<usize>, writes: bool) -> bool {
        self.in_the_way(range, writes, u64::MAX).is_some()
    }

    /// Whether a call whose blocker `is_wanted` waits for any of `range`.
    pub(super) fn has_waiter(
        &self,
        range: &Range<usize>,
        is_wanted: &dyn Fn(&Blocker) -> bool,
    ) -> bool {
        self.waiting.values().any(|waiting| {
            matches!(&waiting.turn, Turn::Grant(Some(blocker)) if is_wanted(blocker))
                && waiting.range.start.max(range.start) < waiting.range.end.min(range.end)
        })
    }

    #[inline]
    fn is_unnumbered_in_the_way(&self, writes: bool) -> bool {
        self.writer || (writes && self.readers > 0)
    }

    /// The latest claim before `number` that conflicts with this use of `range`.
    fn in_the_way(&self, range: &Range<usize>, writes: bool, number: u64) -> Option<u64> {
        if range.is_empty() {
            return None;
        }
        let conflicts = |(_, (other, written)): &(&u64, &(Range<usize>, bool))| {
            (writes || *written) && other.start.max(range.start) < other.end.min(range.end)
        };
        let mut earlier = self.numbered.range(..number).rev();
        let mut latest = earlier.by_ref().take(RECENT).find(conflicts).map(|(&number, _)| number);
        if latest.is_none() && earlier.next().is_some() {
            let sets = self.overlapping(range).flat_map(|group| &group[usize::from(!writes)..]);
            latest = sets.filter_map(|numbers| numbers.range(..number).next_back().copied()).max();
        }
        latest.or(self.is_unnumbered_in_the_way(writes).then_some(UNNUMBERED))
    }

    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = &Group> {
        let class_from = |bits: u32| self.groups.range((bits, 0, 0)..).next().map(|(key, _)| key.0);
        let near = move |bits: u32| {
            let reach = range.start.saturating_sub(usize::MAX >> (usize::BITS - bits));
            self.groups.range((bits, reach, 0)..(bits, range.end, 0))
        };
        let classes = iter::successors(class_from(1), move |bits| class_from(bits + 1));
        classes.flat_map(near).filter(|((_, _, end), _)| *end > range.start).map(|(_, group)| group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_wait_for_exactly_the_earlier_ones_that_conflict() {
        let mut state = 1_u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        let (mut all, mut open) = (Claims::new(0..1000), Vec::new());
        for step in 0..4000 {
            if step % 400 < 200 {
                let (start, scale, writes) = (below(1000), 2 << below(7), below(2) == 0);
                let range = start..(start + below(scale)).min(1000);
                open.push((all.join(&range, writes, None), range, writes));
            } else {
                let (claim, range, writes) = open.remove(below(open.len()));
                all.release(&range, writes, claim, None);
            }
            let Some(at) = (!open.is_empty()).then(|| below(open.len())) else { continue };
            let (claim, range, writes) = &open[at];
            let waits = open[..at].iter().any(|(_, other, written)| {
                (*writes || *written) && other.clone().any(|byte| range.contains(&byte))
            });
            assert_eq!(all.waiting.contains_key(&claim.number), waits, "step {step}");
        }
    }

    #[test]
    fn only_overlaps_wait_and_nothing_is_left_over() {
        let mut all = Claims::new(0..10);
        let claims = [(0..5, true), (5..10, true), (4..6, false), (3..3, true), (0..10, true)]
            .map(|(range, writes)| (all.join(&range, writes, None), range, writes));
        assert_eq!(
            claims.each_ref().map(|(claim, ..)| claim.is_granted),
            [true, true, false, true, false]
        );

        let failure = Error::misuse("it failed");
        for (claim, range, writes) in &claims {
            all.release(range, *writes, *claim, (range.start == 5).then_some(&failure));
        }
        assert!(all.groups.is_empty() && all.waiting.is_empty() && all.followers.is_empty());
        assert!(all.poison.cause_in(&(0..5)).is_none() && all.poison.cause_in(&(4..6)).is_some());
    }
}
