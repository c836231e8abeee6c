//! Folders that tests work in.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, fs, process};

/// A new, empty folder, which is removed when this is dropped.
pub struct Folder(PathBuf);

impl Folder {
    /// Makes it in the system's temporary folder.
    #[expect(clippy::new_without_default, reason = "it makes a folder")]
    pub fn new() -> Self {
        Self::under(env::temp_dir(), "offload-test")
    }

    /// Makes it in `parent`, with a name that starts with `label`.
    pub fn under(parent: impl AsRef<Path>, label: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("{label}-{}-{}", process::id(), NEXT.fetch_add(1, Relaxed));
        let path = parent.as_ref().join(name);
        let _ = fs::remove_dir_all(&path);
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }
}

impl Deref for Folder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
