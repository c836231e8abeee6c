//! COI's `coi_simple` tutorial: send a string as misc data, and get it back as the return value.

use offload::offload;

#[offload]
fn echo(text: &str) -> String {
    println!("the sink got: {text}");
    text.to_owned()
}

fn main() {
    // The first call starts the sink.
    println!("the source got back: {}", echo("Hello COI"));
}
