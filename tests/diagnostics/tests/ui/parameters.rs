use std::fmt::Display;

use offload::offload;

#[offload]
fn nested(_counter: Option<&mut u32>) {}

#[offload]
fn borrowed(_words: &mut Vec<&str>) {}

#[offload]
fn forever(_name: &'static str) {}

#[offload]
fn pointers(_from: *const u8, _to: Option<*mut u8>) {}

#[offload]
fn object(_value: &dyn Display) {}

fn main() {
    nested(Some(&mut 1));
    nested_call(None).run().unwrap();
    borrowed(&mut vec!["a"]);
    forever("a");
    pointers_call(std::ptr::null(), None).run().unwrap();
    object(&1);
}
