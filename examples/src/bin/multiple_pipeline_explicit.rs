//! COI's `multiple_pipeline_explicit` tutorial: a producer and a consumer on two pipelines, ordered
//! by an event.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use offload::{Engine, Pipeline, Process, offload};

/// The pipelines of a process share its statics. The runtime cannot see that two calls use one.
static SHELF: Mutex<Vec<u32>> = Mutex::new(Vec::new());

#[offload]
fn produce(count: u32) {
    thread::sleep(Duration::from_millis(100)); // time for an unordered consumer to overtake
    SHELF.lock().unwrap().extend(1..=count);
}

#[offload]
fn consume() -> u32 {
    SHELF.lock().unwrap().drain(..).sum()
}

fn main() -> offload::Result<()> {
    let process = Process::new(&Engine::all()?[0])?;
    let (producer, consumer) = (Pipeline::new(&process)?, Pipeline::new(&process)?);

    let produced = produce_call(100).on(&producer).spawn().event();
    let sum = consume_call().on(&consumer).after(&produced).run()?;

    println!("the consumer's sum is {sum}");
    Ok(())
}
