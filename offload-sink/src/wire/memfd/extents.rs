//! Which offsets of a file are free.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Everything from `end` on is free, and so are the gaps before it, which do not touch each other.
#[derive(Default)]
pub(super) struct Extents {
    end: u64,
    /// Each gap's end, by its start.
    gaps: BTreeMap<u64, u64>,
    /// Each gap's length and start.
    by_len: BTreeSet<(u64, u64)>,
}

impl Extents {
    /// Takes `len` bytes at a multiple of `align`, from the smallest gap that has them.
    pub(super) fn take(&mut self, len: u64, align: u64) -> Option<Range<u64>> {
        let place = |from: u64| {
            let start = from.checked_next_multiple_of(align)?;
            Some(start..start.checked_add(len)?)
        };
        let in_gap = self.by_len.range((len, 0)..).find_map(|&(room, start)| {
            place(start).filter(|taken| taken.end <= start + room).zip(Some(start..start + room))
        });
        let Some((taken, gap)) = in_gap else {
            let taken = place(self.end)?;
            self.add_gap(self.end..taken.start);
            self.end = taken.end;
            return Some(taken);
        };
        self.remove_gap(gap.start);
        self.add_gap(gap.start..taken.start);
        self.add_gap(taken.end..gap.end);
        Some(taken)
    }

    pub(super) fn give_back(&mut self, Range { mut start, end }: Range<u64>) {
        if let Some((&before, _)) =
            self.gaps.range(..start).next_back().filter(|gap| *gap.1 == start)
        {
            self.remove_gap(before);
            start = before;
        }
        match self.remove_gap(end).unwrap_or(end) {
            end if end == self.end => self.end = start,
            end => self.add_gap(start..end),
        }
    }

    fn add_gap(&mut self, gap: Range<u64>) {
        if !gap.is_empty() {
            self.gaps.insert(gap.start, gap.end);
            self.by_len.insert((gap.end - gap.start, gap.start));
        }
    }

    /// Returns its end, if there is one at `start`.
    fn remove_gap(&mut self, start: u64) -> Option<u64> {
        let end = self.gaps.remove(&start)?;
        self.by_len.remove(&(end - start, start));
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_and_all_come_back() {
        let (mut extents, mut taken) = (Extents::default(), Vec::<Range<u64>>::new());
        for step in 1..3000u64 {
            let random = step.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) >> 8;
            let (len, align) = (1 + random % 13, 1 << (random / 13 % 4));
            let new = extents.take(len, align).unwrap();
            assert!(new.start % align == 0 && new.end - new.start == len && new.end < 2000);
            assert!(taken.iter().all(|old| old.end <= new.start || new.end <= old.start));
            taken.push(new);
            if taken.len() > 40 {
                extents.give_back(taken.swap_remove((random / 52 % 40) as usize));
            }
        }
        taken.into_iter().for_each(|range| extents.give_back(range));
        assert_eq!((extents.end, extents.gaps.len(), extents.by_len.len()), (0, 0, 0));
    }
}
