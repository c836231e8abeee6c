//! Cargo's runner for a target, from its variable or from `[target.TRIPLE]` in a config file.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Error, ErrorKind, Result};

/// A command that takes an executable and its arguments.
pub(super) struct Runner {
    pub(super) words: Vec<OsString>,
    /// Where it was set.
    pub(super) origin: String,
}

/// The variable that names the runner for `triple`.
pub(super) fn variable(triple: &str) -> String {
    format!("CARGO_TARGET_{}_RUNNER", triple.to_ascii_uppercase().replace(['-', '.'], "_"))
}

/// The runner that Cargo would use in the working directory, unless it is set under a `cfg(...)`.
pub(super) fn configured(triple: &str) -> Result<Option<Runner>> {
    let origin = variable(triple);
    let value = env::var(&origin).unwrap_or_default();
    let words: Vec<_> = value.split_whitespace().map(OsString::from).collect();
    if !words.is_empty() {
        return Ok(Some(Runner { words, origin }));
    }
    let here = env::current_dir().unwrap_or_default();
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let folders = here.ancestors().map(|folder| folder.join(".cargo")).chain(home);
    let mut files = folders.filter_map(|folder| {
        ["config", "config.toml"].map(|name| folder.join(name)).into_iter().find(|f| is_trusted(f))
    });
    files.find_map(|file| in_file(&file, triple).transpose()).transpose()
}

/// Another user's file, say in `/tmp`, must not choose what this program runs.
fn is_trusted(file: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    file.metadata().is_ok_and(|file| file.is_file() && [0, user].contains(&file.uid()))
}

fn in_file(file: &Path, triple: &str) -> Result<Option<Runner>> {
    let origin = format!("`target.{triple}.runner` in {}", file.display());
    let bad = |why: String| Error::new(ErrorKind::Launch, format!("cannot read {origin}: {why}"));
    let text = fs::read_to_string(file).map_err(|error| bad(error.to_string()))?;
    if !text.contains("runner") {
        return Ok(None);
    }
    let config = toml_span::parse(&text).map_err(|error| bad(error.to_string()))?;
    let Some(runner) = config.pointer(&format!("/target/{triple}/runner")) else { return Ok(None) };
    let words: Option<Vec<&str>> = match runner.as_array() {
        Some(words) => words.iter().map(|word| word.as_str()).collect(),
        None => runner.as_str().map(|line| line.split_whitespace().collect()),
    };
    let Some([program, args @ ..]) = words.as_deref() else {
        return Err(bad("write a command, or a list of its words".into()));
    };
    // A path starts from the folder that holds `.cargo`, and a bare name is found through PATH.
    let root = file.ancestors().nth(2).filter(|_| program.contains('/'));
    let program = root.unwrap_or(Path::new("")).join(program).into_os_string();
    let words = [program].into_iter().chain(args.iter().map(OsString::from)).collect();
    Ok(Some(Runner { words, origin }))
}
