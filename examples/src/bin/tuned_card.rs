//! A portable program that uses AVX2 or AVX-512 where the CPU has it, with no intrinsics.
//!
//! ```sh
//! cargo offload run --release -p offload-examples --bin tuned_card
//! ```
//!
//! The package's manifest names an `x86-64-v3` and an `x86-64-v4` card. The host runs on any x86-64
//! CPU, and the sink runs the best card that this one supports.

use std::array;
use std::time::{Duration, Instant};

use offload::offload;
use rayon::prelude::*;

const SIDE: usize = 1024;
const STEPS: u32 = 256;
/// Enough points at once to fill several of the widest vectors.
const LANES: usize = 64;

/// Counts the steps for which each point of the Mandelbrot set's picture stays near the origin.
fn mandelbrot(counts: &mut [u32], threads: usize) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("threads start");
    pool.install(|| {
        counts.par_chunks_exact_mut(LANES).enumerate().for_each(|(chunk, counts)| {
            let (row, column) = (chunk * LANES / SIDE, chunk * LANES % SIDE);
            let scale = |at: usize| at as f32 * 3.0 / SIDE as f32;
            let real = array::from_fn(|lane| scale(column + lane) - 2.0);
            counts.copy_from_slice(&escape_times(real, scale(row) - 1.5));
        });
    });
}

/// Has no branch in its inner loop, so the compiler vectorizes it for whichever CPU it targets.
fn escape_times(real: [f32; LANES], imaginary: f32) -> [u32; LANES] {
    let (mut x, mut y, mut counts) = ([0.0f32; LANES], [0.0f32; LANES], [0.0f32; LANES]);
    for _ in 0..STEPS {
        for lane in 0..LANES {
            let (xx, yy) = (x[lane] * x[lane], y[lane] * y[lane]);
            counts[lane] += if xx + yy <= 4.0 { 1.0 } else { 0.0 };
            y[lane] = 2.0 * x[lane] * y[lane] + imaginary;
            x[lane] = xx - yy + real[lane];
        }
    }
    counts.map(|count| count as u32)
}

/// The widest vectors that this build was compiled for.
fn vectors() -> &'static str {
    if cfg!(target_feature = "avx512f") {
        "AVX-512"
    } else if cfg!(target_feature = "avx2") {
        "AVX2"
    } else {
        "baseline"
    }
}

#[offload]
fn mandelbrot_on_card(counts: &mut [u32], threads: usize) {
    mandelbrot(counts, threads);
}

#[offload]
fn vectors_on_card() -> String {
    vectors().to_owned()
}

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn main() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let card = vectors_on_card();
    let (mut from_host, mut from_card) = (vec![0; SIDE * SIDE], vec![0; SIDE * SIDE]);
    let (mut in_host, mut on_card) = (Duration::MAX, Duration::MAX);
    // The best of several turns each. The card's time includes moving the picture both ways.
    for _ in 0..if cfg!(debug_assertions) { 1 } else { 5 } {
        in_host = in_host.min(time(|| mandelbrot(&mut from_host, threads)));
        on_card = on_card.min(time(|| mandelbrot_on_card(&mut from_card, threads)));
    }
    assert!(from_host == from_card, "the host and the card disagree");

    println!("host: {in_host:>9.1?} with {} code on {threads} threads", vectors());
    println!("card: {on_card:>9.1?} with {card} code on {threads} threads");
    println!("speed-up: {:.2}; the results agree", in_host.div_duration_f64(on_card));
    if card == vectors() {
        println!("No tuned card ran. Build with `cargo offload run --release` to bundle them.");
    }
}
