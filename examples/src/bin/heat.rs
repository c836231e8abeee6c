//! Heat spreading in a square plate, whose rows are shared out among two processes.
//!
//! Each call takes only its own rows of the plate, and the two beside them, so nothing else moves after the
//! first step. All steps are queued at once: the parts put them in order. The result must equal that of one
//! process.

use std::f64::consts::PI;
use std::mem;

use offload::{Buffer, Engine, Process, Result, offload};

/// Points along a side. Those on the plate's edge stay as they are.
const SIDE: usize = 65;
const STEPS: usize = 200;

/// Gives each inner point of some rows the mean of its four neighbours. `now` has one more row at each end.
#[offload]
fn step(now: &Buffer<f64>, next: &mut Buffer<f64>) {
    for (row, next) in next.map_mut().chunks_mut(SIDE).enumerate() {
        let around = &now.map()[row * SIDE..];
        for at in SIDE + 1..2 * SIDE - 1 {
            next[at - SIDE] =
                (around[at - SIDE] + around[at + SIDE] + around[at - 1] + around[at + 1]) / 4.0;
        }
    }
}

/// Returns the plate after all the steps.
fn simulate(plate: &[f64], processes: &[Process]) -> Result<Vec<f64>> {
    let (mut now, mut next) = (Buffer::from_slice(plate)?, Buffer::from_slice(plate)?);
    let cut = |index: usize| (1 + index * (SIDE - 2) / processes.len()) * SIDE;
    for _ in 0..STEPS {
        for (index, process) in processes.iter().enumerate() {
            let (start, end) = (cut(index), cut(index + 1));
            step_call(&now.slice(start - SIDE..end + SIDE), &mut next.slice_mut(start..end))
                .on(process)
                .enqueue();
        }
        mem::swap(&mut now, &mut next);
    }
    // A step that failed has poisoned all that came after it, so its error shows here.
    now.try_map(..).map(<[f64]>::to_vec)
}

fn main() -> Result<()> {
    let engines = Engine::all()?;
    let processes = [Process::new(&engines[0])?, Process::new(&engines[1 % engines.len()])?];
    let arch = |at: usize| (PI * at as f64 / (SIDE - 1) as f64).sin();
    let plate: Vec<f64> = (0..SIDE * SIDE).map(|at| arch(at / SIDE) * arch(at % SIDE)).collect();

    let whole = simulate(&plate, &processes[..1])?;
    let split = simulate(&plate, &processes)?;

    println!("in {STEPS} steps, the centre cools from 1 to {:.9}", split[split.len() / 2]);
    assert!(split == whole, "two processes and one disagree");
    println!("two processes and one agree on every point");
    Ok(())
}
