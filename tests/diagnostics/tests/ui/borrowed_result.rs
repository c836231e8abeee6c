use std::borrow::Cow;

use offload::offload;

#[offload]
fn first(text: &str) -> &str {
    &text[..1]
}

#[offload]
fn trim(text: &str) -> Option<Cow<'_, str>> {
    Some(text.trim().into())
}

#[offload]
fn check(n: u32) -> Result<u32, &'static str> {
    n.checked_sub(1).ok_or("zero")
}

#[offload]
fn evens(end: u32) -> impl Iterator<Item = u32> {
    (0..end).step_by(2)
}

fn main() {
    first("a").len();
    first_call("a").run().unwrap().len();
    trim_call("a").spawn().wait().unwrap().is_some();
    check(1).unwrap();
    evens_call(4).run().unwrap().count();
}
