//! Figures as people read them.

use crate::workload::Unit;

/// Three significant digits, or all those before the point.
pub fn digits(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

pub fn figure(value: f64, unit: Unit) -> String {
    let (number, name) = scale(value, unit);
    format!("{}{name}", digits(number))
}

/// A round value, with no trailing zeros.
pub fn round_figure(value: f64, unit: Unit) -> String {
    let (number, name) = scale(value, unit);
    format!("{}{name}", (number * 1e3).round() / 1e3)
}

fn scale(value: f64, unit: Unit) -> (f64, &'static str) {
    let steps: &[(f64, &str)] = match unit {
        Unit::Seconds => &[(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1.0, " s")],
        Unit::CallsPerSecond => &[(1e3, " k/s"), (1e6, " M/s")],
        Unit::BytesPerSecond => &[(1e6, " MB/s")],
        Unit::Bytes => &[(1.0, " B"), (1024.0, " KiB"), (1048576.0, " MiB")],
        Unit::ShareOfCore => &[(0.01, "%")],
        Unit::Times => &[(1.0, "×")],
        Unit::ShareOfSlice => &[(1.0, "× slice")],
    };
    let (size, name) = steps.iter().rfind(|(size, _)| value >= size * 0.9995).unwrap_or(&steps[0]);
    (value / size, name)
}
