use std::fmt::Display;

use offload::offload;

#[offload]
fn named<T: Clone>(_value: &T) {}

#[offload]
fn opaque(_value: impl Display) {}

fn main() {
    named(&1);
    opaque_call(1).run().unwrap();
}
