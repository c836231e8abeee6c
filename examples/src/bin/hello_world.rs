//! COI's `hello_world` tutorial: start a sink, let it speak, and collect its exit status.

use std::time::Duration;

use offload::{Engine, Process};

/// `main` never runs in a sink. This does, before the first call.
#[offload::on_start]
fn greet() {
    println!("Hello from the sink!");
}

fn main() -> offload::Result<()> {
    let engine = &Engine::all()?[0];
    println!("starting a sink on {engine}");
    let process = Process::new(engine)?;
    let status = process.shutdown(Duration::MAX)?;
    println!("the sink ended with {status}");
    Ok(())
}
