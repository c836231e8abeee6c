//! Processes: sinks that the program starts and ends itself.

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use offload_sink::wire::message::{Message, Part};

use super::place::{Destination, Place, Sealed};
use crate::builtin::Builtin;
use crate::link::{Launch, Reply};
use crate::schedule::hold::Hold;
use crate::schedule::place::Target;
use crate::schedule::sink::Sink;
use crate::schedule::{check_may_call, closing, launch};
use crate::sink_side::libraries;
use crate::{Engine, Error, ErrorKind, Result, Sandbox};

/// One running sink. Clones refer to the same one.
///
/// It lends each calling thread a pipeline, so threads run side by side as in plain Rust. Once it has
/// died, it stays dead. It is shut down in the background after its clones, its
/// [`Pipeline`](crate::Pipeline)s, its [`Resident`](crate::Resident)s and its calls are gone.
///
/// ```
/// use std::time::Duration;
/// use offload::{Engine, Process, offload};
///
/// #[offload]
/// fn greeting() -> Option<String> {
///     std::env::var("GREETING").ok()
/// }
///
/// let process = Process::builder(&Engine::local()).env("GREETING", "hello").build()?;
/// assert_eq!(greeting_call().on(&process).run()?.as_deref(), Some("hello"));
/// assert!(process.shutdown(Duration::from_secs(10))?.success());
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone)]
pub struct Process(pub(super) Arc<Hold>);

impl Process {
    /// Starts a sink on `engine`, and returns once its [`on_start`](crate::on_start) functions have run.
    ///
    /// # Errors
    /// [`Launch`](ErrorKind::Launch) or [`StaleImage`](ErrorKind::StaleImage).
    pub fn new(engine: &Engine) -> Result<Process> {
        Self::builder(engine).build()
    }

    /// For a process with settings.
    pub fn builder(engine: &Engine) -> ProcessBuilder {
        ProcessBuilder { engine: engine.clone(), launch: Launch::default() }
    }

    /// The sink's process id, on the machine where it runs.
    pub fn id(&self) -> u32 {
        self.sink().pid
    }

    /// Sends the shared library at `path` to the sink, and loads it there.
    ///
    /// The libraries that it needs must be on the sink's machine, or be loaded first.
    ///
    /// # Errors
    /// [`Launch`](ErrorKind::Launch) if it cannot be read or loaded.
    ///
    /// # Safety
    /// The library's initializers must be sound. Each name given to [`function`](Self::function) must
    /// be a COI run function that keeps within its arguments, and writes only the buffers that are
    /// passed with [`Access::write`](crate::Access::write).
    pub unsafe fn load_library(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let load = || {
            let bytes =
                fs::read(path).map_err(|error| Error::new(ErrorKind::Launch, error.to_string()))?;
            let parts = vec![Part::Owned(Box::new(bytes))];
            self.ask(&libraries::LOAD, Message { parts, ..Message::default() }).map(drop)
        };
        load().map_err(|error| error.context(format_args!("cannot load {}", path.display())))
    }

    /// Ends the sink in order, and returns its exit status.
    ///
    /// It takes no new calls, finishes those that are queued, sends back the buffers of which it has
    /// the only current copy, and runs its [`on_stop`](crate::on_stop) functions.
    /// [`Duration::MAX`] waits for ever.
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut) if that takes longer than `limit`; the sink is then killed.
    /// [`ProcessDied`](ErrorKind::ProcessDied) if the link was lost, so that the status is unknown.
    pub fn shutdown(self, limit: Duration) -> Result<ExitStatus> {
        closing::shutdown(&self.0.0, limit)
    }

    /// Kills the sink and its children, and returns when it is gone. Its calls fail with
    /// [`ProcessDied`](ErrorKind::ProcessDied).
    pub fn kill(&self) {
        closing::kill(self.sink());
    }

    fn sink(&self) -> &Sink {
        &self.0.0.sink
    }

    pub(super) fn ask(&self, question: &Builtin, message: Message<'_>) -> Result<Reply> {
        check_may_call("a call")?;
        self.sink().control().call(question, &message)
    }
}

impl Sealed for Process {
    fn target(&self) -> Destination {
        Destination(Target::Process(self.0.clone()))
    }
}

impl Place for Process {}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("id", &self.id()).finish_non_exhaustive()
    }
}

/// The settings of a [`Process`], or of some processes of a [`Pool`](crate::Pool).
///
/// ```
/// use offload::{Engine, Process};
///
/// let process = Process::builder(&Engine::local()).arg("--fast").memory_limit(1 << 30).build()?;
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build`"]
pub struct ProcessBuilder {
    pub(super) engine: Engine,
    launch: Launch,
}

impl ProcessBuilder {
    /// Adds an argument, which the sink sees in [`std::env::args`].
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.launch.args.push(arg.as_ref().to_owned());
        self
    }

    /// Sets a variable in the sink. A sink on this machine also inherits the source's environment; one
    /// on another, or in a sandbox, gets only `RUST_BACKTRACE` and `RUST_LOG`.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.launch.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Names the card executable, which is this program built for the engine.
    pub fn image(mut self, path: impl AsRef<Path>) -> Self {
        self.launch.image = Some(path.as_ref().to_owned());
        self
    }

    /// Adds a folder of this machine in which to find the shared libraries that the sink needs.
    pub fn library_path(mut self, folder: impl AsRef<Path>) -> Self {
        self.launch.library_path.push(folder.as_ref().to_owned());
        self
    }

    /// Limits the sink's private memory, thread stacks included, to so many bytes. An allocation
    /// beyond it fails, which in Rust aborts the sink. The call's error then names the limit.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.launch.memory_limit = Some(bytes);
        self
    }

    /// Has rayon, OpenMP, OpenBLAS and MKL use so many threads in the sink, by setting their variables.
    ///
    /// Without it, each of them in each sink starts a thread for every core.
    pub fn threads(mut self, count: usize) -> Self {
        self.launch.threads = Some(count);
        ["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
            .into_iter()
            .fold(self, |builder, name| builder.env(name, count.to_string()))
    }

    /// Confines the sink, before its [`on_start`](crate::on_start) functions run, to what `sandbox` grants.
    ///
    /// Where the kernel or the engine cannot enforce that, the sink does not start.
    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.launch.sandbox = Some(sandbox.0);
        self
    }

    /// Starts the process.
    ///
    /// # Errors
    /// As for [`Process::new`].
    pub fn build(self) -> Result<Process> {
        self.start().map(|hold| Process(Arc::new(hold)))
    }

    pub(super) fn start(&self) -> Result<Hold> {
        launch::start(&self.engine.0, &self.launch)
    }
}
