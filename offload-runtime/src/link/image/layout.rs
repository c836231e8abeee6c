//! Where Cargo puts executables: `TARGET[/TRIPLE]/PROFILE[/examples|/deps]/NAME`.

use std::ffi::OsStr;
use std::fs::{self, DirEntry, Metadata};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Platform;
use super::arch::Arch;
use super::platform::Libc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bin,
    Example,
    /// A test or a benchmark, whose name ends with a hash that differs between targets.
    Test,
}

/// The place of one executable in a target directory.
#[derive(Debug)]
pub(super) struct Artifact {
    target_dir: PathBuf,
    triple: Option<String>,
    profile: String,
    pub(super) kind: Kind,
    name: String,
}

fn name_of(path: &Path) -> Option<&str> {
    path.file_name().and_then(OsStr::to_str)
}

fn is_triple(name: &str) -> bool {
    name.contains("-linux-") && Arch::named(name).is_some()
}

/// Quotes a word for a command that the user will paste.
fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into)
}

impl Artifact {
    /// `None` if the path is not in a target directory.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let (name, folder) = (name_of(path)?.to_owned(), path.parent()?);
        let (kind, profile_dir) = match name_of(folder)? {
            "examples" => (Kind::Example, folder.parent()?),
            "deps" => (Kind::Test, folder.parent()?),
            _ => (Kind::Bin, folder),
        };
        let (profile, above) = (name_of(profile_dir)?.to_owned(), profile_dir.parent()?);
        if !matches!(&*profile, "debug" | "release") && !path.with_added_extension("d").exists() {
            return None;
        }
        // The target directory itself may be named after a triple, and then holds rustc's details.
        let triple = name_of(above)
            .filter(|name| is_triple(name) && !above.join(".rustc_info.json").exists());
        let target_dir = if triple.is_some() { above.parent()? } else { above }.to_owned();
        Some(Self { target_dir, triple: triple.map(str::to_owned), profile, kind, name })
    }

    /// The same executable for another target.
    pub(super) fn for_target(&self, triple: &str) -> Self {
        let (target_dir, triple) = (self.target_dir.clone(), Some(triple.to_owned()));
        let (profile, name) = (self.profile.clone(), self.name.clone());
        Self { target_dir, triple, profile, kind: self.kind, name }
    }

    pub(super) fn path(&self) -> PathBuf {
        let folder = match self.kind {
            Kind::Bin => "",
            Kind::Example => "examples",
            Kind::Test => "deps",
        };
        self.profile_dir().join(folder).join(&self.name)
    }

    fn profile_dir(&self) -> PathBuf {
        self.target_dir.join(self.triple.as_deref().unwrap_or("")).join(&self.profile)
    }

    /// When rustc had read the sources of the executable `file`, at which point it lists them beside
    /// its output. Unknown unless Cargo has that output nearby, under a name that ends with a hash.
    pub(super) fn sources_read(&self, file: &Metadata) -> Option<SystemTime> {
        let folder = if self.kind == Kind::Example { "examples" } else { "deps" };
        let entries = fs::read_dir(self.profile_dir().join(folder)).ok()?.flatten();
        // The list beside an example's plain name is Cargo's, which it rewrites only to change it.
        let has_hash =
            |entry: &DirEntry| self.kind == Kind::Test || entry.file_name() != *self.name;
        let links = entries.filter(|entry| entry.ino() == file.ino() && has_hash(entry));
        let lists = links.filter_map(|link| link.path().with_added_extension("d").metadata().ok());
        lists.filter_map(|list| list.modified().ok()).min()
    }

    /// The builds of this executable that `platform` runs: first for its C library, then the newest.
    pub(super) fn builds_for(&self, platform: &Platform) -> Vec<Self> {
        let folders = fs::read_dir(&self.target_dir).into_iter().flatten().flatten();
        let mut builds: Vec<_> = folders
            .filter_map(|folder| folder.file_name().into_string().ok())
            .filter(|name| name.contains("-linux-") && platform.runs_target(name))
            .filter(|name| Some(name) != self.triple.as_ref())
            .filter_map(|triple| {
                let build = self.for_target(&triple);
                let built = build.path().metadata().ok()?.modified().ok()?;
                Some(((Libc::of_triple(&triple) == platform.libc, built), build))
            })
            .collect();
        builds.sort_by(|(a, _), (b, _)| b.cmp(a));
        builds.into_iter().map(|(_, build)| build).collect()
    }

    pub(super) fn libc(&self) -> Option<Libc> {
        Libc::of_triple(self.triple.as_deref()?)
    }

    /// The Cargo command that builds it.
    pub(super) fn command(&self) -> String {
        let verb = if self.kind == Kind::Test { "test --no-run" } else { "build" };
        let target = self.triple.iter().map(|triple| format!(" --target {}", quoted(triple)));
        format!("cargo {verb}{}{}", target.collect::<String>(), self.flags())
    }

    /// The flags that select its profile, its kind and an unusual target directory.
    pub(super) fn flags(&self) -> String {
        let mut flags = match &*self.profile {
            "debug" => String::new(),
            "release" => " --release".to_owned(),
            profile => format!(" --profile {}", quoted(profile)),
        };
        match self.kind {
            Kind::Bin => flags += &format!(" --bin {}", quoted(&self.name)),
            Kind::Example => flags += &format!(" --example {}", quoted(&self.name)),
            Kind::Test => {}
        }
        if !self.target_dir.ends_with("target")
            || !self.target_dir.with_file_name("Cargo.toml").exists()
        {
            flags += &format!(" --target-dir {}", quoted(&self.target_dir.to_string_lossy()));
        }
        flags
    }
}
