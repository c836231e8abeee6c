//! The ranges of a buffer that cannot be trusted, and why.

use std::collections::BTreeMap;
use std::ops::Range;

use super::ranges::Ranges;
use crate::Error;

#[derive(Default)]
pub(super) struct Poison {
    ranges: Ranges,
    /// Each holds for the poisoned bytes from its key on.
    causes: BTreeMap<usize, Error>,
}

impl Poison {
    /// Why some of `range` is poisoned.
    #[inline]
    pub(super) fn cause_in(&self, range: &Range<usize>) -> Option<&Error> {
        if self.ranges.is_empty() {
            return None;
        }
        let first = self.ranges.present(range.clone()).next()?.start;
        self.causes.range(..=first).next_back().map(|(_, cause)| cause)
    }

    /// What is poisoned already keeps its first cause.
    pub(super) fn insert(&mut self, range: Range<usize>, cause: &Error) {
        self.causes.extend(
            self.ranges.missing(range.clone()).into_iter().map(|gap| (gap.start, cause.clone())),
        );
        self.ranges.insert(range);
    }

    pub(super) fn clear(&mut self, range: Range<usize>) {
        let after = self.cause_in(&(range.end..range.end + 1)).cloned();
        self.causes.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.causes.extend(after.map(|cause| (range.end, cause)));
        self.ranges.remove(range);
    }
}
