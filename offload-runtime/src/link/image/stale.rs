//! Telling whether two plain Cargo builds came from the same sources.
//!
//! Cargo writes `NAME.d`, the list of sources, beside each executable. Two builds match if every
//! source that they share is older than both. A later edit hides that, so a match is remembered.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::layout::Artifact;
use super::program::Program;
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The extended attribute of a card that names the pair which was last seen to match.
const ATTRIBUTE: &str = "user.offload.matches";

/// The pairs that this process has seen to match, for file systems without such attributes.
static MATCHED: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn modified(file: &Metadata) -> (i64, i64) {
    (file.mtime(), file.mtime_nsec())
}

/// Fails with `StaleImage` if the lists of sources show that `card` may not match `host`.
pub(super) fn check(host: &Program, card: &Program) -> Result<()> {
    let identify = |file: &Metadata| format!("{} {} {:?}", file.ino(), file.len(), modified(file));
    let pair = format!("{} {}", identify(&host.metadata), identify(&card.metadata));
    if MATCHED.locked().contains(&pair) {
        return Ok(());
    }
    let (host_path, card_path) = (host.path(), card.path());
    let mut noted = [0; 256];
    let len = rustix::fs::getxattr(&card_path, ATTRIBUTE, &mut noted).unwrap_or(0);
    if &noted[..len] != pair.as_bytes() {
        let (of_host, of_card) = (sources(&host_path), sources(&card_path));
        if of_host.is_disjoint(&of_card) {
            return Ok(());
        }
        compare(host, &of_host, card, &of_card)?;
        // Without the note, an edit that is never built costs a needless refusal, and no more.
        let flags = rustix::fs::XattrFlags::empty();
        let _ = rustix::fs::setxattr(&card_path, ATTRIBUTE, pair.as_bytes(), flags);
    }
    MATCHED.locked().push(pair);
    Ok(())
}

fn compare(
    host: &Program,
    of_host: &HashSet<PathBuf>,
    card: &Program,
    of_card: &HashSet<PathBuf>,
) -> Result<()> {
    // A source of the host alone, such as a module for its architecture, cannot outdate the card.
    let edits: Vec<_> = of_card
        .iter()
        .filter_map(|source| Some((modified(&source.metadata().ok()?), source)))
        .collect();
    let after_card = edits.iter().filter(|(time, _)| *time > modified(&card.metadata)).max();
    let shared = edits.iter().filter(|(_, source)| of_host.contains(*source));
    let after_host = shared.filter(|(time, _)| *time > modified(&host.metadata)).max();
    let [rebuild_host, rebuild_card] = [host, card].map(|program| rebuild_command(&program.path()));
    let (source, built, remedy) = match (after_card, after_host) {
        (None, None) => return Ok(()),
        (Some((_, source)), None) => (source, "the card was", format!("`{rebuild_card}`")),
        (None, Some((_, source))) => {
            (source, "this program was", format!("`{rebuild_host}` and start it again"))
        }
        (Some((_, source)), Some(_)) => {
            (source, "both were", format!("`{rebuild_host}` and `{rebuild_card}`"))
        }
    };
    let text = format!(
        "the card {} may not match this program: {} changed after {built} built; run {remedy}",
        card.path().display(),
        source.display(),
    );
    Err(Error::new(ErrorKind::StaleImage, text))
}

/// The command that builds an executable again, as far as its path tells.
pub(super) fn rebuild_command(executable: &Path) -> String {
    Artifact::at(executable).map_or("cargo build".to_owned(), |artifact| artifact.command())
}

/// The sources of an executable, or none if Cargo's list is not beside it.
fn sources(executable: &Path) -> HashSet<PathBuf> {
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
