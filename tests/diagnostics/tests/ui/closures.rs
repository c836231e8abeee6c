use std::io::{BufRead, Read};

use offload::offload;

#[offload]
fn cloned(f: impl Fn(u32) -> u32 + Clone) -> u32 {
    f.clone()(1)
}

#[offload]
fn used_twice<F: FnMut()>(_one: &mut F, _count: u8) -> Option<F> {
    None
}

#[offload]
fn optional(_f: Option<&mut dyn FnMut()>) {}

#[offload]
fn pointer(_f: fn()) {}

#[offload]
fn lasting<'a>(text: &'a str, f: impl Fn(&'a str)) {
    f(text)
}

#[offload]
fn lending(_f: impl Fn(&str) -> &str) {}

#[offload]
fn nested(_f: impl Fn(&mut dyn Read)) {}

#[offload(source)]
fn in_the_source(_f: impl Fn()) {}

#[offload]
fn buffered(_from: impl BufRead) {}

#[offload]
fn formatted(_to: impl std::fmt::Write) {}

fn main() {
    cloned(|n| n + 1);
    cloned_call(|n| n + 1).run().unwrap();
    optional(None);
    pointer(main);
}
