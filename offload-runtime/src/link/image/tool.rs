//! What `cargo offload` shares with the runtime.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::arch::Arch;
use super::bundle::Bundle;
pub use super::bundle::{Build, write_bundle};
pub use super::choose::on_behalf_of;
pub use super::runner::Runner;
pub use super::stale::sources;

/// Whether an executable links this crate. Any other would run its `main` if started as a sink.
pub fn can_be_a_sink(executable: &Path) -> io::Result<bool> {
    let section = b"offload_instances\0";
    Ok(fs::read(executable)?.windows(section.len()).rev().any(|bytes| bytes == section))
}

/// Whether an executable carries cards.
pub fn is_bundle(executable: &Path) -> io::Result<bool> {
    let file = File::open(executable)?;
    Ok(Bundle::read(&file, file.metadata()?.len())?.is_some())
}

/// The prefix of a Rust target's GNU tools, such as `aarch64-linux-gnu`.
pub fn gnu_prefix(triple: &str) -> Option<&'static str> {
    let usual = Arch::named(triple)?.gnu;
    Some(if triple.ends_with("eabi") { usual.trim_end_matches("hf") } else { usual })
}
