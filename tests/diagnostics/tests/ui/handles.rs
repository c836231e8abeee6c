use offload::{Buffer, offload};

#[offload]
fn moved(_buffer: Buffer<u8>) {}

#[offload]
fn made() -> Buffer<u8> {
    Buffer::zeroed(1).unwrap()
}

fn main() {}
