//! Images: the executable that a sink runs, and how one is chosen for an engine.

mod arch;
mod bundle;
mod choose;
mod contents;
mod elf;
mod executable;
mod features;
mod layout;
mod libraries;
mod library;
mod platform;
mod program;
mod runner;
mod running;
mod stale;
#[cfg(test)]
mod tests;
pub mod tool;

use std::ffi::CStr;
use std::io;
use std::sync::Arc;

pub(crate) use choose::select;
pub(crate) use contents::{Contents, Stamp};
pub(crate) use executable::Executable;
pub(crate) use libraries::{GlibcVersion, Library};
pub(crate) use platform::Platform;
pub(crate) use runner::Runner;

use super::Launch;
use crate::{Error, ErrorKind, Result};
use bundle::Part;
use library::OwnLibrary;
use program::Program;

/// The executable that was chosen for an engine.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    program: Arc<Program>,
    /// One of the program's cards, or else the program itself.
    card: Option<Part>,
    platform: Platform,
    /// Set if the program is only there to load that.
    library: Option<&'static OwnLibrary>,
}

impl Image {
    fn new(program: Arc<Program>, card: Option<Part>, platform: &Platform) -> Self {
        Self { program, card, platform: platform.clone(), library: None }
    }

    /// A path that starts it, on this machine.
    pub(crate) fn executable(&self) -> Result<Executable> {
        let of_program = || self.program.executable(self.card.as_ref(), &self.platform);
        let executable = self.library.map_or_else(of_program, OwnLibrary::executable);
        executable.map_err(|error| self.cannot("start", &error))
    }

    /// Its bytes, without any bundled cards.
    pub(crate) fn open(&self) -> Result<Contents> {
        self.program.contents(self.card.as_ref()).map_err(|error| self.cannot("read", &error))
    }

    /// What to call it in messages: its path, and for a bundled card its target too.
    pub(crate) fn name(&self) -> String {
        let path = self.program.path();
        match &self.card {
            Some(card) => format!("{} (card {})", path.display(), card.build),
            None => path.display().to_string(),
        }
    }

    /// Whether it is the running build, which numbers its functions as this process does.
    pub(crate) fn is_this_executable(&self) -> bool {
        self.program.is_running() && self.card.is_none()
    }

    /// What to run if its functions do not match, unless it is this executable.
    pub(crate) fn rebuild_command(&self) -> Option<String> {
        if self.is_this_executable() {
            return None;
        }
        let artifact = layout::Artifact::at(&self.program.path());
        Some(match (&self.card, artifact) {
            (Some(_), artifact) => {
                let cards = self.program.cards().iter().map(|c| format!(" --card {}", c.build));
                let flags = artifact.map(|artifact| artifact.flags()).unwrap_or_default();
                format!("cargo offload build{}{flags}", cards.collect::<String>())
            }
            (None, Some(artifact)) => artifact.command(),
            (None, None) => format!("cargo build --target {}", self.platform.triple()),
        })
    }

    /// The shared libraries that it needs, directly or not, and that this machine has for its
    /// architecture. The C library's own parts are never among them.
    pub(crate) fn libraries(&self, launch: &Launch) -> Result<Vec<Library>> {
        let path = self.program.path();
        let path = path.canonicalize().unwrap_or(path);
        libraries::closure(&self.open()?, path.parent().unwrap_or(&path), &launch.library_path)
            .map_err(|error| self.cannot("read", &error))
    }

    /// The oldest glibc that can load it, or `None` if it needs none.
    pub(crate) fn glibc(&self) -> Result<Option<GlibcVersion>> {
        libraries::newest_glibc(&self.open()?).map_err(|error| self.cannot("read", &error))
    }

    /// Whether its dynamic symbols, which a loader can find by name, seem to include `name`.
    pub(crate) fn has_dynamic_symbol(&self, name: &CStr) -> Result<bool> {
        let (contents, name) = (self.open()?, name.to_bytes_with_nul());
        let names = elf::Elf::read(&contents)
            .and_then(|elf| elf.map_or(Ok(Vec::new()), |elf| elf.dynamic_strings()))
            .map_err(|error| self.cannot("read", &error))?;
        Ok(names.windows(name.len()).any(|bytes| bytes == name))
    }

    fn cannot(&self, verb: &str, cause: &io::Error) -> Error {
        Error::new(ErrorKind::Launch, format!("cannot {verb} {}: {cause}", self.name()))
    }
}
