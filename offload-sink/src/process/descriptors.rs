//! Making descriptors, in the source and in the sink.
//!
//! A daemon may close its standard streams, and a new descriptor takes the lowest free number. What
//! the program printed next would then land in a buffer or a link. So every descriptor that is kept
//! or written to is made here, and none is 0, 1 or 2.

use std::fs;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::event::EventfdFlags;
use rustix::fs::{Mode, OFlags};

/// The lowest number that is not a standard stream's.
pub const FIRST: RawFd = 3;

/// Opens `/dev/null` as each standard stream that is closed, as Rust does before `main`.
///
/// Call it before a library makes descriptors for us.
pub fn fill_standard() {
    // SAFETY: `F_GETFD` only asks about a number.
    let is_closed = |number| unsafe { libc::fcntl(number, libc::F_GETFD) } < 0;
    while (0..FIRST).any(is_closed) {
        match rustix::fs::open(c"/dev/null", OFlags::RDWR, Mode::empty()) {
            Ok(null) if null.as_raw_fd() < FIRST => _ = null.into_raw_fd(),
            _ => return,
        }
    }
}

/// The descriptor that `open` makes, which must be close-on-exec.
pub fn make<T, E>(open: impl FnOnce() -> Result<T, E>) -> io::Result<T>
where
    T: From<OwnedFd> + Into<OwnedFd>,
    io::Error: From<E>,
{
    fill_standard();
    lift(open()?)
}

/// A pipe.
pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    fill_standard();
    let (reader, writer) = io::pipe()?;
    Ok((lift(reader)?, lift(writer)?))
}

/// Two connected sockets.
pub fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    fill_standard();
    let (one, other) = UnixStream::pair()?;
    Ok((lift(one)?, lift(other)?))
}

/// An `eventfd` that does not block.
pub fn event() -> io::Result<OwnedFd> {
    make(|| rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
}

/// A copy that functions do not use by accident, and that children do not inherit.
pub fn private_copy(fd: impl AsFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(fd, FIRST)?)
}

/// The numbers, from [`FIRST`] on, that a program would inherit from this process.
pub fn inheritable() -> io::Result<Vec<RawFd>> {
    // SAFETY: `F_GETFD` only asks about a number.
    let is_inherited = |&number: &RawFd| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0;
    let entries = fs::read_dir("/proc/self/fd")?;
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(numbers.filter(|&number| number >= FIRST).filter(is_inherited).collect())
}

/// Puts `/dev/null` in the place of each descriptor that a shell or a transport has passed on.
///
/// If they were closed, a library that knows one of the numbers would later use a link by it.
pub(crate) fn revoke_inherited() -> io::Result<()> {
    let null = fs::File::open("/dev/null")?;
    inheritable()?.into_iter().try_for_each(|number| {
        // SAFETY: the number stays open.
        let result = unsafe { libc::dup3(null.as_raw_fd(), number, libc::O_CLOEXEC) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    })
}

/// Moves one that has the number of a standard stream, which was closed.
pub(crate) fn lift<T: From<OwnedFd> + Into<OwnedFd>>(made: T) -> io::Result<T> {
    let fd: OwnedFd = made.into();
    Ok(if fd.as_raw_fd() < FIRST { private_copy(&fd)? } else { fd }.into())
}
