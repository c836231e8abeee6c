//! COI's `buffer_references` tutorial: a thread of the sink keeps working on data after its call has
//! returned.
//!
//! COI keeps the buffer with `COIBufferAddRef`. Here a buffer is lent for one call, so the thread
//! owns a copy, and a `Resident` keeps the thread until a later call collects its work.

use std::thread::{self, JoinHandle};

use offload::{Buffer, Resident, UserEvent, offload};

type Worker = Resident<Option<JoinHandle<Vec<u8>>>>;

#[offload]
fn start(input: &Buffer<u8>, done: UserEvent) -> Worker {
    let mut text = input.map().to_vec();
    Resident::new(Some(thread::spawn(move || {
        text.make_ascii_uppercase();
        done.signal();
        text
    })))
}

#[offload]
fn collect(mut worker: Worker, output: &mut Buffer<u8>) {
    let text = worker.get_mut().take().expect("it is collected once").join().unwrap();
    output.map_mut().copy_from_slice(&text);
}

fn main() -> offload::Result<()> {
    let input = Buffer::from_slice(b"kept after the call")?;
    let mut output = Buffer::zeroed(input.len())?;
    let done = UserEvent::new();
    let finished = done.event();

    let worker = start_call(&input, done).run()?;
    drop(input);
    println!("the call has returned, and its buffer is gone");

    collect_call(worker, &mut output).after(&finished).run()?;
    println!("the sink's thread made: {}", String::from_utf8_lossy(output.map()));
    Ok(())
}
