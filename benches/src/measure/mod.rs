//! The workloads. Each takes a contender's way of making the call, times it and checks its results.

pub mod build;
pub mod calls;
pub mod data;
pub mod footprint;
pub mod remote;
pub mod streams;
pub mod ways;

use std::time::{Duration, Instant};

use anyhow::Result;

/// The value at `share` of the way through the sorted samples.
pub fn percentile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() as f64 * share) as usize).min(samples.len() - 1)]
}

pub fn median(samples: Vec<f64>) -> f64 {
    percentile(samples, 0.5)
}

/// The second best of seven, and the same share of any other number.
pub fn nearly_best(samples: Vec<f64>, more_is_better: bool) -> f64 {
    let sign = if more_is_better { -1.0 } else { 1.0 };
    sign * percentile(samples.into_iter().map(|sample| sign * sample).collect(), 0.2)
}

/// Repeats `step` until `deadline`, at least once, and counts. It reads the clock once a batch.
fn repeat_until(deadline: Instant, step: &mut impl FnMut() -> Result<()>) -> Result<u64> {
    let mut count = 0;
    loop {
        let batch = (count / 8).clamp(1, 256);
        (0..batch).try_for_each(|_| step())?;
        count += batch;
        if Instant::now() >= deadline {
            return Ok(count);
        }
    }
}

fn warm_up(round: Duration, step: &mut impl FnMut() -> Result<()>) -> Result<()> {
    // The first step may start a process or touch fresh memory, and so use up all the time.
    step()?;
    repeat_until(Instant::now() + round / 2, step).map(drop)
}

/// Seconds for each step: the mean over one round, after a warm-up.
pub fn mean_time(round: Duration, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    warm_up(round, &mut step)?;
    let start = Instant::now();
    let count = repeat_until(start + round, &mut step)?;
    Ok(start.elapsed().as_secs_f64() / count as f64)
}

/// Collects what `sample` returns for one round, and at least three times.
pub fn samples(round: Duration, mut sample: impl FnMut() -> Result<f64>) -> Result<Vec<f64>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || start.elapsed() < round {
        samples.push(sample()?);
    }
    Ok(samples)
}

/// Seconds for one step.
pub fn time(step: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    step()?;
    Ok(start.elapsed().as_secs_f64())
}
