//! A `cdylib` as its own local sink: the program that loaded it starts again with it preloaded, and its
//! constructor serves before that program's `main`.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::executable::Executable;
use super::running::{self, Running, is_same_file};

/// The shared library that holds this code.
#[derive(Debug)]
pub(super) struct OwnLibrary {
    /// So that later sinks get the same build, whatever becomes of its path.
    file: Arc<File>,
    path: PathBuf,
}

impl OwnLibrary {
    /// Fails wherever the loader would ignore it, since the program's own `main` would then run.
    pub(super) fn find() -> io::Result<&'static Self> {
        static FOUND: OnceLock<OwnLibrary> = OnceLock::new();
        if let Some(library) = FOUND.get() {
            return Ok(library);
        }
        let Running::Directly(_, host) = running::find()? else {
            return Err(io::Error::other("an emulator or ld.so has started that program"));
        };
        // SAFETY: `getauxval` has no precondition.
        if unsafe { libc::getauxval(libc::AT_SECURE) } != 0
            || host.mode() & (libc::S_ISUID | libc::S_ISGID) != 0
        {
            return Err(io::Error::other("that program is privileged"));
        }
        let (file, _, path) = running::open_mapped(None)?;
        Ok(FOUND.get_or_init(|| Self { file: Arc::new(file), path }))
    }

    /// What starts it as a sink.
    pub(super) fn executable(&self) -> io::Result<Executable> {
        let ours = self.file.metadata()?;
        let is_in_place = fs::metadata(&self.path).is_ok_and(|now| is_same_file(&now, &ours));
        // The loader would split a path at these, or replace a word of it.
        let is_plain =
            |path: &Path| !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
        let library = match (self.path.parent(), self.path.file_name().map(Path::new)) {
            _ if is_in_place && is_plain(&self.path) => Executable::at(&self.path),
            // By way of its folder, where it may look for other libraries.
            (Some(folder), Some(name)) if is_in_place && is_plain(name) => {
                Executable::of_open_after_exec(Arc::new(File::open(folder)?))?.join(name)
            }
            _ => Executable::of_open_after_exec(self.file.clone())?,
        };
        Ok(library.preloaded_into(running::EXE))
    }
}
