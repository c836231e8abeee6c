//! Where a call's data is, by which a pool chooses among its free processes.

use std::collections::BTreeMap;

/// How many of its bytes each sink has, by the sink's number.
#[derive(Default)]
pub(crate) struct Locality(BTreeMap<u64, usize>);

impl Locality {
    pub(super) fn add(&mut self, sink: u64, bytes: usize) {
        let sum = self.0.entry(sink).or_default();
        *sum = sum.saturating_add(bytes);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn bytes_in(&self, sink: u64) -> usize {
        self.0.get(&sink).copied().unwrap_or(0)
    }
}
