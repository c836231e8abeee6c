//! The sweep as an SVG chart, with logarithmic axes.

use std::ops::Range;

use super::Series;
use super::units::round_figure;
use crate::contender::Contender;
use crate::driver::Results;
use crate::workload::Unit;

const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 440.0;
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 40.0;
const TOP: f64 = 52.0;
const BOTTOM: f64 = HEIGHT - 58.0;

/// Colours that stand out on white and on black. Dashes tell the lines apart without colour.
const LINES: [(Contender, &str, &str); 6] = [
    (Contender::Offload, "#2f81f7", "none"),
    (Contender::OtherBuild, "#8b949e", "6 4"),
    (Contender::OpenMpi, "#d1242f", "4 3"),
    (Contender::Iceoryx2, "#d9730d", "8 4"),
    (Contender::Tarpc, "#1a9e77", "2 4"),
    (Contender::Procspawn, "#c760b0", "10 3 2 3"),
];

/// The chart has its own background, since a page's theme need not be the system's.
const STYLE: &str = "\
text { font: 13px sans-serif; fill: #24292f } .paper { fill: #ffffff } line.grid { stroke: #dfe3e8 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .paper { fill: #0d1117 } line.grid { stroke: #30363d }
}";

const TITLE: &str = "Round-trip time against payload (lower is better)";

/// Where `value` falls between two pixels, when these stand for the ends of `values`.
fn position(value: f64, values: &Range<f64>, from: f64, to: f64) -> f64 {
    let share = (value / values.start).ln() / (values.end / values.start).ln();
    ((from + share * (to - from)) * 10.0).round() / 10.0
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}

fn grid(x: [f64; 2], y: [f64; 2]) -> String {
    format!(r#"<line class="grid" x1="{}" x2="{}" y1="{}" y2="{}"/>"#, x[0], x[1], y[0], y[1])
}

fn span(values: impl Iterator<Item = f64>) -> Range<f64> {
    values.fold(f64::MAX..0.0, |span, value| span.start.min(value)..span.end.max(value))
}

pub fn chart(results: &Results) -> String {
    let sweep: Vec<Series> = Series::of_sweep(results).collect();
    let payloads = span(sweep.iter().map(|series| series.payload as f64));
    let times =
        span(sweep.iter().flat_map(|series| LINES.map(|line| series.figure(line.0))).flatten());
    let decades = times.start.log10().floor() as i32..=times.end.log10().ceil() as i32;
    let times = 10f64.powi(*decades.start())..10f64.powi(*decades.end());
    let x = |payload: usize| position(payload as f64, &payloads, LEFT, RIGHT);
    let y = |seconds: f64| position(seconds, &times, BOTTOM, TOP);

    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" role="img">"#
        ),
        format!("<title>{TITLE}</title>\n<style>\n{STYLE}\n</style>"),
        format!(r#"<rect class="paper" width="{WIDTH}" height="{HEIGHT}" rx="6"/>"#),
        text(WIDTH / 2.0, 28.0, "middle", TITLE),
        text(WIDTH / 2.0, HEIGHT - 14.0, "middle", "Payload, each way"),
    ];
    for seconds in decades.map(|decade| 10f64.powi(decade)) {
        svg.push(grid([LEFT, RIGHT], [y(seconds); 2]));
        svg.push(text(LEFT - 10.0, y(seconds) + 4.0, "end", &round_figure(seconds, Unit::Seconds)));
    }
    for &Series { payload, .. } in &sweep {
        svg.push(grid([x(payload); 2], [TOP, BOTTOM]));
        let label = round_figure(payload as f64, Unit::Bytes);
        // The last labels are close together, so the very last leans outwards.
        let nudge = if x(payload) == RIGHT { 8.0 } else { 0.0 };
        svg.push(text(x(payload) + nudge, BOTTOM + 20.0, "middle", &label));
    }
    let mut legend = TOP;
    for (contender, colour, dashes) in LINES {
        let point = |series: &Series| Some((x(series.payload), y(series.figure(contender)?)));
        let Some(points) = sweep.iter().map(point).collect::<Option<Vec<_>>>() else { continue };
        let width = if contender == Contender::Offload { 3 } else { 2 };
        let pen = format!(
            r#"fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}""#
        );
        let path: Vec<String> = points.iter().map(|(x, y)| format!("{x},{y}")).collect();
        svg.push(format!(r#"<polyline points="{}" {pen}/>"#, path.join(" ")));
        let dot =
            |(x, y): &(f64, f64)| format!(r#"<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>"#);
        svg.extend(points.iter().map(dot));
        legend += 20.0;
        svg.push(format!(r#"<path d="M{},{legend} h36" {pen}/>"#, LEFT + 14.0));
        svg.push(text(LEFT + 58.0, legend + 4.0, "start", contender.name()));
    }
    svg.join("\n") + "\n</svg>\n"
}
