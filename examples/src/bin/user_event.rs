//! COI's `user_event` tutorial: a call is held until the sink signals an event.

use std::time::Duration;

use offload::{Engine, Event, Pipeline, Process, UserEvent, offload};

#[offload]
fn held() {
    println!("the held call runs");
}

#[offload]
fn release(go: UserEvent) {
    println!("the sink signals");
    go.signal();
}

fn main() -> offload::Result<()> {
    let process = Process::new(&Engine::all()?[0])?;
    let (first, second) = (Pipeline::new(&process)?, Pipeline::new(&process)?);
    let go = UserEvent::new();

    let held = held_call().on(&first).after(&go.event()).spawn().event();
    if !held.wait_timeout(Duration::from_millis(200))? {
        println!("waiting for the held call timed out");
    }

    // On the first pipeline, this call would wait behind the one that it is to release.
    let released = release_call(go).on(&second).spawn().event();
    Event::wait_all(&[held, released])?;
    println!("both calls are complete");
    Ok(())
}
