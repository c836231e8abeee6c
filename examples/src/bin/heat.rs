//! Heat spreading in a square plate, which is cut into one strip for each of two processes.
//!
//! After each step, neighbours exchange their outermost rows, and nothing else moves. All steps are
//! queued at once: the buffers put them in order. The result must equal that of one process.

use std::f64::consts::PI;
use std::mem;

use offload::{Buffer, Engine, Process, Result, offload};

/// Points along a side. Those on the plate's edge stay as they are.
const SIDE: usize = 65;
const STEPS: usize = 200;

/// Gives each inner point the mean of its four neighbours.
#[offload]
fn step(now: &Buffer<f64>, next: &mut Buffer<f64>) {
    let (now, next) = (now.map(), next.map_mut());
    for row in 1..now.len() / SIDE - 1 {
        for at in row * SIDE + 1..(row + 1) * SIDE - 1 {
            next[at] = (now[at - SIDE] + now[at + SIDE] + now[at - 1] + now[at + 1]) / 4.0;
        }
    }
}

/// Some rows of the plate, between two halo rows that belong to a neighbour or to the edge.
struct Strip<'a> {
    process: &'a Process,
    now: Buffer<f64>,
    next: Buffer<f64>,
}

/// Returns the plate's inner rows after all the steps.
fn simulate(plate: &[f64], processes: &[Process]) -> Result<Vec<f64>> {
    let cut = |index: usize| index * (SIDE - 2) / processes.len() * SIDE;
    let mut strips = Vec::new();
    for (index, process) in processes.iter().enumerate() {
        let rows = &plate[cut(index)..cut(index + 1) + 2 * SIDE];
        let (now, next) = (Buffer::from_slice(rows)?, Buffer::from_slice(rows)?);
        strips.push(Strip { process, now, next });
    }

    for _ in 0..STEPS {
        for Strip { process, now, next } in &mut strips {
            step_call(now, next).on(*process).enqueue();
            mem::swap(now, next);
        }
        for index in 1..strips.len() {
            let [upper, lower] = &mut strips[index - 1..=index] else { unreachable!() };
            let halo = upper.now.len() - SIDE;
            upper.now.copy_from(halo, &lower.now, SIDE..2 * SIDE);
            lower.now.copy_from(0, &upper.now, halo - SIDE..halo);
        }
    }

    // A step that failed has poisoned all that came after it, so its error shows here.
    let inner_rows = strips.iter().map(|strip| strip.now.try_map(SIDE..strip.now.len() - SIDE));
    Ok(inner_rows.collect::<Result<Vec<_>>>()?.concat())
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
