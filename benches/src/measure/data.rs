//! Workloads that move data: `slices`, `resident`, `rich` and `sweep`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::mean_time;
use crate::trial::{Figures, Trial};

/// The elements in each vector of saxpy: 16 MiB.
pub const FLOATS: usize = 4 << 20;
pub const FACTOR: f32 = 2.0;
/// More than the encoded records take.
pub const RECORDS_BYTES: usize = 64 << 10;

/// Never inlined, so that the contenders run the same machine code.
#[inline(never)]
pub fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
}

#[inline(never)]
pub fn increment(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
}

/// Small whole numbers, so that sums of them are exact.
fn first_vector() -> Vec<f32> {
    (0..FLOATS).map(|index| (index % 7 + 1) as f32).collect()
}

/// Saxpy on vectors that the caller owns.
pub fn slices(
    trial: &Trial,
    mut saxpy: impl FnMut(f32, &[f32], &mut [f32]) -> Result<()>,
) -> Result<Figures> {
    resident(trial, |data| Ok(data.to_vec()), |a, x, y| saxpy(a, x, y), |y| y)
}

/// Saxpy on vectors in the contender's own form, which `store` makes and `load` reads.
pub fn resident<Vector>(
    trial: &Trial,
    store: impl Fn(&[f32]) -> Result<Vector>,
    mut saxpy: impl FnMut(f32, &Vector, &mut Vector) -> Result<()>,
    load: impl Fn(&Vector) -> &[f32],
) -> Result<Figures> {
    let first = first_vector();
    let (x, mut y, mut multiple) = (store(&first)?, store(&first)?, 1.0);
    let seconds = mean_time(trial.round(), || {
        multiple += FACTOR;
        saxpy(FACTOR, &x, &mut y)
    })?;
    let expected = first.iter().map(|x| multiple * x);
    ensure!(load(&y).iter().copied().eq(expected), "wrong result from saxpy");
    Ok(vec![seconds])
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    id: u64,
    name: String,
    position: [f64; 3],
}

/// Each call sends what the last returned, so one comparison at the end checks them all.
pub fn rich(
    trial: &Trial,
    mut echo: impl FnMut(Vec<Record>) -> Result<Vec<Record>>,
) -> Result<Figures> {
    let record =
        |id| Record { id, name: format!("item-{id:06}"), position: [id as f64, 0.5, -1.25] };
    let original: Vec<Record> = (0..1000).map(record).collect();
    let mut records = original.clone();
    let seconds = mean_time(trial.round(), || {
        records = echo(std::mem::take(&mut records))?;
        Ok(())
    })?;
    ensure!(records == original, "wrong result: the records changed");
    Ok(vec![seconds])
}

/// Bytes that know how often they should have been incremented.
pub struct Payload {
    bytes: Vec<u8>,
    calls: u8,
}

impl Payload {
    pub fn new(len: usize) -> Self {
        Self { bytes: (0..len).map(Self::initial).collect(), calls: 0 }
    }

    fn initial(index: usize) -> u8 {
        (index ^ index >> 8 ^ index >> 16) as u8
    }

    pub fn send(&mut self, increment: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        increment(&mut self.bytes)?;
        self.calls = self.calls.wrapping_add(1);
        ensure!(self.bytes[0] == self.calls, "wrong result in the payload's first byte");
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let expected = (0..self.bytes.len()).map(|at| Self::initial(at).wrapping_add(self.calls));
        ensure!(self.bytes.iter().copied().eq(expected), "wrong result in the payload");
        Ok(())
    }
}

/// One point of the sweep: the payload goes out, and comes back with every byte incremented.
pub fn sweep(trial: &Trial, mut increment: impl FnMut(&mut [u8]) -> Result<()>) -> Result<Figures> {
    let mut payload = Payload::new(trial.payload);
    let seconds = mean_time(trial.round(), || payload.send(&mut increment))?;
    // After a multiple of 256 calls, a byte that never changed would pass.
    if payload.calls == 0 {
        payload.send(&mut increment)?;
    }
    payload.check()?;
    Ok(vec![seconds])
}
