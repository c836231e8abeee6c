//! The CG kernel of the NAS Parallel Benchmarks: the smallest eigenvalue of a random sparse matrix.
//!
//! Each process builds some rows of the matrix and keeps them, so only vectors travel. `cg [CLASS]` takes the
//! class S (the default) or A, and starts two processes on each engine.

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;

use offload::{Engine, Pool, Shared, offload};
use serde::{Deserialize, Serialize};

const PROCESSES_EACH: usize = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Class {
    order: usize,
    /// Of each vector from which the matrix is made.
    entries: usize,
    shift: f64,
}

/// For each row, the column and the value of each entry.
type Rows = Vec<(Vec<u32>, Vec<f64>)>;

/// The matrix is a weighted sum of outer products. Every process draws them all, and keeps what falls in its rows.
#[offload]
fn build(class: Class, rows: Range<usize>) -> Rows {
    let mut state = 314_159_265u64;
    let mut uniform = || {
        state = state.wrapping_mul(1_220_703_125) % (1 << 46);
        state as f64 / (1u64 << 46) as f64
    };
    uniform();
    let diagonal = |row| BTreeMap::from([(row as u32, 0.1 - class.shift)]);
    let mut sums = Vec::from_iter(rows.clone().map(diagonal));
    for index in 0..class.order {
        let mut vector = BTreeMap::new();
        while vector.len() < class.entries {
            let (value, at) =
                (uniform(), (uniform() * class.order.next_power_of_two() as f64) as usize);
            if at < class.order {
                vector.entry(at).or_insert(value);
            }
        }
        vector.insert(index, 0.5);
        let weight = 0.1f64.powf(index as f64 / class.order as f64);
        for (row, left) in vector.range(rows.clone()) {
            for (&column, right) in &vector {
                *sums[row - rows.start].entry(column as u32).or_default() += weight * left * right;
            }
        }
    }
    sums.into_iter().map(|row| row.into_iter().unzip()).collect()
}

#[offload]
fn multiply(rows: &Shared<Rows>, vector: &[f64]) -> Vec<f64> {
    let term = |(&column, value): (&u32, &f64)| value * vector[column as usize];
    rows.iter().map(|(columns, values)| columns.iter().zip(values).map(term).sum()).collect()
}

struct Matrix {
    pool: Pool,
    parts: Vec<Shared<Rows>>,
}

impl Matrix {
    fn new(class: Class) -> offload::Result<Self> {
        let engines = Engine::all()?;
        let (pool, count) = (Pool::new(&engines, PROCESSES_EACH)?, engines.len() * PROCESSES_EACH);
        let start = |part| part * class.order / count;
        // A part whose process dies is built again.
        let build =
            |part| build_call(class, start(part)..start(part + 1)).on(&pool).retries(2).share();
        let parts = (0..count).map(build).collect();
        Ok(Self { pool, parts })
    }

    /// The pool takes each call to the process that has its rows.
    fn times(&self, vector: &[f64]) -> offload::Result<Vec<f64>> {
        let call = |part| multiply_call(part, vector).on(&self.pool).retries(2).spawn();
        let calls = Vec::from_iter(self.parts.iter().map(call));
        Ok(calls.into_iter().map(|call| call.wait()).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// 25 steps of conjugate gradients.
    fn solve(&self, target: &[f64]) -> offload::Result<Vec<f64>> {
        let (mut solution, mut residual, mut direction) =
            (vec![0.0; target.len()], target.to_vec(), target.to_vec());
        for _ in 0..25 {
            let (image, before) = (self.times(&direction)?, dot(&residual, &residual));
            let step = before / dot(&direction, &image);
            solution = plus(&solution, step, &direction);
            residual = plus(&residual, -step, &image);
            direction = plus(&residual, dot(&residual, &residual) / before, &direction);
        }
        Ok(solution)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn plus(a: &[f64], factor: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + factor * b).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let class = match &*env::args().nth(1).unwrap_or("S".into()).trim().to_uppercase() {
        "S" => Class { order: 1400, entries: 7, shift: 10.0 },
        "A" => Class { order: 14_000, entries: 11, shift: 20.0 },
        _ => return Err("usage: cg [CLASS], where CLASS is S or A".into()),
    };
    let matrix = Matrix::new(class)?;
    let (mut x, mut zeta) = (vec![1.0; class.order], 0.0);
    for _ in 0..15 {
        let z = matrix.solve(&x)?;
        zeta = class.shift + 1.0 / dot(&x, &z);
        let norm = dot(&z, &z).sqrt();
        x = z.iter().map(|z| z / norm).collect();
    }
    println!("the matrix is in {} parts", matrix.parts.len());
    println!("zeta = {zeta:.13}");
    Ok(())
}
