//! Large values that are not flat, and the same data in flat arrays, which is their floor.

use std::mem;
use std::time::Duration;

use anyhow::{Result, ensure};
use ndarray::{Array2, ArrayViewMut2};
use offload::offload;
use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::measure::footprint::{held, peak_held};
use crate::measure::{mean_time, time};
use crate::trial::{Figures, Trial};
use crate::workload::Value;

#[derive(Serialize, Deserialize)]
struct Frame {
    width: u32,
    name: String,
    pixels: Vec<u8>,
}

/// A matrix in compressed rows.
#[derive(Serialize, Deserialize)]
struct Sparse {
    starts: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

/// offload cannot see the array in here, so it crosses through ndarray's serde.
#[derive(Serialize, Deserialize)]
struct Grid(Array2<f64>);

#[offload]
fn echo_frame(frame: Frame) -> Frame {
    frame
}

#[offload]
fn echo_bytes(pixels: Vec<u8>) -> Vec<u8> {
    pixels
}

/// Reads a number in each page.
#[offload]
fn sample_slices(starts: &[u32], columns: &[u32], values: &[f64]) -> f64 {
    sample(starts, columns, values)
}

#[offload]
fn sample_sparse(matrix: &Sparse) -> f64 {
    sample(&matrix.starts, &matrix.columns, &matrix.values)
}

fn sample(starts: &[u32], columns: &[u32], values: &[f64]) -> f64 {
    let indices = starts.iter().step_by(1024).chain(columns.iter().step_by(1024));
    indices.map(|&index| f64::from(index)).chain(values.iter().step_by(512).copied()).sum()
}

#[offload]
fn raise_slice(values: &mut [f64]) {
    values.iter_mut().for_each(|value| *value += 1.0);
}

#[offload]
fn raise_grid(grid: &mut Grid) {
    grid.0 += 1.0;
}

#[offload]
fn raise_view(mut view: ArrayViewMut2<'_, f64>) {
    view += 1.0;
}

pub fn run(trial: &Trial, value: Value, sink: u32) -> Result<Figures> {
    let (size, is_flat) = (trial.scaled(16 << 20, 1 << 20), trial.contender == Contender::Floor);
    match value {
        Value::Frame => frame(size, is_flat, |echo| {
            let first = time(&mut *echo)?;
            Ok(vec![mean_time(trial.round(), echo)?, first])
        }),
        Value::FrameMemory => frame(size, is_flat, |echo| {
            let before = held(sink)?;
            let first = peak_held(sink, Duration::ZERO, &mut *echo)?;
            let later = peak_held(sink, Duration::ZERO, || (0..10).try_for_each(|_| echo()))?;
            Ok([later, first].map(|peak| peak.saturating_sub(before) as f64).into())
        }),
        Value::Sparse => sparse(trial, size, is_flat),
        Value::ByElement | Value::View => {
            let (mut grid, mut calls) = (Grid(Array2::zeros((size / 8 / 1024, 1024))), 0.0);
            let seconds = mean_time(trial.round(), || {
                match value {
                    _ if is_flat => raise_slice(grid.0.as_slice_mut().expect("it is row-major")),
                    Value::View => raise_view(grid.0.view_mut()),
                    _ => raise_grid(&mut grid),
                }
                calls += 1.0;
                Ok(())
            })?;
            ensure!(grid.0.iter().all(|&value| value == calls), "the grid came back wrong");
            Ok(vec![seconds])
        }
    }
}

/// Gives `measure` a step that echoes `size` bytes.
fn frame(
    size: usize,
    is_flat: bool,
    measure: impl FnOnce(&mut dyn FnMut() -> Result<()>) -> Result<Figures>,
) -> Result<Figures> {
    let original = || (0..size).map(|at| (at % 251) as u8);
    let mut pixels: Vec<u8> = original().collect();
    let figures = measure(&mut || {
        let sent = mem::take(&mut pixels);
        pixels = match is_flat {
            true => echo_bytes(sent),
            false => echo_frame(Frame { width: 4096, name: "frame".into(), pixels: sent }).pixels,
        };
        Ok(())
    })?;
    ensure!(pixels.into_iter().eq(original()), "the frame came back changed");
    Ok(figures)
}

fn sparse(trial: &Trial, size: usize, is_flat: bool) -> Result<Figures> {
    let counting = || 0..size as u32 / 16;
    let matrix = Sparse {
        starts: counting().collect(),
        columns: counting().rev().collect(),
        values: counting().map(f64::from).collect(),
    };
    let Sparse { starts, columns, values } = &matrix;
    let expected = sample(starts, columns, values);
    let call = || {
        let sum =
            if is_flat { sample_slices(starts, columns, values) } else { sample_sparse(&matrix) };
        ensure!(sum == expected, "wrong sum");
        Ok(())
    };
    Ok(vec![mean_time(trial.round(), call)?])
}
