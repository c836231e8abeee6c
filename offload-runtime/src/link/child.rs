//! The one way in which a link starts a child: a sink, or the transport of its stream.
//!
//! To Linux, a child's parent is a thread. The child inherits that thread's CPUs, and dies with it if
//! it asks to, as `bwrap --die-with-parent` does. So each child is started by a thread of its own,
//! which outlives it. The link has that thread do its watching too.

use std::ffi::OsStr;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use offload_sink::mpsc::{self, Sender};
use offload_sink::process::{descriptors, orphans};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::spawn::{Leads, Program};
use crate::{ErrorKind, sync};

/// The thread that started a child. It ends when the child and all clones of this are gone.
#[derive(Clone)]
pub(crate) struct Parent(Sender<Box<dyn FnOnce() + Send>>);

impl Parent {
    fn start() -> io::Result<Self> {
        let (parent, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let thread = sync::spawn("keeper", move || jobs.iter().for_each(|job| job()));
        thread
            .map(|_| Self(parent))
            .map_err(|error| io::Error::new(io::ErrorKind::WouldBlock, error))
    }

    /// Has the thread run `job`, after those before it.
    pub(crate) fn run(&self, job: impl FnOnce() + Send + 'static) {
        // It fails only if an earlier job has panicked.
        let _ = self.0.send(Box::new(job));
    }
}

/// A child that leads a process group, and has no descriptor but its standard streams.
///
/// Once this is dropped, whatever is left of the child and its group is reaped as it ends.
pub(crate) struct Child {
    pub(crate) stdin: Option<PipeWriter>,
    pub(crate) stdout: Option<PipeReader>,
    pub(crate) stderr: Option<PipeReader>,
    pid: Pid,
    /// Set when it is reaped. Until then, its id cannot be another process's.
    status: Option<Option<ExitStatus>>,
    /// The group of a sink that it has started on this machine.
    sink: Option<Pid>,
    parent: Parent,
}

impl Child {
    /// Starts a transport, with no terminal and with pipes as its standard streams.
    ///
    /// Only the words of `command` count, and the variables that it sets or removes.
    pub(crate) fn transport(command: &Command) -> io::Result<Self> {
        let (input, output, errors) =
            (descriptors::pipe()?, descriptors::pipe()?, descriptors::pipe()?);
        let streams = [input.0.as_fd(), output.1.as_fd(), errors.1.as_fd()];
        let mut child = Self::start(|| Program::of(command, None, true), streams, Leads::Session)?;
        (child.stdin, child.stdout, child.stderr) = (Some(input.1), Some(output.0), Some(errors.0));
        Ok(child)
    }

    /// Starts a sink that calls itself `arg0`, with `socket` as its standard input and error.
    ///
    /// One that is to be confined gets a `pipe` as its standard output, and inherits no variable.
    pub(crate) fn sink(
        command: &Command,
        arg0: Option<&OsStr>,
        socket: impl AsFd,
        pipe: Option<PipeWriter>,
    ) -> io::Result<Self> {
        let output = pipe.as_ref().map_or(rustix::stdio::stdout(), AsFd::as_fd);
        let streams = [socket.as_fd(), output, socket.as_fd()];
        Self::start(|| Program::of(command, arg0, pipe.is_none()), streams, Leads::Group)
    }

    fn start(
        program: impl FnOnce() -> io::Result<Program>,
        streams: [BorrowedFd<'_>; 3],
        leads: Leads,
    ) -> io::Result<Self> {
        // First, so that the thread gets ready meanwhile.
        let parent = Parent::start()?;
        let (program, streams) = (program()?, streams.map(|fd| fd.as_raw_fd()));
        let (started, outcome) = mpsc::channel();
        parent.run(move || drop(started.send(program.spawn(streams, leads))));
        let pid = outcome.recv().map_err(io::Error::other)??;
        Ok(Self { stdin: None, stdout: None, stderr: None, pid, status: None, sink: None, parent })
    }

    /// The kind of error for a start that failed so: a shortage of threads or processes may pass.
    pub(crate) fn error_kind(error: &io::Error) -> ErrorKind {
        if error.kind() == io::ErrorKind::WouldBlock { ErrorKind::Limit } else { ErrorKind::Launch }
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    pub(crate) fn parent(&self) -> Parent {
        self.parent.clone()
    }

    /// Takes charge of the orphans of a transport's sink, if `id` is not that of another machine's.
    pub(crate) fn note_sink(&mut self, id: u32) {
        // Not rustix's `getsid`, which cannot return the zero of a kernel thread.
        // SAFETY: it only asks about a number.
        let is_ours = |id: &i32| unsafe { libc::getsid(*id) } == self.pid.as_raw_pid();
        self.sink = i32::try_from(id).ok().filter(is_ours).and_then(Pid::from_raw);
    }

    /// Signals its group, as far as we have the right to.
    pub(crate) fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            let _ = process::kill_process_group(self.pid, signal);
        }
    }

    /// Kills it and its group. Returns false if that is refused, as after this process has dropped root.
    pub(crate) fn kill(&self) -> bool {
        self.signal(Signal::KILL);
        // It may have moved to another group.
        self.status.is_some() || process::kill_process(self.pid, Signal::KILL).is_ok()
    }

    /// Reaps it if it has ended. The status is unknown in a program that ignores SIGCHLD, or reaps
    /// every child.
    pub(crate) fn try_reap(&mut self) -> Option<Option<ExitStatus>> {
        self.wait(WaitOptions::NOHANG)
    }

    /// Kills and reaps it. It does not wait for one that cannot be killed.
    pub(crate) fn reap(&mut self) -> Option<ExitStatus> {
        self.wait(if self.kill() { WaitOptions::empty() } else { WaitOptions::NOHANG }).flatten()
    }

    fn wait(&mut self, options: WaitOptions) -> Option<Option<ExitStatus>> {
        self.status = self.status.or_else(|| wait_for(self.pid, options));
        self.status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let (pid, sink, is_reaped) = (self.pid, self.sink, self.status.is_some());
        self.parent.run(move || {
            if !is_reaped {
                wait_for(pid, WaitOptions::empty());
            }
            sink.into_iter().chain([pid]).for_each(orphans::reap_group);
        });
    }
}

fn wait_for(pid: Pid, options: WaitOptions) -> Option<Option<ExitStatus>> {
    let ended = retry_on_intr(|| process::waitpid(Some(pid), options)).transpose()?;
    Some(ended.ok().map(|(_, status)| ExitStatus::from_raw(status.as_raw())))
}
