//! Sandboxes: what a confined sink may still do.

use std::path::Path;

use offload_sink::wire::handshake::Policy;

/// What a confined sink may still do. Give it to [`ProcessBuilder::sandbox`](crate::ProcessBuilder::sandbox).
///
/// Without a grant, the sink cannot read, list or change a file, make a socket, start a program, signal
/// or trace another process, or reach the terminal. A refused operation gives an error.
///
/// ```
/// use offload::{Engine, Place, Process, Sandbox, offload};
///
/// #[offload]
/// fn can_list(folder: &str) -> bool {
///     std::fs::read_dir(folder).is_ok()
/// }
///
/// let process = Process::builder(&Engine::local()).sandbox(Sandbox::new().read("/usr")).build()?;
/// assert!(process.install(|| can_list("/usr") && !can_list("/etc")));
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a sandbox does nothing until a `ProcessBuilder` gets it"]
pub struct Sandbox(pub(super) Policy);

impl Sandbox {
    /// A sandbox that grants nothing.
    pub fn new() -> Sandbox {
        Self::default()
    }

    /// Lets the sink read a file, or all that is in and below a folder.
    ///
    /// The path is one of the sink's machine, and must exist when the sink starts.
    pub fn read(mut self, path: impl AsRef<Path>) -> Self {
        self.0.read.push(path.as_ref().to_owned());
        self
    }

    /// Like [`read`](Self::read), and the sink may also write, make, rename and remove files and folders there.
    pub fn write(mut self, path: impl AsRef<Path>) -> Self {
        self.0.write.push(path.as_ref().to_owned());
        self
    }

    /// Lets the sink use TCP and UDP, over IPv4 and IPv6, with any address. It never gets a Unix socket.
    pub fn network(mut self) -> Self {
        self.0.network = true;
        self
    }
}
