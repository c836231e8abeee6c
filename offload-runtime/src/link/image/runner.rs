//! Cargo's runner for a target, found as "Configuration" in the Cargo Book describes.
//!
//! Stable Cargo has no command that prints it.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{env, fs};

use toml_span::Value;

use crate::{Error, ErrorKind, Result};

/// A command that takes an executable and its arguments.
pub struct Runner {
    /// The program, and then its own arguments.
    pub words: Vec<OsString>,
    /// Where it was set.
    pub origin: String,
}

/// The config files that may set a runner, with their text. Earlier ones take precedence.
struct Files(Vec<(PathBuf, String)>);

impl Runner {
    /// The variable that names the runner for `triple`.
    pub fn variable(triple: &str) -> String {
        format!("CARGO_TARGET_{}_RUNNER", triple.to_ascii_uppercase().replace(['-', '.'], "_"))
    }

    /// The runner that Cargo would use in the working directory, given only the files that are
    /// `trusted`. `holds` says whether a key such as `cfg(unix)` covers the target.
    ///
    /// # Errors
    /// If a config file is malformed, or includes one that cannot be read.
    pub fn configured(
        triple: &str,
        trusted: fn(&Path) -> bool,
        holds: &dyn Fn(&str) -> bool,
    ) -> Result<Option<Self>> {
        let origin = Self::variable(triple);
        let value = env::var(&origin).unwrap_or_default();
        let words: Vec<_> = value.split_whitespace().map(OsString::from).collect();
        if !words.is_empty() {
            return Ok(Some(Self { words, origin }));
        }
        let files = Files::load(trusted)?;
        files.runner(&|key| key == triple)?.map_or_else(|| files.runner(holds), |own| Ok(Some(own)))
    }

    fn parse(value: &Value<'_>, target: &str, file: &Path) -> Result<Self> {
        let origin = format!("`target.{target}.runner` in {}", file.display());
        let words: Option<Vec<&str>> = match value.as_array() {
            Some(words) => words.iter().map(|word| word.as_str()).collect(),
            None => value.as_str().map(|line| line.split_whitespace().collect()),
        };
        let Some([program, args @ ..]) = words.as_deref() else {
            return Err(unreadable(origin, "write a command, or a list of its words"));
        };
        // A path starts two levels above the file, and a bare name is found through PATH.
        let root = file.ancestors().nth(2).filter(|_| program.contains('/'));
        let program = root.unwrap_or(Path::new("")).join(program).into_os_string();
        let words = [program].into_iter().chain(args.iter().map(OsString::from)).collect();
        Ok(Self { words, origin })
    }
}

impl Files {
    fn load(trusted: fn(&Path) -> bool) -> Result<Self> {
        let here = env::current_dir().unwrap_or_default();
        let home = env::var_os("CARGO_HOME").map(PathBuf::from);
        let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
        let mut files = Self(Vec::new());
        for folder in here.ancestors().map(|folder| folder.join(".cargo")).chain(home) {
            let names = ["config", "config.toml"].map(|name| folder.join(name));
            if let Some(file) = names.iter().find(|file| file.is_file() && trusted(file)) {
                files.add(file, trusted, &[])?;
            }
        }
        Ok(files)
    }

    /// Adds `file`, which the files in `chain` led to, and then what it includes.
    fn add(&mut self, file: &Path, trusted: fn(&Path) -> bool, chain: &[&Path]) -> Result<()> {
        let bad = |why: &dyn Display| unreadable(file.display(), why);
        let real = file.canonicalize().map_err(|error| bad(&error))?;
        if chain.contains(&&*real) {
            return Err(bad(&"it includes itself"));
        }
        let text = fs::read_to_string(file).map_err(|error| bad(&error))?;
        if !text.contains("runner") && !text.contains("include") {
            return Ok(());
        }
        let included = includes(&parse(file, &text)?, file).ok_or_else(|| {
            bad(&"write `include` as a list of paths, or of tables with a `path`")
        })?;
        self.0.push((file.to_owned(), text));
        let chain = [chain, &[&real]].concat();
        let mut wanted = included.iter().rev().filter(|file| !file.exists() || trusted(file));
        wanted.try_for_each(|file| self.add(file, trusted, &chain))
    }

    /// The first runner in a table of `[target]` whose key is `wanted`.
    fn runner(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Option<Runner>> {
        for (file, text) in &self.0 {
            let config = parse(file, text)?;
            let targets = config.pointer("/target").and_then(Value::as_table);
            for (key, settings) in targets.into_iter().flatten() {
                if let Some(runner) = settings.pointer("/runner").filter(|_| wanted(&key.name)) {
                    return Runner::parse(runner, &key.name, file).map(Some);
                }
            }
        }
        Ok(None)
    }
}

/// The paths under `include`, but for optional ones that are absent. `None` if it is malformed.
fn includes(config: &Value<'_>, file: &Path) -> Option<Vec<PathBuf>> {
    let Some(list) = config.pointer("/include") else { return Some(Vec::new()) };
    let mut paths = Vec::new();
    for entry in list.as_array()? {
        let path = file.parent()?.join(entry.pointer("/path").unwrap_or(entry).as_str()?);
        if !entry.pointer("/optional").map_or(Some(false), Value::as_bool)? || path.exists() {
            paths.push(path);
        }
    }
    Some(paths)
}

fn parse<'a>(file: &Path, text: &'a str) -> Result<Value<'a>> {
    toml_span::parse(text).map_err(|error| unreadable(file.display(), error))
}

fn unreadable(what: impl Display, why: impl Display) -> Error {
    Error::new(ErrorKind::Launch, format!("cannot read Cargo's runner from {what}: {why}"))
}
