//! Workloads on another machine: an echo, and data sent one way.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use offload::{Engine, Process};

use super::mean_time;
use crate::trial::{Figures, Trial};

const BLOCKS: usize = 4;

pub const ECHOED: usize = 5000;

/// A batch script runs on the first node of its allocation.
pub fn on_last_node() -> Result<Process> {
    Ok(Process::new(Engine::parse_list("slurm")?.last().context("there is no node")?)?)
}

pub fn echo(trial: &Trial, mut call: impl FnMut(&[u8]) -> Result<Vec<u8>>) -> Result<Figures> {
    let mut bytes = vec![0u8; ECHOED];
    let step = || {
        bytes[ECHOED - 1] = bytes[ECHOED - 1].wrapping_add(1);
        ensure!(call(&bytes)? == bytes, "wrong echo");
        Ok(())
    };
    Ok(vec![mean_time(trial.round(), step)?])
}

/// Noise, so that ssh's compression gains nothing.
pub fn block(trial: &Trial) -> Vec<u64> {
    let mut state = 1u64;
    let next = |_| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state
    };
    (0..trial.scaled(64 << 20, 1 << 20) / size_of::<u64>()).map(next).collect()
}

/// The sum of every `stride`th word.
pub fn checksum(words: &[u64], stride: usize) -> u64 {
    words.iter().step_by(stride).fold(0, |sum, &word| sum.wrapping_add(word))
}

/// Bytes a second. `send` sends one block, and `finish` returns once all have arrived.
pub fn bulk<Link>(
    block: &[u64],
    mut link: Link,
    mut send: impl FnMut(&mut Link) -> Result<()>,
    finish: impl FnOnce(Link) -> Result<()>,
) -> Result<Figures> {
    send(&mut link)?;
    let start = Instant::now();
    (0..BLOCKS).try_for_each(|_| send(&mut link))?;
    finish(link)?;
    Ok(vec![(BLOCKS * size_of_val(block)) as f64 / start.elapsed().as_secs_f64()])
}
