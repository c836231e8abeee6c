//! The EP kernel of the NAS Parallel Benchmarks, class S, over a pool on every engine.
//!
//! It sums the Gaussian deviates made from 2^24 pairs of random numbers. `ep [PROCESSES]` starts so
//! many processes on each engine (default 2).

use std::collections::BTreeMap;
use std::env;
use std::io::{self, IsTerminal};

use offload::{Engine, Pool, Process, offload};
use serde::{Deserialize, Serialize};

const PARTS: u64 = 64;
const PAIRS_EACH: u64 = (1 << 24) / PARTS;

const SEED: u64 = 271_828_183;
const MULTIPLIER: u64 = 1_220_703_125;
const MODULUS: u64 = 1 << 46;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Sums {
    accepted: u64,
    x: f64,
    y: f64,
}

/// Returns the sums of one part, and the engine that ran it.
#[offload]
fn sum_part(part: u64) -> (Sums, String) {
    let mut state = times(SEED, power(MULTIPLIER, 2 * PAIRS_EACH * part));
    let mut uniform = || {
        state = times(state, MULTIPLIER);
        2.0 * (state as f64 / MODULUS as f64) - 1.0
    };
    let mut sums = Sums::default();
    for _ in 0..PAIRS_EACH {
        let (a, b) = (uniform(), uniform());
        let t = a * a + b * b;
        if t <= 1.0 {
            let factor = (-2.0 * t.ln() / t).sqrt();
            sums.accepted += 1;
            sums.x += a * factor;
            sums.y += b * factor;
        }
    }
    (sums, env::var("EP_ENGINE").unwrap_or_default())
}

fn times(a: u64, b: u64) -> u64 {
    a.wrapping_mul(b) % MODULUS
}

fn power(base: u64, exponent: u64) -> u64 {
    match exponent {
        0 => 1,
        _ => times(power(times(base, base), exponent / 2), base.pow(exponent as u32 % 2)),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let each = env::args().nth(1).map_or(Ok(2), |count| count.trim().parse());
    let each = each.map_err(|_| "usage: ep [PROCESSES], where PROCESSES is a whole number")?;
    let mut pool = Pool::builder();
    for engine in Engine::all()? {
        pool = pool.add(Process::builder(&engine).env("EP_ENGINE", engine.to_string()), each);
    }
    let pool = pool.build()?;

    let mut parts = [Sums::default(); PARTS as usize];
    let mut shares = BTreeMap::<String, u32>::new();
    for (done, (index, result)) in (1..).zip(pool.map(0..PARTS, sum_part_call).unordered()) {
        let (sums, engine) = result?;
        parts[index] = sums;
        *shares.entry(engine).or_default() += 1;
        show_progress(done, parts.len());
    }

    for (engine, share) in shares {
        println!("{engine} ran {share} of {PARTS} parts");
    }
    // Adding in the order of the parts, not of their arrival, gives the same digits every time.
    println!("accepted = {}", parts.iter().map(|part| part.accepted).sum::<u64>());
    println!("sx = {:.9}", parts.iter().map(|part| part.x).sum::<f64>());
    println!("sy = {:.9}", parts.iter().map(|part| part.y).sum::<f64>());
    Ok(())
}

fn show_progress(done: usize, total: usize) {
    if io::stderr().is_terminal() {
        let end = if done == total { "\n" } else { "" };
        eprint!("\r[{:<total$}] {done}/{total}{end}", "#".repeat(done));
    }
}
