//! A variant of McCalpin's STREAM benchmark: its four kernels, on buffers that stay in the sink.
//!
//! `stream [LENGTH]` runs ten rounds on three arrays of so many doubles (default 10,000,000). Each time
//! includes the call, so the rates are not STREAM results. Build with `--release` to measure.

use std::time::Instant;

use offload::{Buffer, offload};

const ROUNDS: usize = 10;
const SCALAR: f64 = 3.0;

/// Each kernel's name, and how many arrays it reads or writes.
const KERNELS: [(&str, usize); 4] = [("copy", 2), ("scale", 2), ("add", 3), ("triad", 3)];

#[offload]
fn fill(to: &mut Buffer<f64>, value: f64) {
    to.map_mut().fill(value);
}

#[offload]
fn copy(c: &mut Buffer<f64>, a: &Buffer<f64>) {
    c.map_mut().copy_from_slice(a.map());
}

#[offload]
fn scale(b: &mut Buffer<f64>, c: &Buffer<f64>) {
    b.map_mut().iter_mut().zip(c.map()).for_each(|(b, c)| *b = SCALAR * c);
}

#[offload]
fn add(c: &mut Buffer<f64>, a: &Buffer<f64>, b: &Buffer<f64>) {
    c.map_mut().iter_mut().zip(a.map()).zip(b.map()).for_each(|((c, a), b)| *c = a + b);
}

#[offload]
fn triad(a: &mut Buffer<f64>, b: &Buffer<f64>, c: &Buffer<f64>) {
    a.map_mut().iter_mut().zip(b.map()).zip(c.map()).for_each(|((a, b), c)| *a = b + SCALAR * c);
}

/// The least and the greatest element, so that the array need not travel to be checked.
#[offload]
fn extremes(array: &Buffer<f64>) -> (f64, f64) {
    let widen = |(least, most): (f64, f64), &x: &f64| (least.min(x), most.max(x));
    array.map().iter().fold((f64::INFINITY, f64::NEG_INFINITY), widen)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let len = std::env::args().nth(1).map_or(Some(10_000_000), |len| len.trim().parse().ok());
    let len =
        len.filter(|&len| len > 0).ok_or("usage: stream [LENGTH], where LENGTH is 1 or more")?;
    let (mut a, mut b, mut c) = (Buffer::zeroed(len)?, Buffer::zeroed(len)?, Buffer::zeroed(len)?);
    fill_call(&mut a, 2.0).run()?;
    fill_call(&mut b, 2.0).run()?;

    let mut best = [f64::INFINITY; 4];
    for _ in 0..ROUNDS {
        let round = [
            seconds(|| copy(&mut c, &a)),
            seconds(|| scale(&mut b, &c)),
            seconds(|| add(&mut c, &a, &b)),
            seconds(|| triad(&mut a, &b, &c)),
        ];
        best.iter_mut().zip(round).for_each(|(best, time)| *best = best.min(time));
    }

    println!("a variant of STREAM, on {len} doubles");
    for ((name, arrays), time) in KERNELS.into_iter().zip(best) {
        println!("{name:<5} {:8.2} GB/s", (arrays * len * size_of::<f64>()) as f64 / time / 1e9);
    }
    for (name, array) in [("a", &a), ("b", &b), ("c", &c)] {
        let (least, most) = extremes(array);
        assert_eq!(least, most, "the elements of {name} differ");
        println!("{name} = {least}");
    }
    Ok(())
}

fn seconds(kernel: impl FnOnce()) -> f64 {
    let start = Instant::now();
    kernel();
    start.elapsed().as_secs_f64()
}
