//! The results, as Markdown tables and as a chart.

mod chart;
mod table;
mod units;

pub use self::chart::chart;
pub use self::table::tables;
use crate::contenders::Contender;
use crate::driver::Results;
use crate::measure::median;
use crate::workload::Workload;

/// One row's figures, for every contender and pass.
#[derive(Clone, Copy)]
struct Series<'a> {
    results: &'a Results,
    workload: Workload,
    payload: usize,
    row: usize,
}

impl<'a> Series<'a> {
    /// One for each payload of the sweep, smallest first.
    fn of_sweep(results: &'a Results) -> impl Iterator<Item = Self> {
        results.keys().filter_map(move |&(workload, payload, contender)| {
            let ours = workload == Workload::Sweep && contender == Contender::Offload;
            ours.then_some(Self { results, workload, payload, row: 0 })
        })
    }

    fn passes(self, contender: Contender) -> Option<Vec<f64>> {
        let passes = self.results.get(&(self.workload, self.payload, contender))?;
        Some(passes.iter().map(|figures| figures[self.row]).collect())
    }

    fn median(self, contender: Contender) -> Option<f64> {
        self.passes(contender).map(median)
    }

    /// offload's median over that of `other`.
    fn ratio(self, other: Contender) -> Option<f64> {
        Some(self.median(Contender::Offload)? / self.median(other)?)
    }
}
