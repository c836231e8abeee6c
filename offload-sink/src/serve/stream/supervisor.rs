//! The sink's parent, which does what a crashed, stopped or spinning sink cannot.
//!
//! - When the transport hangs up or a signal says to end, it kills the sink. It sees the hang-up
//!   without reading the stream, so that works with requests still unread.
//! - When the sink has ended, it kills the sink's process group and sends the [`Trailer`].
//! - It reaps the orphans of the sink, which the far side's process 1 may never do.
//! - Where the kernel does not get to enforce the memory limit, as under qemu-user, it does.
//!
//! If the supervisor itself is killed, the kernel kills the sink.

use std::ffi::c_int;
use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{array, mem, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::stdio;

use super::capture::Capture;
use super::direct;
use crate::process::memory_limit::Watch;
use crate::process::orphans;
use crate::process::suspects::{self, Board};
use crate::wire::direct::Listener;
use crate::wire::stream::{Ending, Stop, Trailer, write_all};

const WATCHED: [c_int; 5] =
    [libc::SIGCHLD, libc::SIGTERM, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT];

const MEMORY_CHECK_NANOS: i32 = 20_000_000;

static TOLD_TO_END: AtomicBool = AtomicBool::new(false);

/// What a sink has whose stream is on a direct connection.
pub(super) struct Direct<'a> {
    pub(super) source: &'a TcpStream,
    /// The supervisor closes its copy.
    pub(super) listener: &'a mut Option<Listener>,
    pub(super) link_timeout: Duration,
}

/// Forks, and returns in the child, which leads a process group of its own.
pub(super) fn fork(
    capture: &Capture,
    memory_limit: Option<u64>,
    direct: Option<Direct<'_>>,
) -> io::Result<()> {
    let supervisor = process::getpid();
    let memory = Watch::if_needed(memory_limit)?;
    // An emulator may refuse, and then orphans pass on as usual.
    let _ = process::set_child_subreaper(Some(supervisor));
    let board = shared_board()?;
    let inherited_mask = set_blocked(&signal_set(&WATCHED));
    let inherited_handlers = set_handlers([on_signal as *const () as libc::sighandler_t; _]);
    // SAFETY: `main` has not run. A library whose constructor has started threads must restart them
    // after a fork, as for any program that forks; the manual says so.
    let sink = unsafe { libc::fork() };
    if sink < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(sink) = Pid::from_raw(sink) {
        // Both do this, so that the group exists whichever runs first.
        let _ = process::setpgid(Some(sink), Some(sink));
        supervise(sink, capture, memory, board, direct);
    }
    process::setpgid(None, None)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(supervisor) {
        crate::process::abandon();
    }
    // Under `nohup`, for one, the sink and its children must go on ignoring SIGHUP.
    set_handlers(inherited_handlers);
    set_blocked(&inherited_mask);
    suspects::install(board);
    Ok(())
}

/// A board that the sink shares with the supervisor after the fork.
fn shared_board() -> io::Result<&'static Board> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks an unused page of zeros, which are a valid board. It is never unmapped.
    unsafe {
        Ok(&*mmap_anonymous(ptr::null_mut(), size_of::<Board>(), access, MapFlags::SHARED)?.cast())
    }
}

fn supervise(
    sink: Pid,
    capture: &Capture,
    memory: Option<Watch>,
    board: &Board,
    mut direct: Option<Direct<'_>>,
) -> ! {
    direct.iter_mut().for_each(|direct| *direct.listener = None);
    let source = direct.as_ref().map(|direct| direct.source);
    let _ = rustix::thread::set_name(c"offload-watch");
    let mut over_memory_limit = false;
    while !has_ended(sink)
        && !TOLD_TO_END.load(Relaxed)
        && !over_memory_limit
        && !wait_for_hang_up(capture, source, memory.is_some())
    {
        capture.follow_the_sink();
        over_memory_limit = memory.as_ref().is_some_and(|memory| memory.is_exceeded_by(sink));
    }
    let _ = process::kill_process_group(sink, Signal::KILL);
    // A function may have moved the sink to another group.
    let _ = process::kill_process(sink, Signal::KILL);
    let reaped = process::waitpid(Some(sink), WaitOptions::empty()).ok().flatten();
    let status = ExitStatus::from_raw(reaped.map_or(libc::SIGKILL, |(_, status)| status.as_raw()));

    over_memory_limit |= board.is_out_of_memory();
    let ending =
        Ending { status, over_memory_limit, suspects: board.suspects(), started: board.started() };
    let trailer = Trailer { output: capture.leftovers(), ending }.encode();
    // If nobody takes the trailer, a second signal ends the wait.
    set_handlers([libc::SIG_DFL; _]);
    set_blocked(&signal_set(&[]));
    let _ = Stop::new()
        .and_then(|stop| write_all(stdio::stderr(), &mut [IoSlice::new(&trailer)], &stop));
    direct.inspect(|it| direct::drain(it.source, it.link_timeout));
    orphans::reap_group(sink);
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
    // SAFETY: this only skips the exit handlers, which are the sink's to run.
    unsafe { libc::_exit(code) }
}

/// Reaps the orphans that have ended, and not the sink: that keeps its id from being reused, so that
/// signals hit no stranger.
fn has_ended(sink: Pid) -> bool {
    loop {
        // SAFETY: all zeros is a valid `siginfo_t`, whose id stays zero if no child has ended.
        let ended = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
            Pid::from_raw(info.si_pid())
        };
        if ended.is_none_or(|ended| ended == sink) {
            return ended.is_some();
        }
        let _ = process::waitpid(ended, WaitOptions::empty());
    }
}

/// Returns false if a signal comes first, a closed pipe, or the time for a look at the sink's memory.
fn wait_for_hang_up(capture: &Capture, source: Option<&TcpStream>, watches_memory: bool) -> bool {
    // Hang-ups and errors are reported unasked, except for a socket that is only half closed.
    let mut fds = [
        (libc::STDIN_FILENO, libc::POLLRDHUP),
        (libc::STDOUT_FILENO, 0),
        (source.map_or(-1, AsRawFd::as_raw_fd), libc::POLLRDHUP),
        (capture.closed.as_raw_fd(), libc::POLLIN),
    ]
    .map(|(fd, events)| libc::pollfd { fd, events, revents: 0 });
    // SAFETY: all zeros is a valid `timespec`, and each pointer is null or to a local of its type.
    unsafe {
        let mut interval: libc::timespec = mem::zeroed();
        interval.tv_nsec = MEMORY_CHECK_NANOS.into();
        let limit = if watches_memory { &raw const interval } else { ptr::null() };
        // Signals are let in only here, so none slips between a check and the wait.
        libc::ppoll(fds.as_mut_ptr(), fds.len() as _, limit, &signal_set(&[]));
    }
    fds[..3].iter().any(|fd| fd.revents != 0)
}

extern "C" fn on_signal(signal: c_int) {
    TOLD_TO_END.fetch_or(signal != libc::SIGCHLD, Relaxed);
}

/// One for each watched signal.
type Handlers = [libc::sighandler_t; WATCHED.len()];

/// Returns those that it replaces.
fn set_handlers(handlers: Handlers) -> Handlers {
    // SAFETY: each is the default, `on_signal`, which is async-signal-safe, or one that was set before.
    array::from_fn(|index| unsafe { libc::signal(WATCHED[index], handlers[index]) })
}

/// Returns the mask that it replaces.
fn set_blocked(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut replaced = signal_set(&[]);
    // SAFETY: both sets are valid.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, mask, &mut replaced) };
    replaced
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: the set is initialized before it is added to.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
