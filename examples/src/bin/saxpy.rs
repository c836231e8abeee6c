//! `y = a * x + y` over a million floats, called like any other function.

use offload::offload;

#[offload]
fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
}

fn main() {
    let x: Vec<f32> = (0..1_000_000).map(|index| index as f32).collect();
    let mut y = vec![1.0; x.len()];

    saxpy(2.0, &x, &mut y);

    println!("y starts with {:?}", &y[..4]);
    println!("its sum is {}", y.iter().copied().map(f64::from).sum::<f64>());
}
