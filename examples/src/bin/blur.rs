//! A box blur over ndarray views, one call for each channel of a colour picture.
//!
//! A channel is a view with strides. Only its elements travel, and only they are written back.

use ndarray::{Array3, ArrayView2, ArrayViewMut2, Axis, Zip, s};
use offload::{Engine, Pool, Result, offload};

/// Gives each inner pixel of `to` the mean of the nine around it in `from`.
#[offload]
fn blur(from: ArrayView2<f32>, mut to: ArrayViewMut2<f32>) {
    let (rows, columns) = to.dim();
    Zip::from(to.slice_mut(s![1..rows - 1, 1..columns - 1]))
        .and(from.windows((3, 3)))
        .for_each(|pixel, window| *pixel = window.sum() / 9.0);
}

fn main() -> Result<()> {
    let pool = Pool::new(&Engine::all()?, 2)?;
    let mut picture = Array3::zeros((480, 640, 3));
    picture.slice_mut(s![240, 320, ..]).assign(&ndarray::arr1(&[9.0, 18.0, 27.0]));

    let mut blurred = Array3::zeros(picture.raw_dim());
    let channels = picture.axis_iter(Axis(2)).zip(blurred.axis_iter_mut(Axis(2)));
    let calls: Vec<_> = channels.map(|(from, to)| blur_call(from, to).on(&pool).spawn()).collect();
    calls.into_iter().try_for_each(|call| call.wait())?;

    for column in 318..=322 {
        println!("column {column}: {}", blurred.slice(s![241, column, ..]));
    }
    println!("the light adds up to {} before and {} after", picture.sum(), blurred.sum());
    Ok(())
}
