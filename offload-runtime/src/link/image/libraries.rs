//! The shared libraries that an image needs, as found on this machine.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use super::arch::{Arch, Machine};
use super::contents::Contents;
use super::elf::{Elf, Needs};

/// A shared library that may have to travel with an image.
#[derive(Clone, Debug)]
pub(crate) struct Library {
    /// The file name under which the loader looks for it.
    pub(crate) name: OsString,
    /// Where it is on this machine.
    pub(crate) path: PathBuf,
}

/// A release of the GNU C library, such as 2.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GlibcVersion(pub(crate) u32, pub(crate) u32);

impl GlibcVersion {
    /// From `2.34` or `2.2.5`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??))
    }
}

impl fmt::Display for GlibcVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

pub(super) fn newest_glibc(image: &Contents) -> io::Result<Option<GlibcVersion>> {
    let Some(elf) = Elf::read(image)? else { return Ok(None) };
    let parse = |name: &OsString| GlibcVersion::parse(name.to_str()?.strip_prefix("GLIBC_")?);
    Ok(elf.needs()?.versions.iter().filter_map(parse).max())
}

/// Whether a library is part of the C library, which works only with the loader that it came with.
fn is_part_of_libc(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let stem = name.split('.').next().unwrap_or_default();
    let parts = "ld ld64 libc libm libmvec libdl librt libpthread libutil libresolv libanl \
        libBrokenLocale libthread_db libc_malloc_debug";
    parts.split(' ').any(|part| part == stem)
        || ["ld-linux", "ld-musl", "libnss_"].iter().any(|prefix| stem.starts_with(prefix))
}

/// The libraries that `image` needs, directly or not, and that are found. The card may have the rest.
///
/// `origin` is the image's folder, and `first` are the folders that the user named.
pub(super) fn closure(
    image: &Contents,
    origin: &Path,
    first: &[PathBuf],
) -> io::Result<Vec<Library>> {
    let Some(elf) = Elf::read(image)? else { return Ok(Vec::new()) };
    let last = usual_folders(elf.machine);
    let (mut seen, mut found) = (HashSet::new(), Vec::new());
    let mut queue = VecDeque::from([(elf.needs()?, origin.to_owned(), Vec::new())]);
    while let Some((needs, origin, inherited)) = queue.pop_front() {
        let mut own = run_path(&needs, &origin);
        own.extend(inherited);
        for name in needs.libraries {
            // The loader does not search for a name with a slash, so a copy would not be used.
            if is_part_of_libc(&name)
                || name.as_bytes().contains(&b'/')
                || !seen.insert(name.clone())
            {
                continue;
            }
            let mut paths = first.iter().chain(&own).chain(&last).map(|folder| folder.join(&name));
            let suits = |path: PathBuf| Some((needs_of(&path, elf.machine)?, path));
            if let Some((needs, path)) = paths.find_map(suits) {
                queue.push_back((needs, path.parent().unwrap_or(&path).to_owned(), own.clone()));
                found.push(Library { name, path });
            }
        }
    }
    Ok(found)
}

/// `None` unless the file is a library for `machine`.
fn needs_of(path: &Path, machine: Machine) -> Option<Needs> {
    let contents = Contents::whole(path.is_file().then(|| File::open(path))?.ok()?).ok()?;
    Elf::read(&contents).ok()?.filter(|elf| elf.machine == machine)?.needs().ok()
}

fn run_path(needs: &Needs, origin: &Path) -> Vec<PathBuf> {
    let expand = |folder: PathBuf| {
        let rest = ["$ORIGIN", "${ORIGIN}"].iter().find_map(|name| folder.strip_prefix(name).ok());
        rest.map_or(folder.clone(), |rest| origin.join(rest))
    };
    split(&needs.run_path).map(expand).collect()
}

fn split(folders: &OsStr) -> impl Iterator<Item = PathBuf> {
    env::split_paths(folders).filter(|folder| !folder.as_os_str().is_empty())
}

/// `LD_LIBRARY_PATH`, the loader's configured folders, and those of native and cross packages.
fn usual_folders(machine: Machine) -> Vec<PathBuf> {
    let mut folders: Vec<_> = split(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default()).collect();
    let configs = fs::read_dir("/etc/ld.so.conf.d").into_iter().flatten().flatten();
    let mut configs: Vec<_> = configs.map(|entry| entry.path()).collect();
    configs.sort();
    for config in configs.iter().map(PathBuf::as_path).chain([Path::new("/etc/ld.so.conf")]) {
        let text = fs::read_to_string(config).unwrap_or_default();
        let lines = text.lines().filter_map(|line| line.split('#').next()).map(str::trim);
        folders.extend(lines.filter(|line| line.starts_with('/')).map(PathBuf::from));
    }
    if let Some(Arch { gnu, .. }) = Arch::of_machine(machine) {
        let multiarch = gnu.replace("i686", "i386");
        folders.extend(["/usr/lib", "/lib"].map(|root| Path::new(root).join(&multiarch)));
        let cross = ["lib", "lib64", "sys-root/usr/lib", "sys-root/usr/lib64"];
        folders.extend(cross.map(|folder| Path::new("/usr").join(gnu).join(folder)));
    }
    let native = ["/usr/local/lib", "/usr/lib64", "/lib64", "/usr/lib32", "/usr/lib", "/lib"];
    folders.extend(native.map(PathBuf::from));
    folders
}
