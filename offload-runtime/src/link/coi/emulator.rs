//! Makes Intel's emulator, from GCC's `liboffloadmic`, behave as Intel's headers say. None of this
//! runs with a card.
//!
//! | The emulator | So here |
//! |---|---|
//! | destroys the pipelines of all processes with any one | each process has its own copy of it |
//! | aborts on arguments and variables | they follow the image |
//! | neither kills nor reaps, and reports exit code zero | the sink is treated as our own child |
//! | hangs, or raises SIGPIPE, on the pipes of a dead sink | the sink's ends of them are held open |
//! | hangs without descriptors, and raises SIGBUS without memory | both are checked first |

use std::collections::HashMap;
use std::ffi::{CString, OsStr, c_int};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, mem};

use offload_sink::process::{descriptors, orphans};
use offload_sink::wire::coi::Library;
use offload_sink::wire::coi::abi::{self, DEVICE_LIBRARY, Host};
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::raw::{Handle, Recipe};
use crate::sync::{self, Lock};
use crate::{Error, ErrorKind, Result};

/// The emulator's library.
pub(super) struct Emulator {
    code: Vec<u8>,
    folder: PathBuf,
}

impl Emulator {
    pub(super) fn recognize(library: &Library) -> Option<Self> {
        const ITS_SETTING: &[u8] = b"OFFLOAD_EMUL_NUM\0";
        let path = std::path::absolute(library.file_of("COIProcessCreateFromMemory")?).ok()?;
        let (code, folder) = (fs::read(&path).ok()?, path.parent()?.to_owned());
        let is_it = code.windows(ITS_SETTING.len()).any(|bytes| bytes == ITS_SETTING);
        is_it.then_some(Self { code, folder })
    }

    /// Fits `recipe` to the emulator, and loads a copy of it for the one process.
    pub(super) fn prepare(&self, recipe: &mut Recipe) -> Result<OwnCopy> {
        check_room(0)?;
        mem::take(&mut recipe.startup).append_to(&mut recipe.image);
        // Its sink must find the device library by itself, and creation hangs if it does not.
        let path = OsStr::from_bytes(recipe.library_path.as_bytes());
        let folders = env::split_paths(path).filter(|folder| !folder.as_os_str().is_empty());
        let folders: Vec<_> = folders.chain([self.folder.clone()]).collect();
        let device = DEVICE_LIBRARY.to_string_lossy();
        if !folders.iter().any(|folder| folder.join(&*device).exists()) {
            let text =
                format!("{device} is not in {folders:?}; name its folder in SINK_LD_LIBRARY_PATH");
            return Err(Error::new(ErrorKind::Launch, text));
        }
        let path = env::join_paths(folders).map_err(failed)?;
        recipe.library_path = CString::new(path.into_vec()).map_err(failed)?;

        let file = descriptors::make(|| rustix::fs::memfd_create("coi", MemfdFlags::CLOEXEC));
        let mut file = File::from(file.map_err(failed)?);
        file.write_all(&self.code).map_err(failed)?;
        let name = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).map_err(failed)?;
        // SAFETY: this is a copy of Intel's library, and these are its functions.
        let (host, library) = unsafe {
            let library = Library::open(&name).map_err(failed)?;
            (Host::find(|name| library.address(name)).map_err(failed)?, library)
        };
        // The loader knows the copy by its name, so the descriptor is never reused while it is loaded.
        Ok(OwnCopy { host, library, file: mem::ManuallyDrop::new(file) })
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Limit, format!("cannot run Intel's emulator: {cause}"))
}

/// Fails unless there are descriptors for one more object, and `bytes` of shared memory to map.
pub(super) fn check_room(bytes: u64) -> Result<()> {
    descriptors::fill_standard();
    let spare: io::Result<Vec<_>> = (0..16).map(|_| File::open("/dev/null")).collect();
    spare.map_err(|error| {
        failed(format_args!("{error}; raise `ulimit -n`, or use fewer buffers"))
    })?;
    // It does not check that its own mapping succeeds.
    offload_sink::wire::stream::Allocator::default().map(bytes).ok_or_else(|| {
        failed(format_args!("there is no room to map {bytes} bytes; raise `ulimit -v` or `-d`"))
    })?;
    let shared = rustix::fs::statvfs("/dev/shm").map_err(failed)?;
    match shared.f_bavail.saturating_mul(shared.f_frsize) {
        free if free < bytes => {
            Err(failed(format_args!("it needs {bytes} bytes in /dev/shm, which has {free}")))
        }
        _ => Ok(()),
    }
}

/// A copy of the emulator that has no process yet.
pub(super) struct OwnCopy {
    pub(super) host: Host,
    library: Library,
    file: mem::ManuallyDrop<File>,
}

