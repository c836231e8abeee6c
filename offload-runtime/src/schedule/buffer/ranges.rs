//! A set of byte ranges.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges that do not touch, as a map from start to end.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranges(BTreeMap<usize, usize>);

impl Ranges {
    pub(super) fn of(range: Range<usize>) -> Self {
        let mut ranges = Self::default();
        ranges.insert(range);
        ranges
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes the parts of `within` that are in the set, and returns them.
    pub(super) fn take(&mut self, within: Range<usize>) -> Vec<Range<usize>> {
        let taken = self.present(within.clone()).collect();
        self.remove(within);
        taken
    }

    /// The parts of `within` that are in the set.
    pub(super) fn present(&self, within: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first =
            self.0.range(..=within.start).next_back().map_or(within.start, |(&start, _)| start);
        let clip =
            move |(&start, &end): (&usize, &usize)| start.max(within.start)..end.min(within.end);
        self.0.range(first..within.end).map(clip).filter(|range| !range.is_empty())
    }

    /// Whether all of `range` is in the set.
    pub(super) fn covers(&self, range: &Range<usize>) -> bool {
        let around = self.0.range(..=range.start).next_back();
        range.is_empty() || around.is_some_and(|(_, &end)| end >= range.end)
    }

    /// The parts of `within` that are not.
    pub(super) fn missing(&self, within: Range<usize>) -> Vec<Range<usize>> {
        let mut from = within.start;
        let gap_before = |range: Range<usize>| std::mem::replace(&mut from, range.end)..range.start;
        let end = within.end..within.end;
        self.present(within).chain([end]).map(gap_before).filter(|gap| !gap.is_empty()).collect()
    }

    pub(super) fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        if self.covers(&(start..end)) {
            return;
        }
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back()
            && other_end >= start
        {
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    pub(super) fn remove(&mut self, range: Range<usize>) {
        while let Some((&start, &end)) = self.0.range(..range.end).next_back()
            && end > range.start
            && !range.is_empty()
        {
            self.0.remove(&start);
            let kept = [(start, range.start), (range.end, end)];
            self.0.extend(kept.into_iter().filter(|(start, end)| start < end));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_three_changes_match_a_bit_mask() {
        const LEN: usize = 5;
        let ranges: Vec<_> = (0..=LEN).flat_map(|a| (a..=LEN).map(move |b| a..b)).collect();
        let mask = |range: &Range<usize>| range.clone().fold(0u8, |mask, bit| mask | 1 << bit);
        for (a, b) in ranges.iter().flat_map(|a| ranges.iter().map(move |b| (a, b))) {
            for c in &ranges {
                let mut set = Ranges::of(a.clone());
                set.insert(b.clone());
                set.remove(c.clone());
                let expected = (mask(a) | mask(b)) & !mask(c);
                for within in &ranges {
                    let present: u8 = set.present(within.clone()).map(|r| mask(&r)).sum();
                    let missing: u8 = set.missing(within.clone()).iter().map(mask).sum();
                    assert_eq!(
                        (present, missing),
                        (expected & mask(within), !expected & mask(within))
                    );
                    assert_eq!(set.covers(within), missing == 0);
                }
            }
        }
    }
}
