//! Lists and extracts a tar archive in a sink. The archive is any reader in the source, and so is the progress.
//!
//! `archive FILE FOLDER` extracts into a folder on the sink's machine. With no arguments, it uses a sample.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::{env, process};

use offload::offload;
use tar::{Archive, Builder, Header};

/// Each read is a round trip, so it should be large.
fn open(from: impl Read) -> Archive<impl Read> {
    Archive::new(BufReader::with_capacity(1 << 20, from))
}

/// Each entry's path and size.
#[offload]
fn list(from: impl Read) -> io::Result<Vec<(PathBuf, u64)>> {
    let describe = |entry: tar::Entry<'_, _>| Ok((entry.path()?.into_owned(), entry.size()));
    open(from).entries()?.map(|entry| describe(entry?)).collect()
}

/// Tells `progress` of each entry that has been written, and how many bytes that makes.
#[offload]
fn extract(from: impl Read, into: &Path, mut progress: impl FnMut(&Path, u64)) -> io::Result<()> {
    fs::create_dir_all(into)?;
    let mut written = 0;
    for entry in open(from).entries()? {
        let mut entry = entry?;
        entry.unpack_in(into)?;
        written += entry.size();
        progress(&entry.path()?, written);
    }
    Ok(())
}

/// Returns what the sample's note says.
#[offload]
fn clean_up(folder: &Path) -> io::Result<String> {
    let note = fs::read_to_string(folder.join("note.txt"))?;
    fs::remove_dir_all(folder).map(|()| note)
}

fn sample() -> io::Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    let files = [("note.txt", b"it arrived".to_vec()), ("data/zeros", vec![0; 3 << 20])];
    for (name, content) in files {
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, &content[..])?;
    }
    archive.into_inner()
}

fn unpack<R: Read>(open: impl Fn() -> io::Result<R>, into: &Path) -> io::Result<()> {
    let entries = list(open()?)?;
    entries.iter().for_each(|(path, size)| println!("{size:>9} {}", path.display()));
    let total = entries.iter().map(|(_, size)| size).sum::<u64>().max(1);
    extract(open()?, into, |path, done| println!("{:>8}% {}", 100 * done / total, path.display()))
}

fn main() -> io::Result<()> {
    match &Vec::from_iter(env::args_os().skip(1).map(PathBuf::from))[..] {
        [file, folder] => unpack(|| File::open(file), folder),
        [] => {
            let (sample, folder) =
                (sample()?, env::temp_dir().join(format!("archive-{}", process::id())));
            unpack(|| Ok(&sample[..]), &folder)?;
            clean_up(&folder).map(|note| println!("the note says: {note}"))
        }
        _ => Err(io::Error::other("give an archive and a folder, or nothing")),
    }
}
