//! Sending the shared libraries that the far side lacks.
//!
//! Only its loader knows for sure where it looks, so the image is tried, with a link that no sink
//! knows. That ends it at once if it loads, and otherwise the loader names a library.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::advice::Stage;
use super::cache::Cache;
use super::dialogue::Dialogue;
use super::environment::Environment;
use super::parcel::Parcel;
use super::refusal;
use crate::Result;
use crate::link::image::Library;

/// The far side's paths of an image and of what was sent with it.
pub(super) struct Installed {
    image: PathBuf,
    library_folders: Vec<OsString>,
    /// This machine's loader, if the far side has no glibc at all.
    loader: Option<PathBuf>,
}

impl Installed {
    pub(super) fn new(image: PathBuf) -> Self {
        Self { image, library_folders: Vec::new(), loader: None }
    }

    /// Adds those of `libraries` that the loader asks for. If that is not enough, the real start
    /// will report it. With `has_our_libc`, the image can also run on this machine's glibc.
    pub(super) fn complete(
        mut self,
        far: &mut Dialogue,
        cache: &mut Cache,
        environment: &Environment,
        mut libraries: Vec<Library>,
        has_our_libc: bool,
    ) -> Result<Self> {
        let mut libc = if has_our_libc { own_libc() } else { None };
        while !libraries.is_empty() || libc.is_some() {
            let trial = self.try_out(far, environment);
            let (said, code) = trial.map_err(|e| Stage::Start.failed(cache.remote, &e))?;
            if let Some(lacking) = libraries.iter().position(|one| blames(&said, &one.name)) {
                let path = cache.install(far, &Parcel::of_library(&libraries.remove(lacking))?)?;
                self.library_folders.push(folder_of(&path)?);
            } else if lacks_loader(&said, &code)
                && let Some((loader, parts)) = libc.take()
            {
                self.loader = Some(cache.install(far, &Parcel::of_library(&loader)?)?);
                libraries.extend(parts);
            } else {
                break;
            }
        }
        Ok(self)
    }

    /// What the image prints, and its exit code.
    fn try_out(&self, far: &mut Dialogue, environment: &Environment) -> Result<(String, Vec<u8>)> {
        let command = self.command(environment, "none");
        let mut words: Vec<&dyn AsRef<OsStr>> = vec![&"offload_try"];
        words.extend(command.iter().map(|word| word as &dyn AsRef<OsStr>));
        Ok((String::from_utf8_lossy(&far.ask(&words)?).into_owned(), far.answer()?))
    }

    /// The command that runs the image as a sink for `link`.
    pub(super) fn command(&self, environment: &Environment, link: &str) -> Vec<OsString> {
        let mut folders = self.library_folders.clone();
        folders.extend(Some(environment.library_path.clone()).filter(|path| !path.is_empty()));
        let path = folders.join(OsStr::new(":"));
        // Our glibc must stay out of the variable, where the sink's children would find it.
        let in_variable = self.loader.is_none() && !self.library_folders.is_empty();
        let mut command = environment.command(link, in_variable.then_some(&path));
        if self.image.as_os_str().as_bytes().contains(&b'=') {
            // `env` would take such a path for one more variable.
            command.extend(["sh", "-c", r#"exec "$0" "$@""#].map(OsString::from));
        }
        if let Some(loader) = &self.loader {
            command.extend([loader.into(), "--library-path".into(), path]);
        }
        command.push(self.image.clone().into());
        command
    }
}

/// Whether glibc's or musl's loader says that the library is missing or too old.
fn blames(said: &str, library: &OsStr) -> bool {
    said.contains(&format!(" {}: ", library.display()))
        || said.contains(&format!("/{}: version ", library.display()))
}

/// `env` exits with 127 if the kernel finds no loader. So does a loader, but it names a library.
fn lacks_loader(said: &str, code: &[u8]) -> bool {
    code == b"127" && !said.contains("shared librar") && !said.contains("symbol")
}

fn folder_of(library: &Path) -> Result<OsString> {
    let folder = library.parent().unwrap_or(library).as_os_str();
    if folder.as_bytes().iter().any(|byte| b":;$".contains(byte)) {
        return Err(refusal(format!(
            "a loader cannot search {}; set OFFLOAD_CACHE to a folder with no `:`, `;` or `$`",
            folder.display()
        )));
    }
    Ok(folder.to_owned())
}

/// The loader of this process and the other parts of its glibc, if it has one.
fn own_libc() -> Option<(Library, Vec<Library>)> {
    const PARTS: &str = "libc.so.6 libm.so.6 libmvec.so.1 libdl.so.2 libpthread.so.0 librt.so.1 libresolv.so.2 \
         libutil.so.1";
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let mut mapped = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let loader = mapped.find(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        ["ld-linux", "ld-2.", "ld64.so"].iter().any(|prefix| name.starts_with(prefix))
    })?;
    let beside = |name: &OsStr| Library { name: name.into(), path: loader.with_file_name(name) };
    Some((beside(loader.file_name()?), PARTS.split(' ').map(|n| beside(n.as_ref())).collect()))
}
