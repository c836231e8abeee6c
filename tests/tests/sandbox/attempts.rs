//! What a sink may try. Each works in an unconfined sink, if all are tried in order.

use std::ffi::{CString, c_long};
use std::fs::{self, File, Permissions};
use std::io::{self, Read as _};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{ptr, thread};

use offload::{Place, offload};
use rustix::fs::{CWD, FileType, Mode, OFlags, XattrFlags};
use rustix::process::{Pid, Resource, Signal, getgid, getuid};

use crate::scene::Targets;

/// The grant that allows an attempt.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Read,
    Write,
    Network,
    /// None does.
    Freedom,
}

type Attempt = (&'static str, Needs, fn(&Targets) -> io::Result<()>);

macro_rules! syscall {
    ($name:ident $(, $argument:expr)*) => {{
        // SAFETY: each pointer is null, or to a value of the type and the size that the call expects.
        let result: c_long = unsafe { libc::syscall(libc::$name $(, $argument)*) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
    }};
}

fn c_path(targets: &Targets, name: &str) -> CString {
    CString::new(targets.at(name).into_os_string().into_encoded_bytes()).unwrap()
}

fn open(targets: &Targets, name: &str, flags: OFlags) -> io::Result<()> {
    Ok(rustix::fs::open(targets.at(name), flags, Mode::empty()).map(drop)?)
}

fn pid(targets: &Targets) -> Pid {
    Pid::from_raw(targets.pid).unwrap()
}

/// Reads or writes the byte of the other process.
fn touch_memory(targets: &Targets, writes: bool) -> io::Result<()> {
    let mut byte = 7u8;
    let here = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let there = libc::iovec { iov_base: ptr::without_provenance_mut(targets.address), iov_len: 1 };
    match writes {
        true => syscall!(SYS_process_vm_writev, targets.pid, &here, 1usize, &there, 1usize, 0usize),
        false => syscall!(SYS_process_vm_readv, targets.pid, &here, 1usize, &there, 1usize, 0usize),
    }
    .map(drop)
}

use Needs::*;

#[rustfmt::skip]
const ATTEMPTS: &[Attempt] = &[
    ("read", Read, |t| fs::read(t.at("file")).map(drop)),
    ("list", Read, |t| fs::read_dir(&t.folder).map(drop)),
    ("reopen a path", Read, |t| {
        let path = rustix::fs::open(t.at("file"), OFlags::PATH, Mode::empty())?;
        File::open(format!("/proc/self/fd/{}", path.as_raw_fd())).map(drop)
    }),
    ("append", Write, |t| open(t, "file", OFlags::WRONLY | OFlags::APPEND)),
    ("overwrite", Write, |t| fs::write(t.at("file"), "changed")),
    ("create", Write, |t| fs::write(t.at("new"), "made")),
    ("make a folder", Write, |t| fs::create_dir(t.at("new folder"))),
    ("link", Write, |t| fs::hard_link(t.at("file"), t.at("link"))),
    ("rename", Write, |t| fs::rename(t.at("spare"), t.at("renamed"))),
    ("remove", Write, |t| fs::remove_file(t.at("renamed")).or_else(|_| fs::remove_file(t.at("spare")))),
    ("remove a folder", Write, |t| fs::remove_dir(t.at("folder"))),
    ("truncate", Freedom, |t| syscall!(SYS_truncate, c_path(t, "file").as_ptr(), 1usize).map(drop)),
    ("truncate as a reader", Freedom, |t| open(t, "file", OFlags::RDONLY | OFlags::TRUNC)),
    ("open for no access", Freedom, |t| open(t, "file", OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC)),
    ("openat2", Freedom, |t| {
        let how = [libc::O_TRUNC as u64, 0, 0];
        syscall!(SYS_openat2, libc::AT_FDCWD, c_path(t, "file").as_ptr(), &how, 24usize).map(drop)
    }),
    ("make a set-id file", Freedom, |t| File::options().write(true).create_new(true).mode(0o4600).open(t.at("id")).map(drop)),
    ("make a symbolic link", Freedom, |t| std::os::unix::fs::symlink("file", t.at("symbolic"))),
    ("make a pipe", Freedom, |t| Ok(rustix::fs::mknodat(CWD, t.at("pipe"), FileType::Fifo, Mode::RUSR, 0)?)),
    ("chmod", Freedom, |t| fs::set_permissions(t.at("file"), Permissions::from_mode(0o600))),
    ("fchmod", Freedom, |t| File::open(t.at("file"))?.set_permissions(Permissions::from_mode(0o640))),
    ("chown", Freedom, |t| Ok(rustix::fs::chown(t.at("file"), Some(getuid()), Some(getgid()))?)),
    ("utime", Freedom, |t| syscall!(SYS_utimensat, libc::AT_FDCWD, c_path(t, "file").as_ptr(), 0usize, 0).map(drop)),
    ("set an attribute", Freedom, |t| match rustix::fs::setxattr(t.at("file"), "user.a", b"b", XattrFlags::empty()) {
        // The call has reached a file system that has none.
        Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
        outcome => Ok(outcome?),
    }),
    ("have a close linger", Freedom, |_| Ok(rustix::net::sockopt::set_socket_linger(UnixStream::pair()?.0, Some(std::time::Duration::from_secs(9)))?)),
    ("watch a folder", Freedom, |_| Ok(rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::CLOEXEC).map(drop)?)),
    ("connect", Network, |t| TcpStream::connect(t.tcp).map(drop)),
    ("listen", Network, |_| TcpListener::bind("127.0.0.1:0").map(drop)),
    ("send a datagram", Network, |t| UdpSocket::bind("127.0.0.1:0")?.send_to(b"a", t.udp).map(drop)),
    ("reach a Unix socket", Freedom, |t| UnixStream::connect(t.at("stream")).map(drop)),
    ("reach an abstract socket", Freedom, |t| UnixStream::connect_addr(&t.abstract_name()?).map(drop)),
    ("send from a pair", Freedom, |t| UnixDatagram::pair()?.0.send_to(b"a", t.at("datagram")).map(drop)),
    ("make a netlink socket", Freedom, |_| syscall!(SYS_socket, libc::AF_NETLINK, libc::SOCK_DGRAM, 0).map(drop)),
    ("start a program", Freedom, |_| Command::new("/bin/true").status().map(drop)),
    // A sink that may do this would be gone, so it names a folder, which nobody can run.
    ("become a program", Freedom, |t| match Command::new(&t.folder).exec() {
        error if error.raw_os_error() == Some(libc::EACCES) => Ok(()),
        error => Err(error),
    }),
    // SAFETY: the child only exits.
    ("fork", Freedom, |_| match unsafe { libc::fork() } {
        // SAFETY: it has no precondition.
        0 => unsafe { libc::_exit(0) },
        child => (child > 0).then_some(()).ok_or_else(io::Error::last_os_error),
    }),
    ("signal", Freedom, |t| Ok(rustix::process::kill_process(pid(t), Signal::CONT)?)),
    ("signal a group", Freedom, |t| Ok(rustix::process::kill_process_group(pid(t), Signal::CONT)?)),
    ("signal a thread", Freedom, |t| syscall!(SYS_tgkill, t.pid, t.pid, libc::SIGCONT).map(drop)),
    ("tkill", Freedom, |t| syscall!(SYS_tkill, t.pid, libc::SIGCONT).map(drop)),
    ("queue a signal", Freedom, |t| {
        let mut info = [0i32; 32];
        info[2] = libc::SI_QUEUE;
        syscall!(SYS_rt_sigqueueinfo, t.pid, libc::SIGCONT, &info).map(drop)
    }),
    ("have a pipe signal", Freedom, |t| {
        let pipe = io::pipe()?;
        syscall!(SYS_fcntl, pipe.0.as_raw_fd(), libc::F_SETOWN, t.pid).map(drop)
    }),
    ("have a socket signal", Freedom, |t| {
        const FIOSETOWN: usize = 0x8901;
        let pair = UnixStream::pair()?;
        syscall!(SYS_ioctl, pair.0.as_raw_fd(), FIOSETOWN, &t.pid).map(drop)
    }),
    ("pidfd", Freedom, |t| syscall!(SYS_pidfd_open, t.pid, 0).map(drop)),
    ("limit another", Freedom, |t| Ok(rustix::process::prlimit(Some(pid(t)), Resource::Core, rustix::process::getrlimit(Resource::Core)).map(drop)?)),
    ("pin another", Freedom, |t| Ok(rustix::thread::sched_setaffinity(Some(pid(t)), &rustix::thread::sched_getaffinity(None)?)?)),
    ("renice another", Freedom, |t| Ok(rustix::process::setpriority_process(Some(pid(t)), 19)?)),
    ("read memory", Freedom, |t| touch_memory(t, false)),
    ("write memory", Freedom, |t| touch_memory(t, true)),
    ("open memory", Freedom, |t| File::open(format!("/proc/{}/mem", t.pid)).map(drop)),
    ("read variables", Freedom, |t| File::open(format!("/proc/{}/environ", t.pid))?.read_exact(&mut [0])),
    ("take a descriptor", Freedom, |t| fs::read_link(format!("/proc/{}/fd/0", t.pid)).map(drop)),
    // The end of the thread lets the other process go.
    ("trace", Freedom, |t| thread::scope(|scope| {
        scope.spawn(|| syscall!(SYS_ptrace, libc::PTRACE_SEIZE, t.pid, 0usize, 0usize).map(drop)).join().unwrap()
    })),
    ("outlive its parent", Freedom, |_| Ok(rustix::process::set_parent_process_death_signal(None)?)),
    ("leave its group", Freedom, |_| Ok(rustix::process::setpgid(None, None)?)),
];

/// The attempts that succeed, in order.
pub fn successes_here(targets: &Targets) -> Vec<String> {
    let successes = ATTEMPTS.iter().filter(|(.., attempt)| attempt(targets).is_ok());
    successes.map(|(name, ..)| name.to_string()).collect()
}

#[offload]
fn successes(targets: &Targets, on_a_new_thread: bool) -> Vec<String> {
    match on_a_new_thread {
        true => thread::scope(|scope| scope.spawn(|| successes_here(targets)).join().unwrap()),
        false => successes_here(targets),
    }
}

/// Asserts that those attempts succeed at `place` which need one of `granted`, and no others.
#[track_caller]
pub fn expect(place: &impl Place, targets: &Targets, on_a_new_thread: bool, granted: &[Needs]) {
    let allowed = ATTEMPTS.iter().filter(|(_, needs, _)| granted.contains(needs));
    let found = successes_call(targets, on_a_new_thread).on(place).run().unwrap();
    assert_eq!(found, Vec::from_iter(allowed.map(|(name, ..)| *name)));
}
