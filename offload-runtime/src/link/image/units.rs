//! What Cargo's fingerprint files say about a build, beyond its list of sources.
//!
//! Their format is Cargo's own. Whatever is not recognised here counts as unknown, which refuses
//! nothing: the list of sources and the handshake still apply.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::running::is_same_file;

/// One compiled target. It holds the path of its hash, such as `.fingerprint/app-HASH/bin-app`.
pub(super) struct Unit(PathBuf);

/// For each crate's name, the hashes that tell its versions apart.
type Versions = BTreeMap<(String, HashOf), BTreeSet<u64>>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum HashOf {
    /// Its version and registry, but only the name of a package that is given by a path.
    Package,
    /// The path of its root module.
    Root,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn units_in(folder: &Path) -> impl Iterator<Item = Unit> + use<> {
    let described = entries(folder).filter(|file| file.extension().is_some_and(|e| e == "json"));
    described.map(|file| Unit(file.with_extension("")))
}

impl Unit {
    /// The unit that made `file`, which is at `path` in `profile_dir`.
    pub(super) fn of(path: &Path, file: &Metadata, profile_dir: &Path) -> Option<Self> {
        // Cargo's own name for the file ends with the unit's hash, and has underscores for dashes.
        let folder = path.parent().filter(|folder| *folder != profile_dir);
        let stem = name_of(path).split('-').next()?;
        let own = entries(folder.unwrap_or(&profile_dir.join("deps"))).find(|other| {
            let suffix = name_of(other).strip_prefix(stem).and_then(|rest| rest.rsplit_once('-'));
            suffix.is_some_and(|(_, hash)| hash.len() == 16)
                && other.metadata().is_ok_and(|other| is_same_file(&other, file))
        })?;
        let hash = name_of(&own).rsplit('-').next()?;
        let mut folders = entries(&profile_dir.join(".fingerprint"));
        units_in(&folders.find(|folder| name_of(folder).ends_with(hash))?).next()
    }

    /// When Cargo last started to compile it. An edit after that is not in the result.
    pub(super) fn started(&self) -> Option<SystemTime> {
        self.0.with_file_name("invoked.timestamp").metadata().ok()?.modified().ok()
    }

    /// A dependency of which the two units use different versions.
    pub(super) fn differing_dependency(&self, other: &Self) -> Option<String> {
        let (ours, theirs) = (self.versions()?, other.versions()?);
        // One target may need a crate, or a second version of it, that the other does not.
        let differs = |(name, ours): &((String, HashOf), BTreeSet<u64>)| {
            theirs.get(name).is_some_and(|t| !t.is_subset(ours) && !t.is_superset(ours))
        };
        ours.into_iter().find(differs).map(|((name, _), _)| name)
    }

    /// The versions of its direct dependencies and, where their units are found, of theirs.
    fn versions(&self) -> Option<Versions> {
        let all = entries(self.0.parent()?.parent()?).flat_map(|folder| units_in(&folder));
        let libraries = all.filter(|unit| name_of(&unit.0).starts_with("lib-"));
        let mut unvisited: HashMap<_, _> =
            libraries.filter_map(|unit| Some((unit.fingerprint()?, unit))).collect();
        let (mut versions, mut pending) = (Versions::new(), self.dependencies()?);
        while let Some((package, name, fingerprint)) = pending.pop() {
            if !name.starts_with("build_script_") {
                versions.entry((name.clone(), HashOf::Package)).or_default().insert(package);
            }
            if let Some(unit) = unvisited.remove(&fingerprint) {
                versions.entry((name, HashOf::Root)).or_default().insert(unit.root()?);
                pending.extend(unit.dependencies()?);
            }
        }
        Some(versions)
    }

    fn fingerprint(&self) -> Option<u64> {
        Some(u64::from_str_radix(&fs::read_to_string(&self.0).ok()?, 16).ok()?.swap_bytes())
    }

    fn json(&self) -> Option<String> {
        fs::read_to_string(self.0.with_added_extension("json")).ok()
    }

    fn root(&self) -> Option<u64> {
        self.json()?.split_once("\"path\":")?.1.split(',').next()?.parse().ok()
    }

    /// Reads `"deps":[[PACKAGE,"NAME",PUBLIC,FINGERPRINT],...]`.
    fn dependencies(&self) -> Option<Vec<(u64, String, u64)>> {
        let json = self.json()?;
        let Some((_, rest)) = json.split_once("\"deps\":[[") else { return Some(Vec::new()) };
        let parse = |entry: &str| {
            let [package, name, _, fingerprint] = entry.split(',').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some((package.parse().ok()?, name.trim_matches('"').into(), fingerprint.parse().ok()?))
        };
        rest.split_once("]]")?.0.split("],[").map(parse).collect()
    }
}
