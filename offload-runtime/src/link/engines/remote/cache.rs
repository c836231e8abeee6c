//! The far side's cache of executables and libraries: a folder for each file, named by its digest.

use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::advice::Stage;
use super::dialogue::Dialogue;
use super::parcel::{BLOCK, Parcel};
use super::progress::Progress;
use super::semaphore::SemaphoreGuard;
use super::{RemoteCommand, refusal};
use crate::Result;

const DEFAULT_SIZE: u64 = 1 << 30;
const FIRST_PIECE: usize = 8 * BLOCK;
const LARGEST_PIECE: usize = 64 << 20;
/// How much of a piece is in memory at a time.
const MOUTHFUL: usize = 64 * BLOCK;

/// What the source's variables say about the cache.
pub(super) struct CacheSettings {
    /// The far side's folder that holds the cache. Empty leaves the choice to the far side.
    parent: OsString,
    size: u64,
}

impl CacheSettings {
    pub(super) fn from_env() -> Result<Self> {
        let parent = env::var_os("OFFLOAD_CACHE").unwrap_or_default();
        let parent = parent.to_str().map_or(parent.clone(), |text| text.trim().into());
        let size = env::var_os("OFFLOAD_CACHE_SIZE").unwrap_or_default();
        let size = parse_size(&size.to_string_lossy()).ok_or_else(|| {
            refusal(format!("OFFLOAD_CACHE_SIZE is {size:?}; set it to a size, such as 500M or 2G"))
        })?;
        Ok(Self { parent, size })
    }
}

/// Reads `4096`, `500M`, `1.5 GiB` and the like.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    if text.is_empty() {
        return Some(DEFAULT_SIZE);
    }
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit)?;
    let number = number.trim().parse::<f64>().ok().filter(|&number| number >= 0.0)?;
    Some((number * (1u64 << (10 * power)) as f64) as u64)
}

pub(super) struct Cache<'a> {
    pub(super) remote: &'a RemoteCommand,
    folder: PathBuf,
    settings: CacheSettings,
    /// The entries that this launch needs.
    in_use: Vec<String>,
}

impl<'a> Cache<'a> {
    /// Makes the folder if it is missing, and checks that it is the user's own.
    pub(super) fn open(
        far: &mut Dialogue,
        remote: &'a RemoteCommand,
        settings: CacheSettings,
    ) -> Result<Self> {
        let folder = far.ask(&[&"offload_open", &settings.parent]);
        let folder = folder.map_err(|error| Stage::Upload.failed(remote, &error))?;
        Ok(Self { remote, folder: OsString::from_vec(folder).into(), settings, in_use: vec![] })
    }

    /// The far side's path of `parcel`, which is uploaded unless it is there.
    pub(super) fn install(&mut self, far: &mut Dialogue, parcel: &Parcel) -> Result<PathBuf> {
        let key = parcel.key.to_string();
        let path = self.folder.join(&key).join(&parcel.name);
        self.in_use.push(key);
        self.provide(far, parcel, &path).map_err(|e| Stage::Upload.failed(self.remote, &e))?;
        Ok(path)
    }

    fn provide(&self, far: &mut Dialogue, parcel: &Parcel, path: &Path) -> Result<()> {
        let size = parcel.size().to_string();
        let is_there = |far: &mut Dialogue| {
            far.ask(&[&"offload_find", &path, &size]).map(|answer| answer == b"yes")
        };
        if is_there(far)? {
            return Ok(());
        }
        // Of the sinks that start together, one uploads and the others then find the file.
        let _guard = SemaphoreGuard::take(format!("upload {} to {}", parcel.key, self.disk()), 1);
        if is_there(far)? {
            return Ok(());
        }
        let room = (self.settings.size.saturating_sub(parcel.size()) / 1024).to_string();
        let mut evict: Vec<&dyn AsRef<OsStr>> = vec![&"offload_evict", &self.folder, &room];
        evict.extend(self.in_use.iter().map(|key| key as &dyn AsRef<OsStr>));
        far.ask(&evict)?;
        let unique = format!("part-{:x}", RandomState::new().hash_one(std::process::id()));
        far.ask(&[&"offload_store", &path, &size, &unique])?;
        self.upload(far, parcel)
    }

    /// Names the storage behind the cache. A cluster's nodes usually share their home folders.
    fn disk(&self) -> String {
        match self.remote {
            RemoteCommand::Slurm(_) if self.settings.parent.is_empty() => "slurm".into(),
            remote => remote.to_string(),
        }
    }

    /// Feeds `offload_store`. Pieces are sized to take about a second: the answers then show
    /// true progress, whatever the transport buffers, and cost a fast link little.
    fn upload(&self, far: &mut Dialogue, parcel: &Parcel) -> Result<()> {
        let what = format!("{} to {}", parcel.name.display(), self.remote);
        let mut progress = Progress::new(what, parcel.size());
        let pace = Duration::from_secs(1).min(far.patience() / 8);
        let (mut reader, mut piece) = (parcel.reader(), FIRST_PIECE);
        while reader.left > 0 {
            let start = Instant::now();
            far.send(format!("{}\n", reader.left.min(piece as u64)).as_bytes())?;
            for sent in (0..piece).step_by(MOUTHFUL) {
                far.send(reader.next_piece(MOUTHFUL.min(piece - sent))?)?;
            }
            far.answer()?;
            progress.show(parcel.size() - reader.left);
            let growth = pace.div_duration_f64(start.elapsed()).min(8.0);
            piece = ((piece as f64 * growth) as usize).clamp(FIRST_PIECE, LARGEST_PIECE);
            piece -= piece % BLOCK;
        }
        if reader.digest != parcel.key {
            let name = parcel.name.display();
            return Err(refusal(format!("{name} changed while it was sent; run again")));
        }
        far.send(b"0\n")?;
        far.answer().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let good = [(" ", 1 << 30), ("0", 0), ("500m", 500 << 20), (" 1.5 GiB", 3 << 29)];
        for (text, size) in good.into_iter().chain([("64KB", 64 << 10), ("100 b", 100)]) {
            assert_eq!(parse_size(text), Some(size), "{text}");
        }
        for text in ["big", "-1G", "1X", "G", "nan", "1é"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
