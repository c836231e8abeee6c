//! What the script's calls do. The model applies the same [`compute`] to its own state.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{panic, process, thread};

use offload::{Buffer, UserEvent, offload};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Return,
    Panic,
    Exit,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Orders {
    /// The call's index in its round.
    pub step: usize,
    pub salt: u64,
    pub nap_micros: u64,
    /// Whether it enters itself in [`RAN`].
    pub reports: bool,
    /// Whether its result depends on the earlier calls of its thread.
    pub in_line: bool,
    /// Whether its output is discarded first, and so counts for nothing.
    pub overwrites: bool,
    pub ending: Ending,
}

/// The steps of this round that have reported, in order.
pub static RAN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

thread_local! {
    /// A hash of the calls that this thread has run, in order.
    static TRAIL: Cell<u64> = const { Cell::new(0) };
}

pub fn mix(a: u64, b: u64) -> u64 {
    (a.rotate_left(23) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

pub fn digest(values: &[u64]) -> u64 {
    values.iter().copied().fold(0, mix)
}

/// The result depends on the trail and on both buffers, and so does all that is written.
pub fn compute(orders: &Orders, trail: &mut u64, input: &[u64], output: &mut [u64]) -> u64 {
    *trail = mix(if orders.in_line { *trail } else { 0 }, orders.salt);
    if orders.overwrites {
        output.iter_mut().zip(0..).for_each(|(value, index)| *value = index);
    }
    let result = digest(&[*trail, digest(input), digest(output)]);
    output.iter_mut().for_each(|value| *value = mix(*value, result));
    result
}

#[offload(source)]
fn report(step: usize) {
    RAN.lock().unwrap().push(step);
}

fn obey(orders: Orders, signal: Option<UserEvent>, input: &[u64], output: &mut [u64]) -> u64 {
    thread::sleep(Duration::from_micros(orders.nap_micros));
    if orders.reports {
        report(orders.step);
    }
    signal.iter().for_each(UserEvent::signal);
    let mut trail = TRAIL.get();
    let result = compute(&orders, &mut trail, input, output);
    TRAIL.set(trail);
    match orders.ending {
        Ending::Return => result,
        // Unlike `panic!`, this prints nothing.
        Ending::Panic => panic::resume_unwind(Box::new("as planned")),
        Ending::Exit => process::exit(3),
    }
}

#[offload]
pub fn plain(orders: Orders, signal: Option<UserEvent>) -> u64 {
    obey(orders, signal, &[], &mut [])
}

#[offload]
pub fn read(input: &Buffer<u64>, orders: Orders, signal: Option<UserEvent>) -> u64 {
    obey(orders, signal, input.map(), &mut [])
}

#[offload]
pub fn write(output: &mut Buffer<u64>, orders: Orders, signal: Option<UserEvent>) -> u64 {
    obey(orders, signal, &[], output.map_mut())
}

#[offload]
pub fn read_and_write(
    input: &Buffer<u64>,
    output: &mut Buffer<u64>,
    orders: Orders,
    signal: Option<UserEvent>,
) -> u64 {
    obey(orders, signal, input.map(), output.map_mut())
}

/// Behind an `Arc`, the runtime cannot tell that no map is live, so a buffer that was mapped is copied.
pub type Nested = Option<Arc<Buffer<u64>>>;

#[offload]
pub fn nested(
    input: &Nested,
    mut output: Nested,
    orders: Orders,
    signal: Option<UserEvent>,
) -> u64 {
    let output = output.as_mut().map(|buffer| Arc::get_mut(buffer).unwrap().map_mut());
    obey(
        orders,
        signal,
        input.as_ref().map_or(&[], |buffer| buffer.map()),
        output.unwrap_or_default(),
    )
}
