//! The host executable, with the cards that it carries.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::arch::Arch;
use super::bundle::{Bundle, Part};
use super::contents::Contents;
use super::elf::Elf;
use super::executable::{Executable, in_memory};
use super::platform::Libc;
use super::running::{self, Running};
use super::{Platform, features};
use crate::sync::Lock;

#[derive(Debug)]
pub(super) struct Program {
    /// Its file and path, unless `/proc/self/exe` leads to them. Then no descriptor is kept.
    held: Option<(Arc<File>, PathBuf)>,
    pub(super) metadata: Metadata,
    pub(super) arch: Option<&'static Arch>,
    /// `None` where it is another program, and does not say.
    pub(super) libc: Option<Libc>,
    bundle: Option<Bundle>,
    is_running: bool,
    /// The parts that have been started, by their offsets. All their sinks share these pages.
    unpacked: Mutex<Vec<(u64, Arc<File>)>>,
}

impl Program {
    /// The build that is running. A failure is not remembered: it may be a lack of descriptors.
    pub(super) fn running() -> io::Result<Arc<Self>> {
        static RUNNING: OnceLock<Arc<Program>> = OnceLock::new();
        if let Some(program) = RUNNING.get() {
            return Ok(program.clone());
        }
        let (bundle, metadata, held) = match running::find()? {
            Running::Directly(None, metadata) => (None, metadata, None),
            Running::Directly(Some(file), metadata) => {
                (Bundle::read(&file, metadata.len())?, metadata, None)
            }
            Running::Wrapped(file, metadata, path) => {
                (Bundle::read(&file, metadata.len())?, metadata, Some((Arc::new(file), path)))
            }
        };
        let (arch, libc, unpacked) = (Arch::native(), Some(Libc::NATIVE), Mutex::default());
        let program = Self { held, metadata, arch, libc, bundle, is_running: true, unpacked };
        Ok(RUNNING.get_or_init(|| Arc::new(program)).clone())
    }

    /// Any executable file. Only an ELF file has an architecture.
    pub(super) fn at(path: &Path) -> io::Result<Arc<Self>> {
        // Opening a pipe would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let file = Arc::new(File::open(path)?);
        let metadata = file.metadata()?;
        let bundle = Bundle::read(&file, metadata.len())?;
        let contents = Contents::new(file.clone(), 0, metadata.len());
        let arch = Elf::read(&contents)?.and_then(|elf| Arch::of_machine(elf.machine));
        let libc = bundle.as_ref().and_then(|bundle| Libc::of_triple(&bundle.host.build.triple));
        let (held, unpacked) = (Some((file, std::path::absolute(path)?)), Mutex::default());
        Ok(Arc::new(Self { held, metadata, arch, libc, bundle, is_running: false, unpacked }))
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_running
    }

    pub(super) fn path(&self) -> PathBuf {
        self.held.as_ref().map_or_else(running::path, |(_, path)| path.clone())
    }

    pub(super) fn cards(&self) -> &[Part] {
        self.bundle.as_ref().map_or(&[], |bundle| &bundle.cards)
    }

    /// The optional CPU features that the host itself uses, as far as they are known.
    pub(super) fn features(&self) -> Vec<String> {
        match &self.bundle {
            Some(bundle) => bundle.host.build.features.clone(),
            None if self.is_running => features::of_this_build(),
            None => Vec::new(),
        }
    }

    pub(super) fn file(&self) -> io::Result<Arc<File>> {
        match &self.held {
            Some((file, _)) => Ok(file.clone()),
            None => File::open(running::EXE).map(Arc::new),
        }
    }

    /// The bytes of a card, or of the host without its cards.
    pub(super) fn contents(&self, card: Option<&Part>) -> io::Result<Contents> {
        let part = card.or(self.bundle.as_ref().map(|bundle| &bundle.host));
        let (start, len) = part.map_or((0, self.metadata.len()), |part| (part.start, part.len));
        Ok(Contents::new(self.file()?, start, len))
    }

    /// A path that starts a card, or the host, on `platform`.
    pub(super) fn executable(
        &self,
        card: Option<&Part>,
        platform: &Platform,
    ) -> io::Result<Executable> {
        if self.is_running && self.held.is_some() && platform.is_local() {
            running::check_that_the_kernel_can_run_it()?;
        }
        match (card, &self.held) {
            (Some(_), _) => self.unpack(card),
            (None, Some((_, path))) if !self.is_running => Ok(Executable::at(path)),
            (None, None) if platform.is_local() => Ok(Executable::at(running::EXE)),
            // `ld.so` also runs a file that the kernel would refuse.
            (None, Some(_)) if self.metadata.mode() & 0o111 == 0 => self.unpack(None),
            (None, _) => Executable::of_open(self.file()?),
        }
    }

    fn unpack(&self, card: Option<&Part>) -> io::Result<Executable> {
        let start = card.map_or(0, |card| card.start);
        let mut unpacked = self.unpacked.locked();
        if let Some((_, file)) = unpacked.iter().find(|(at, _)| *at == start) {
            return Executable::of_open(file.clone());
        }
        let file = in_memory(self.contents(card)?)?;
        unpacked.push((start, file.clone()));
        Executable::of_open(file)
    }
}
