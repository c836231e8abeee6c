//! COI's `buffers_with_pipeline_function` tutorial: a call copies one buffer to another, which the
//! source then maps.

use offload::{Buffer, Engine, Pipeline, Process, offload};

/// The signature gives the access: `input` is read, and `output` is written.
#[offload]
fn copy(input: &Buffer<u8>, output: &mut Buffer<u8>) {
    output.map_mut().copy_from_slice(input.map());
}

fn main() -> offload::Result<()> {
    let pipeline = Pipeline::new(&Process::new(&Engine::all()?[0])?)?;
    let input = Buffer::from_slice(b"Hello, buffers")?;
    let mut output = Buffer::zeroed(input.len())?;

    copy_call(&input, &mut output).on(&pipeline).enqueue();

    // Mapping waits for the call that writes the buffer.
    println!("the output holds: {}", String::from_utf8_lossy(output.try_map(..)?));
    Ok(())
}
