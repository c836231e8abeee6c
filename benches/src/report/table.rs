//! The Markdown tables.

use super::Series;
use super::units::{digits, figure, round_figure};
use crate::contender::Contender;
use crate::driver::Results;
use crate::measure::percentile;
use crate::options::Options;
use crate::workload::{Target, Unit, Workload};

const NONE: &str = "–";

pub fn tables(options: &Options, results: &Results) -> String {
    let mut parts =
        vec![targets(options, results), ways(options, results), sweep(options, results)];
    if options.quick || cfg!(debug_assertions) {
        parts.push("A quick run or a debug build: the figures mean little.\n".into());
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn targets(options: &Options, results: &Results) -> String {
    let mut columns = Columns(options.contenders());
    columns.0.retain(|&contender| contender != Contender::OpenMpi);
    let mut lines = Vec::new();
    let is_here = |workload: &&Workload| **workload != Workload::Sweep && !workload.is_way();
    for &workload in options.workloads.iter().filter(is_here) {
        for (index, row) in workload.rows().into_iter().enumerate() {
            let series = Series { results, workload, payload: 0, row: index };
            let mut cells = columns.cells(row.label, series, row.unit);
            cells.push(row.target.map_or(NONE.into(), |target| describe(target, row.unit)));
            cells.push(row.target.map_or(NONE.into(), |target| verdict(target, series)));
            lines.push(cells);
        }
    }
    let mut headings = columns.headings("Workload");
    headings.extend(["Target".into(), "Result".into()]);
    markdown(headings, lines)
}

fn ways(options: &Options, results: &Results) -> String {
    let line = |&workload: &Workload| {
        let Workload::Way(way) = workload else { return None };
        let of = |row, contender| Series { results, workload, payload: 0, row }.figure(contender);
        let ratio = of(Series::RATIO, Contender::Offload)?;
        let mut cells = vec![workload.name().to_owned()];
        for (index, row) in workload.rows().into_iter().enumerate() {
            cells.push(figure(of(index, Contender::Offload)?, row.unit));
        }
        cells.extend(
            of(Series::RATIO, Contender::OtherBuild).map(|other| figure(other, Unit::Times)),
        );
        cells.extend([format!("≤ {}×", way.target()), met_or_missed(ratio <= way.target()).into()]);
        Some(cells)
    };
    let mut headings = vec!["Way of calling", "offload", "plain call", "÷ plain call"];
    headings.extend(options.against.as_ref().map(|_| "in the other build"));
    let headings = headings.into_iter().chain(["Target", "Result"]).map(str::to_owned);
    markdown(headings.collect(), options.workloads.iter().filter_map(line).collect())
}

fn sweep(options: &Options, results: &Results) -> String {
    let mut columns = Columns(options.contenders());
    columns.0.retain(|&contender| Workload::Sweep.is_entered_by(contender));
    let line = |series: Series| {
        columns.cells(&round_figure(series.payload as f64, Unit::Bytes), series, Unit::Seconds)
    };
    markdown(columns.headings("Payload"), Series::of_sweep(results).map(line).collect())
}

/// A label, each contender's figure, and offload's ratios to the others.
struct Columns(Vec<Contender>);

impl Columns {
    fn has_peers(&self) -> bool {
        self.0.iter().any(|contender| Contender::PEERS.contains(contender))
    }

    fn divisors(&self) -> impl Iterator<Item = Contender> {
        [Contender::OtherBuild, Contender::Floor].into_iter().filter(|one| self.0.contains(one))
    }

    fn headings(&self, label: &str) -> Vec<String> {
        let mut headings = vec![label.to_owned()];
        headings.extend(self.0.iter().map(|contender| contender.name().to_owned()));
        headings.extend(self.divisors().map(|other| format!("÷ {}", other.name())));
        headings.extend(self.has_peers().then(|| "÷ best peer".into()));
        headings
    }

    fn cells(&self, label: &str, series: Series, unit: Unit) -> Vec<String> {
        let mut cells: Vec<_> = self.0.iter().map(|&one| self.figure(series, one, unit)).collect();
        let mut ratios: Vec<_> = self.divisors().map(|other| series.ratio(other)).collect();
        if self.has_peers() {
            let to_peers = Contender::PEERS.into_iter().filter_map(|peer| series.ratio(peer));
            ratios.push(to_peers.reduce(if unit.more_is_better() { f64::min } else { f64::max }));
        }
        // A process that sleeps uses no CPU time at all, which gives no ratio.
        let shown =
            |ratio: Option<f64>| ratio.filter(|r| r.is_finite() && unit != Unit::ShareOfCore);
        cells.extend(ratios.into_iter().map(|ratio| shown(ratio).map(digits)));
        let cells = cells.into_iter().map(|cell| cell.unwrap_or(NONE.into()));
        [label.to_owned()].into_iter().chain(cells).collect()
    }

    /// Two builds also get their quartiles, to tell a change from noise.
    fn figure(&self, series: Series, contender: Contender, unit: Unit) -> Option<String> {
        let passes = series.passes(contender)?;
        let ours = figure(series.figure(contender)?, unit);
        let [low, high] = [0.25, 0.75].map(|share| figure(percentile(passes.clone(), share), unit));
        let comparing = self.0.contains(&Contender::OtherBuild) && passes.len() > 1;
        Some(if comparing { format!("{ours} ({low} to {high})") } else { ours })
    }
}

fn describe(target: Target, unit: Unit) -> String {
    match target {
        Target::AtMostTimes(times, other) => format!("≤ {times}× {}", other.name()),
        Target::AtLeastTimes(times, other) => format!("≥ {times}× {}", other.name()),
        Target::Below(limit) => format!("< {}", round_figure(limit, unit)),
        Target::Above(limit) => format!("> {}", round_figure(limit, unit)),
    }
}

fn verdict(target: Target, series: Series) -> String {
    let Some(ours) = series.figure(Contender::Offload) else { return "not run".into() };
    let met = match target {
        Target::AtMostTimes(times, other) => series.ratio(other).map(|ratio| ratio <= times),
        Target::AtLeastTimes(times, other) => series.ratio(other).map(|ratio| ratio >= times),
        Target::Below(limit) => Some(ours < limit),
        Target::Above(limit) => Some(ours > limit),
    };
    met.map_or("needs the peers", met_or_missed).into()
}

fn met_or_missed(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// Padded, so that it also reads well in a terminal. Empty if there are no lines.
fn markdown(headings: Vec<String>, mut lines: Vec<Vec<String>>) -> String {
    if lines.is_empty() {
        return String::new();
    }
    lines.insert(0, headings);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..lines[0].len()).filter_map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let render = |line: &Vec<String>| {
        let cells = line.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    lines.iter().map(render).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cells of the workload's first row, given each contender's passes.
    fn row(workload: Workload, passes: &[(Contender, &[f64])]) -> Vec<String> {
        let mut options = Options::default();
        options.workloads = vec![workload];
        let entry = |&(contender, passes): &(Contender, &[f64])| {
            ((workload, 0, contender), passes.iter().map(|&figure| vec![figure; 2]).collect())
        };
        let table = targets(&options, &passes.iter().map(entry).collect());
        let line = table.lines().nth(2).unwrap().trim_matches('|');
        line.split('|').map(|cell| cell.trim().to_owned()).collect()
    }

    #[test]
    fn a_target_is_judged_on_the_ratio_of_medians() {
        use Contender::{Floor, Iceoryx2, Offload};
        let result = |workload, passes| row(workload, passes).pop().unwrap();
        assert_eq!(result(Workload::Hogs, &[(Offload, &[9.0, 1.9, 1.0]), (Floor, &[1.0])]), "met");
        assert_eq!(
            result(Workload::Hogs, &[(Offload, &[9.0, 2.1, 1.0]), (Floor, &[1.0])]),
            "MISSED"
        );
        assert_eq!(result(Workload::Call, &[(Offload, &[3.1]), (Floor, &[1.0])]), "MISSED");
        assert_eq!(result(Workload::Queue, &[(Offload, &[11.0]), (Iceoryx2, &[1.0])]), "met");
        assert_eq!(result(Workload::Queue, &[(Offload, &[9.0]), (Iceoryx2, &[1.0])]), "MISSED");
        assert_eq!(result(Workload::Queue, &[(Offload, &[9.0])]), "needs the peers");
        assert_eq!(result(Workload::Idle, &[(Offload, &[0.002])]), "MISSED");
        assert_eq!(result(Workload::RemoteCall, &[]), "not run");
    }

    #[test]
    fn a_small_call_gets_its_second_best_pass() {
        let passes: &[(Contender, &[f64])] =
            &[(Contender::Offload, &[5e3, 1e3, 7e3, 2e3, 6e3, 4e3, 3e3])];
        assert_eq!(row(Workload::Call, passes)[1], "2000 s");
        assert_eq!(row(Workload::Queue, passes)[1], "6.00 k/s");
    }

    #[test]
    fn a_way_is_judged_on_the_passes_with_a_fast_plain_call() {
        let mut options = Options::default();
        options.workloads = vec![Workload::Way(crate::workload::Way::Limited)];
        let passes = [&[[3.0, 2.5, 1.2]; 5][..], &[[2.0, 1.0, 2.0]; 2]].concat();
        let key = (options.workloads[0], 0, Contender::Offload);
        let table = ways(&options, &[(key, passes.iter().map(Vec::from).collect())].into());
        assert!(table.contains("2.00×") && table.contains("MISSED"), "{table}");
    }
}
