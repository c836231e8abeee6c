//! Finding the build that is running, whatever has become of its file and however it was started.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::arch::Arch;
use super::contents::Contents;
use super::elf::Elf;

/// What the kernel runs. Valgrind and QEMU answer with the program that they run instead.
pub(super) const EXE: &str = "/proc/self/exe";
/// The same link, spelt so that they leave it to the kernel.
const KERNELS_EXE: &str = "/proc/self/./exe";
const DELETED: &[u8] = b" (deleted)";

pub(super) enum Running {
    /// The kernel runs it, so [`EXE`] always leads to it. It may be closed to reading.
    Directly(Option<File>, Metadata),
    /// The dynamic loader, Valgrind or QEMU runs it, and only this open file is sure to be it.
    Wrapped(File, Metadata, PathBuf),
}

pub(super) fn find() -> io::Result<Running> {
    let needs_proc = |error: io::Error| {
        io::Error::new(error.kind(), format!("{EXE}: {error}; is /proc mounted?"))
    };
    let kernels = fs::metadata(KERNELS_EXE).map_err(needs_proc)?;
    if started_through_loader() {
        return find_mapped(None);
    }
    match File::open(EXE) {
        Ok(file) if is_same_file(&file.metadata()?, &kernels) => {
            Ok(Running::Directly(Some(file), kernels))
        }
        Ok(file) => find_mapped(Some(file)),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Ok(Running::Directly(None, kernels))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => find_mapped(None),
        Err(error) => Err(error),
    }
}

pub(super) fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

/// The path that the running executable has, or last had.
pub(super) fn path() -> PathBuf {
    without_deleted(fs::read_link(EXE).unwrap_or_else(|_| EXE.into()).as_os_str().as_bytes())
}

fn without_deleted(path: &[u8]) -> PathBuf {
    OsStr::from_bytes(path.strip_suffix(DELETED).unwrap_or(path)).into()
}

/// The kernel loads no interpreter for `ld.so PROGRAM`, since it takes `ld.so` for the program.
fn started_through_loader() -> bool {
    // SAFETY: `getauxval` has no precondition.
    !cfg!(target_feature = "crt-static") && unsafe { libc::getauxval(libc::AT_BASE) } == 0
}

fn find_mapped(offered: Option<File>) -> io::Result<Running> {
    open_mapped(offered).map(|(file, metadata, path)| Running::Wrapped(file, metadata, path))
}

/// Finds the file from which this code is mapped: `offered` by a wrapper, or else by its path.
pub(super) fn open_mapped(offered: Option<File>) -> io::Result<(File, Metadata, PathBuf)> {
    let mapping = own_mapping()?;
    let (inode, name) = &mapping;
    let path = without_deleted(name);
    let offered = offered.filter(|file| file.metadata().is_ok_and(|file| file.ino() == *inode));
    let by_path = || {
        let file = File::open(&path).ok()?;
        // Looking again shows that it was not replaced just before it was opened.
        (!name.ends_with(DELETED) && own_mapping().ok()? == mapping).then_some(file)
    };
    let file = offered.or_else(by_path).ok_or_else(|| {
        io::Error::other(format!(
            "{} was replaced or deleted after it was loaded; start the program again",
            path.display()
        ))
    })?;
    let metadata = file.metadata()?;
    Ok((file, metadata, path))
}

/// The inode and the path in the line of `/proc/self/maps` that holds this function.
fn own_mapping() -> io::Result<(u64, Vec<u8>)> {
    let here = (own_mapping as *const ()).addr();
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let inode = str::from_utf8(fields.nth(3)?).ok()?.parse().ok()?;
        let path = fields.next()?.trim_ascii_start();
        range.contains(&here).then(|| (inode, path.to_vec()))
    };
    let found = fs::read("/proc/self/maps")?.split(|&byte| byte == b'\n').find_map(parse);
    found.ok_or_else(|| io::Error::other("/proc/self/maps does not show its file"))
}

/// Fails if an emulator runs this program, and the kernel could not start another like it.
pub(super) fn check_that_the_kernel_can_run_it() -> io::Result<()> {
    let Ok(wrapper) = File::open(KERNELS_EXE).and_then(Contents::whole) else { return Ok(()) };
    let real = Elf::read(&wrapper)?.and_then(|elf| Arch::of_machine(elf.machine));
    let (Some(real), Some(own)) = (real, Arch::native()) else { return Ok(()) };
    if real == own || real.may_also_run(own) || has_interpreter() {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "this {} program runs under an emulator on {}, whose kernel cannot start it; register the \
         emulator with binfmt_misc, or set OFFLOAD_ENGINES=emulate:{}",
        own.name, real.name, own.triple
    )))
}

/// Whether the kernel hands foreign executables to an emulator. A container does not show the
/// table, but there the emulator itself lies outside, or is a static build made for it.
fn has_interpreter() -> bool {
    let emulator = fs::read_link(KERNELS_EXE).unwrap_or_default();
    let entries = fs::read_dir("/proc/sys/fs/binfmt_misc").into_iter().flatten().flatten();
    let is_ours = |name: &OsStr| name.to_string_lossy().contains(std::env::consts::ARCH);
    let is_static = |path: &Path| path.to_string_lossy().ends_with("-static");
    entries.into_iter().any(|entry| is_ours(&entry.file_name()))
        || !emulator.exists()
        || is_static(&emulator)
}
