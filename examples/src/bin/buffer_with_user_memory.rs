//! COI's `buffer_with_user_memory` tutorial: a buffer in the sink's memory, with a write, a call and
//! a read chained.
//!
//! COI wraps memory that the sink has allocated. Here `prefetch` gives a buffer its place there.

use offload::{Buffer, Engine, Event, Process, offload};

#[offload]
fn square(numbers: &mut Buffer<u32>) {
    numbers.map_mut().iter_mut().for_each(|number| *number *= *number);
}

fn main() -> offload::Result<()> {
    let process = Process::new(&Engine::all()?[0])?;
    let mut numbers = Buffer::zeroed(8)?;

    // None of these waits. Each takes its turn at the buffer.
    let placed = numbers.prefetch(&process);
    let written = numbers.write(2, &[1, 2, 3, 4]);
    let squared = square_call(&mut numbers).on(&process).enqueue().event();

    println!("the buffer holds {:?}", numbers.try_map(..)?);
    Event::wait_all(&[placed, written, squared])
}
