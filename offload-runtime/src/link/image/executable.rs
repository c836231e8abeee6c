//! A path that starts an image.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offload_sink::process::descriptors;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{DumpableBehavior, dumpable_behavior};

use super::contents::Contents;

/// A path for `Command::new` or for an emulator, which stays valid while this value lives.
#[derive(Debug)]
pub(crate) struct Executable {
    path: PathBuf,
    /// One that must be preloaded, and that is the sink.
    library: Option<PathBuf>,
    _open: Option<Arc<File>>,
}

impl Executable {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), library: None, _open: None }
    }

    pub(crate) fn library(&self) -> Option<&OsStr> {
        self.library.as_deref().map(Path::as_os_str)
    }

    /// For one that is a folder.
    pub(super) fn join(self, name: &Path) -> Self {
        Self { path: self.path.join(name), ..self }
    }

    /// For one that is a library.
    pub(super) fn preloaded_into(self, program: &str) -> Self {
        Self { path: program.into(), library: Some(self.path), ..self }
    }

    /// Names a descriptor in this process's own folder of `/proc`, so that no child need inherit it.
    pub(super) fn of_open(file: Arc<File>) -> io::Result<Self> {
        if dumpable_behavior() != Ok(DumpableBehavior::Dumpable) {
            // Then the folder is closed to children. They have their own copy until they `exec`,
            // which must lie above the numbers that they overwrite.
            let file = File::from(fcntl_dupfd_cloexec(&file, 16)?);
            let path = format!("/proc/self/fd/{}", file.as_raw_fd()).into();
            return Ok(Self { path, library: None, _open: Some(Arc::new(file)) });
        }
        Self::of_open_after_exec(file)
    }

    /// Likewise for a path that a child opens once it runs.
    pub(super) fn of_open_after_exec(file: Arc<File>) -> io::Result<Self> {
        if dumpable_behavior() != Ok(DumpableBehavior::Dumpable) {
            return Err(io::Error::other(
                "it has been replaced, or has a space or a colon in its path, and this process is closed to its children",
            ));
        }
        // Not `getpid`, because `/proc` may belong to another PID namespace.
        let own = Path::new("/proc").join(fs::read_link("/proc/self")?);
        Ok(Self {
            path: own.join(format!("fd/{}", file.as_raw_fd())),
            library: None,
            _open: Some(file),
        })
    }
}

/// Copies an image into a sealed file that has no name on any disk.
pub(super) fn in_memory(contents: Contents) -> io::Result<Arc<File>> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(descriptors::make(|| {
        match memfd_create("offload-card", flags | MemfdFlags::EXEC) {
            // Before Linux 6.3 there is no such flag, and every such file is executable.
            Err(Errno::INVAL) => memfd_create("offload-card", flags),
            made => made,
        }
    })?);
    io::copy(&mut io::BufReader::with_capacity(1 << 16, contents), &mut file)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    Ok(Arc::new(file))
}
