//! Telling whether two plain Cargo builds came from the same sources.
//!
//! Cargo writes `NAME.d`, the list of sources, beside each executable. Two builds match if every
//! source that they share is older than both. A later edit hides that, so a match is remembered.
//!
//! Dependencies that are not given by a path are in no such list, so `Cargo.lock` stands for them.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::layout::Artifact;
use super::program::Program;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The extended attribute of a card that names the pair which was last seen to match.
const ATTRIBUTE: &str = "user.offload.matches";

/// The pairs that this process has seen to match, for file systems without such attributes.
static MATCHED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// What Cargo has recorded about one executable.
struct Record {
    path: PathBuf,
    sources: HashSet<PathBuf>,
    /// The lock files that Cargo does not list, because no package below them uses `#[offload]`.
    /// Each has a source from below it.
    locks: HashMap<PathBuf, PathBuf>,
    /// Edits after this time are not in it.
    built: Option<SystemTime>,
}

impl Record {
    fn of(program: &Program) -> Self {
        let path = program.path();
        let read = Artifact::at(&path).and_then(|own| own.sources_read(&program.metadata));
        let built = [program.metadata.modified().ok(), read].into_iter().flatten().min();
        let (mut sources, mut locks) = (sources(&path), HashMap::new());
        for source in &sources {
            let above = source.ancestors().skip(1).map(|folder| folder.join("Cargo.lock"));
            locks.extend(above.map(|lock| (lock, source.clone())));
        }
        locks.retain(|lock, _| lock.exists() && sources.insert(lock.clone()));
        Self { path, sources, locks, built }
    }
}

/// Fails with `StaleImage` if Cargo's records show that `card` may not match `host`.
pub(super) fn check(host: &Program, card: &Program) -> Result<()> {
    let identify =
        |f: &Metadata| format!("{} {} {}.{}", f.ino(), f.len(), f.mtime(), f.mtime_nsec());
    let pair = format!("{} {}", identify(&host.metadata), identify(&card.metadata));
    let mut matched = MATCHED.locked();
    if matched.contains(&pair) {
        return Ok(());
    }
    let mut noted = [0; 256];
    let len = rustix::fs::getxattr(card.path(), ATTRIBUTE, &mut noted).unwrap_or(0);
    if &noted[..len] != pair.as_bytes() {
        let [host, card] = [host, card].map(Record::of);
        if host.sources.is_disjoint(&card.sources) {
            return Ok(());
        }
        if let Some(problem) = edit_between(&host, &card) {
            let text = format!("the card {} may not match this program", card.path.display());
            return Err(Error::new(ErrorKind::StaleImage, format!("{text}: {problem}")));
        }
        // Without the note, an edit that is never built costs a needless refusal, and no more.
        let flags = rustix::fs::XattrFlags::empty();
        let _ = rustix::fs::setxattr(&card.path, ATTRIBUTE, pair.as_bytes(), flags);
    }
    matched.push(pair);
    Ok(())
}

fn edit_between(host: &Record, card: &Record) -> Option<String> {
    // A source of the host alone, such as a module for its architecture, cannot outdate the card.
    let edit = |source: &PathBuf| Some((source.metadata().ok()?.modified().ok()?, source.clone()));
    let after_card = card.sources.iter().filter_map(edit).max();
    let after_card = after_card.filter(|(time, _)| Some(*time) > card.built);
    let after_host = card.sources.intersection(&host.sources).filter_map(edit).max();
    let after_host = after_host.filter(|(time, _)| Some(*time) > host.built);
    let [for_host, for_card] = [host, card].map(|record| rebuild_command(&record.path));
    let (source, built, remedy) = match (after_card, after_host) {
        (None, None) => return None,
        (Some((_, source)), None) => (source, "the card was", format!("`{for_card}`")),
        (None, Some((_, source))) => {
            (source, "this program was", format!("`{for_host}` and start it again"))
        }
        (Some((_, source)), Some(_)) => {
            (source, "both were", format!("`{for_host}` and `{for_card}`"))
        }
    };
    // Cargo renews an executable only if a change to such a file concerns it.
    let nudge = card
        .locks
        .get(&source)
        .map(|below| format!("; if that rebuilds nothing, touch {} first", below.display()));
    let nudge = nudge.unwrap_or_default();
    Some(format!("{} changed after {built} built; run {remedy}{nudge}", source.display()))
}

/// The command that builds an executable again, as far as its path tells.
fn rebuild_command(executable: &Path) -> String {
    Artifact::at(executable).map_or("cargo build".to_owned(), |artifact| artifact.command())
}

/// The sources of an executable, or none if Cargo's list is not beside it.
pub fn sources(executable: &Path) -> HashSet<PathBuf> {
    let mut list = fs::canonicalize(executable).unwrap_or(executable.to_owned()).into_os_string();
    list.push(".d");
    let listed = parse(&fs::read(list).unwrap_or_default());
    // A test's list is relative to the workspace, and Cargo runs tests in a folder inside that.
    let current = std::env::current_dir().unwrap_or_default();
    let relative = listed.iter().find(|source| source.is_relative());
    let mut folders = current.ancestors().chain(executable.ancestors());
    let base = relative.and_then(|source| folders.find(|folder| folder.join(source).exists()));
    listed.iter().map(|source| base.unwrap_or(&current).join(source)).collect()
}

/// The prerequisites of the first rule of a makefile, in which only spaces are escaped.
fn parse(list: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    for &byte in list.iter().take_while(|&&byte| byte != b'\n') {
        let word = words.last_mut().expect("there is always a word");
        match (byte, word.last_mut()) {
            (b' ', Some(last @ b'\\')) => *last = b' ',
            (b' ', _) => words.push(Vec::new()),
            _ => word.push(byte),
        }
    }
    let prerequisites = words.into_iter().skip(1).filter(|word| !word.is_empty());
    prerequisites.map(|word| OsString::from_vec(word).into()).collect()
}