impl OwnCopy {
    /// Takes charge of the process that this copy has just created.
    pub(super) fn adopt(self, process: Handle<abi::Process>) -> Result<Emulated> {
        // SAFETY: the emulator's handle points to a structure that begins with the sink's id and the
        // descriptor of its main pipe.
        let [pid, main_pipe] = unsafe { process.get().cast::<[c_int; 2]>().read() };
        let main_pipe = fs::read_link(format!("/proc/self/fd/{main_pipe}")).unwrap_or_default();
        let (Some(pid), Some(folder), true) = (
            Pid::from_raw(pid.max(0)),
            main_pipe.parent(),
            main_pipe.ends_with("host2tgt_mainpipe"),
        ) else {
            return Err(failed("it is not a version that offload knows"));
        };
        let unreaped = Mutex::new(Some(pid));
        let (pipelines, done) = Default::default();
        let sink = Arc::new(Sink { unreaped, folder: folder.to_owned(), pipelines, done });
        let start = || {
            let commands = open(&main_pipe, false).map_err(failed)?;
            let answers = open(&folder.join("tgt2host_mainpipe"), true).map_err(failed)?;
            let sink = sink.clone();
            sync::spawn("coi-emulator", move || sink.outlive(pid, commands, answers))
        };
        let thread = start().inspect_err(|_| _ = sink.reap())?;
        Ok(Emulated { sink, created: Mutex::new(0), rest: Mutex::new(Some((self, thread))) })
    }
}

fn open(pipe: &Path, also_to_write: bool) -> io::Result<File> {
    descriptors::make(|| {
        OpenOptions::new().read(true).write(also_to_write).custom_flags(libc::O_NONBLOCK).open(pipe)
    })
}

/// A process of the emulator.
pub(super) struct Emulated {
    sink: Arc<Sink>,
    /// How many pipelines it has had, which is how the emulator names their pipes.
    created: Mutex<u32>,
    rest: Mutex<Option<(OwnCopy, JoinHandle<()>)>>,
}

struct Sink {
    /// Until it is reaped, its id cannot be another process's.
    unreaped: Mutex<Option<Pid>>,
    /// Where its pipes are.
    folder: PathBuf,
    /// By number, each pipeline's handle and a reader for its requests.
    pipelines: Mutex<HashMap<u32, (usize, Option<File>)>>,
    done: AtomicBool,
}

impl Emulated {
    pub(super) fn kill(&self) {
        self.sink.kill();
    }

    pub(super) fn opening_pipeline(
        &self,
        create: impl FnOnce() -> Result<Handle<abi::Pipeline>>,
    ) -> Result<Handle<abi::Pipeline>> {
        let mut created = self.created.locked();
        check_room(0)?;
        let pipeline = create()?;
        let reader = open(&self.sink.folder.join(format!("host2tgt_{created:010}")), false);
        self.sink.pipelines.locked().insert(*created, (pipeline.0, reader.ok()));
        *created += 1;
        Ok(pipeline)
    }

    pub(super) fn closing_pipeline<T>(
        &self,
        pipeline: Handle<abi::Pipeline>,
        destroy: impl FnOnce() -> T,
    ) -> T {
        let is_it =
            |(&number, &(handle, _)): (&u32, &(usize, _))| (handle == pipeline.0).then_some(number);
        let number = self.sink.pipelines.locked().iter().find_map(is_it);
        let outcome = destroy();
        self.sink.pipelines.locked().retain(|&other, _| Some(other) != number);
        outcome
    }

    /// Waits for the sink, and frees all that the emulator has left.
    ///
    /// # Safety
    /// The process has been destroyed, and nobody calls this copy of the emulator any more.
    pub(super) unsafe fn finish(&self) -> Option<ExitStatus> {
        let (copy, thread) = self.rest.locked().take()?;
        self.sink.done.store(true, SeqCst);
        thread.thread().unpark();
        let _ = thread.join();
        self.sink.pipelines.locked().clear();
        for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
            if fs::read_link(entry.path()).is_ok_and(|file| file.starts_with(&self.sink.folder))
                && let Ok(descriptor) = entry.file_name().to_string_lossy().parse()
            {
                // SAFETY: only this copy had such descriptors left, and it has forgotten them.
                drop(unsafe { OwnedFd::from_raw_fd(descriptor) });
            }
        }
        // SAFETY: the caller's promise. This removes the emulator's folder.
        unsafe { copy.library.close() };
        drop(mem::ManuallyDrop::into_inner(copy.file));
        self.sink.reap()
    }
}

impl Sink {
    fn kill(&self) {
        if let Some(pid) = *self.unreaped.locked() {
            let _ = process::kill_process_group(pid, Signal::KILL);
            let _ = process::kill_process(pid, Signal::KILL);
        }
    }

    fn reap(&self) -> Option<ExitStatus> {
        self.kill();
        let pid = self.unreaped.locked().take()?;
        let reaped =
            rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()));
        orphans::reap_group(pid);
        reaped.ok()?.map(|(_, status)| ExitStatus::from_raw(status.as_raw()))
    }

    /// Waits for the sink to end, and then stands in for it, so that the emulator's threads go on to
    /// report the death. Zeros are a good answer to every command.
    fn outlive(&self, pid: Pid, mut commands: File, mut answers: File) {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        while matches!(process::waitid(WaitId::Pid(pid), options), Err(Errno::INTR)) {}
        // Its children.
        self.kill();
        while !self.done.load(SeqCst) {
            let _ = commands.read(&mut [0; 4096]);
            let _ = answers.write(&[0; 4096]);
            for number in self.pipelines.locked().keys() {
                // A pipeline that the sink never opened waits for a writer to come and go.
                let _ = open(&self.folder.join(format!("tgt2host_{number:010}")), true);
            }
            thread::park_timeout(Duration::from_millis(5));
        }
    }
}
