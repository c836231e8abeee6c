//! The part that runs in the pool's processes.

use std::{env, process, thread};

use libwebp_sys::{WebPDecodeRGBInto, WebPGetInfo};
use offload::offload;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub width: usize,
    pub height: usize,
    pub mean: [u8; 3],
}

#[derive(Serialize, Deserialize)]
pub enum Refusal {
    Malformed,
    TooLarge,
}

/// The size and the mean colour of a picture.
#[offload]
pub fn summarize(file: &[u8]) -> Result<Summary, Refusal> {
    simulate_faults(file);
    let (mut width, mut height) = (0, 0);
    // SAFETY: the pointers are valid for these lengths.
    if unsafe { WebPGetInfo(file.as_ptr(), file.len(), &mut width, &mut height) } == 0 {
        return Err(Refusal::Malformed);
    }
    let (stride, width, height) = (3 * width, width as usize, height as usize);

    // A file of 30 bytes can claim 800 MB of pixels. The process's memory limit refuses them here.
    let (mut pixels, len) = (Vec::new(), width.saturating_mul(height).saturating_mul(3));
    pixels.try_reserve_exact(len).map_err(|_| Refusal::TooLarge)?;
    pixels.resize(len, 0);
    // SAFETY: likewise.
    let decoded =
        unsafe { WebPDecodeRGBInto(file.as_ptr(), file.len(), pixels.as_mut_ptr(), len, stride) };
    if decoded.is_null() {
        return Err(Refusal::Malformed);
    }
    let sum = |channel| {
        pixels.iter().skip(channel).step_by(3).map(|&value| u64::from(value)).sum::<u64>()
    };
    let mean = [0, 1, 2].map(|channel| (sum(channel) / (width * height) as u64) as u8);
    Ok(Summary { width, height, mean })
}

/// No input is known to crash or hang this libwebp. With `SIMULATE_FAULTS` set, two stand in for such.
fn simulate_faults(file: &[u8]) {
    match file {
        _ if env::var_os("SIMULATE_FAULTS").is_none() => {}
        b"crash" => process::abort(),
        b"hang" => loop {
            thread::park();
        },
        _ => {}
    }
}
