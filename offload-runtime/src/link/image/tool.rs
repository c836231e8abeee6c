//! What `cargo offload` shares with the runtime.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::arch::Arch;
use super::bundle::Bundle;
pub use super::bundle::{Build, write_bundle};
pub use super::runner::Runner;
pub use super::stale::sources;
use super::{Image, Platform, choose};
use crate::Result;
use crate::sync::Lock;

/// The program whose images this process starts instead of its own, and the last one chosen.
static STAND_IN: Mutex<Option<(PathBuf, Option<String>)>> = Mutex::new(None);

/// Runs `launch`, during which each sink gets the image that `program` would choose. Returns the
/// name of that image too, if one was chosen.
pub fn on_behalf_of<R>(program: &Path, launch: impl FnOnce() -> R) -> (R, Option<String>) {
    *STAND_IN.locked() = Some((program.to_owned(), None));
    let outcome = launch();
    (outcome, STAND_IN.locked().take().and_then(|(_, chosen)| chosen))
}

pub(super) fn select_as_stand_in(platform: &Platform) -> Option<Result<Image>> {
    let mut stand_in = STAND_IN.locked();
    let (program, chosen) = stand_in.as_mut()?;
    let image = choose::select_for(program, platform);
    *chosen = image.as_ref().ok().map(Image::name);
    Some(image)
}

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
