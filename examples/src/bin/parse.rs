//! Keeps a crashing C parser out of this process.
//!
//! `total` returns `io::Result`, so a segfault comes back as an error, and the next call gets a new sink.

use offload_examples::total;

fn main() {
    for sheet in ["red=3\nblue=4", "red=three", "red 3", "red=5\n*2"] {
        match total(sheet.as_bytes()) {
            Ok(total) => println!("{sheet:?}: {total}"),
            Err(error) => println!("{sheet:?}: error: {error}"),
        }
    }
}
