//! COI's `multiple_pipeline_implicit` tutorial: a producer and a consumer on two pipelines, ordered
//! only by the buffer that they share.

use std::thread;
use std::time::Duration;

use offload::{Buffer, Engine, Pipeline, Process, offload};

#[offload]
fn produce(shelf: &mut Buffer<u32>) {
    thread::sleep(Duration::from_millis(100)); // time for an unordered consumer to overtake
    shelf.map_mut().iter_mut().zip(1..).for_each(|(slot, number)| *slot = number);
}

#[offload]
fn consume(shelf: &Buffer<u32>) -> u32 {
    shelf.map().iter().sum()
}

fn main() -> offload::Result<()> {
    let process = Process::new(&Engine::all()?[0])?;
    let (producer, consumer) = (Pipeline::new(&process)?, Pipeline::new(&process)?);
    let mut shelf = Buffer::zeroed(100)?;

    // A reader waits for the writers that were queued before it, on any pipeline.
    produce_call(&mut shelf).on(&producer).enqueue();
    let sum = consume_call(&shelf).on(&consumer).run()?;

    println!("the consumer's sum is {sum}");
    Ok(())
}
