use offload::{Pool, offload};

static LIMIT: u32 = 1;

#[offload(on = LIMIT)]
fn not_a_place() {}

#[offload(kill_after = LIMIT)]
fn not_a_duration() {}

#[offload(source, kill_after = std::time::Duration::MAX)]
fn in_the_source() {}

#[offload]
fn square(x: u64) -> u64 {
    x * x
}

fn main() {
    let _ = Pool::builder().lazy().map(0..3, square);
}
