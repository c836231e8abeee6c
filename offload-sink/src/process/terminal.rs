//! Keeping job control away from a sink.

use std::os::fd::AsRawFd;

use rustix::fs::{Mode, OFlags};

/// Gives up the controlling terminal, for this process and its children.
///
/// In a process group of its own, a sink is a background job, which the terminal would stop when it
/// reads, or prints under `stty tostop`. Now printing works, and `/dev/tty` cannot be opened.
///
/// Unlike `setsid`, this stays in the source's session. So the source may always continue a stopped
/// sink, and the kernel hangs up on one that the source leaves behind.
pub(super) fn detach() {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    if let Ok(terminal) = rustix::fs::open(c"/dev/tty", flags, Mode::empty()) {
        // SAFETY: this request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}
