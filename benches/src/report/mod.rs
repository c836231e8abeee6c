//! The results, as Markdown tables and as a chart.

mod chart;
mod table;
mod units;

pub use self::chart::chart;
pub use self::table::tables;
use crate::contender::Contender;
use crate::driver::Results;
use crate::measure::{median, nearly_best};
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
    /// The rows of a way of calling, after its own time.
    const PLAIN_CALL: usize = 1;
    const RATIO: usize = 2;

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

    /// The one figure that stands for all passes.
    fn figure(self, contender: Contender) -> Option<f64> {
        let passes = self.passes(contender)?;
        Some(match self.workload {
            Workload::Way(_) => {
                // The ratio differs between the machine's two speeds, so only the fast one counts.
                let plain = Self { row: Self::PLAIN_CALL, ..self }.passes(contender)?;
                let slowest = 1.5 * nearly_best(plain.clone(), false);
                let fast = passes.into_iter().zip(plain).filter(|&(_, plain)| plain <= slowest);
                median(fast.map(|(figure, _)| figure).collect())
            }
            workload if workload.has_two_speeds() => {
                nearly_best(passes, workload.rows()[self.row].unit.more_is_better())
            }
            _ => median(passes),
        })
    }

    /// offload's figure over that of `other`.
    fn ratio(self, other: Contender) -> Option<f64> {
        Some(self.figure(Contender::Offload)? / self.figure(other)?)
    }
}
