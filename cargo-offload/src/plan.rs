//! What was built, and writing its bundles.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{io, iter, process};

use anyhow::{Context, Result};
use offload::__private::cards::{Build, write_bundle};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub host_triple: String,
    /// What `rustc --print cfg` says of the host.
    pub host_cfgs: String,
    /// Our folder in the target directory.
    pub scratch: PathBuf,
    pub executables: Vec<Executable>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Executable {
    pub host: Built,
    pub is_test: bool,
    pub cards: Vec<Built>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Built {
    pub path: PathBuf,
    pub triple: String,
    pub cpu: Option<String>,
    pub features: Vec<String>,
}

impl Executable {
    /// Writes the bundle, and returns its path.
    ///
    /// A binary's usual path is a hard link to Cargo's own copy. Renaming over it leaves that copy
    /// whole, and the next plain build links it back. A test has no second name, so its bundle goes
    /// beside it.
    pub fn bundle(&self) -> Result<PathBuf> {
        let host = &self.host.path;
        let path = if self.is_test { host.with_added_extension("bundle") } else { host.clone() };
        let draft = path.with_added_extension(format!("{}.tmp", process::id()));
        let outcome = self.write(&draft).and_then(|()| fs::rename(&draft, &path));
        if outcome.is_err() {
            let _ = fs::remove_file(&draft);
        }
        outcome.with_context(|| format!("cannot bundle {}", path.display()))?;
        Ok(path)
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        let open = |Built { path, triple, cpu, features }: &Built| {
            let (triple, cpu, features) = (triple.clone(), cpu.clone(), features.clone());
            Ok((Build { triple, cpu, features }, File::open(path)?))
        };
        let parts = iter::once(&self.host).chain(&self.cards).map(open);
        let mut bundle = File::create(path)?;
        write_bundle(&mut bundle, &parts.collect::<io::Result<Vec<_>>>()?)?;
        bundle.set_permissions(self.host.path.metadata()?.permissions())
    }
}
