//! A way of calling, timed in turns with the plain call, so that both meet the same machine.

use anyhow::Result;

use super::calls::check_sum;
use super::{median, samples, time};
use crate::trial::{Figures, Trial};

/// Makes so many calls, checks their results, and leaves none in flight.
pub trait Batch: FnMut(u64) -> Result<()> {}
impl<F: FnMut(u64) -> Result<()>> Batch for F {}

/// `add` adds [`ADDEND`](super::calls::ADDEND) to its argument.
pub fn one_by_one(mut add: impl FnMut(u64) -> Result<u64>) -> impl Batch {
    move |calls| (0..calls).try_for_each(|a| check_sum(a, add(a)?))
}

/// The medians of a call's seconds in this way, of the plain call's, and of their ratio in one turn.
pub fn in_turns(trial: &Trial, mut way: impl Batch, mut plain: impl Batch) -> Result<Figures> {
    let calls = trial.scaled(8192, 128);
    let seconds = |batch: &mut dyn Batch| {
        // The sink may have gone to sleep during the other's turn.
        batch(calls / 8)?;
        anyhow::Ok(time(|| batch(calls))? / calls as f64)
    };
    if trial.profiled {
        return Ok(vec![median(samples(trial.round(), || seconds(&mut way))?)]);
    }
    // A warm-up.
    seconds(&mut plain)?;
    seconds(&mut way)?;
    let (mut ours, mut plains) = (Vec::new(), Vec::new());
    let ratios = samples(trial.round(), || {
        let (plain, way) = (seconds(&mut plain)?, seconds(&mut way)?);
        plains.push(plain);
        ours.push(way);
        Ok(way / plain)
    })?;
    Ok([ours, plains, ratios].map(median).to_vec())
}
