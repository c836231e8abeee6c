//! The sink's end of the shared-memory link. Its main thread opens lanes and watches the source.
//!
//! The socket arrives as stdin and stderr, so that whatever is printed before this code runs, by the
//! loader for instance, reaches the source as the reason for a failed launch.

mod buffers;
mod lane;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::process::{descriptors, memory_limit};
use crate::wire::handshake::Hello;
use crate::wire::shm::SharedFile;
use crate::wire::shm::control::{self, Control};
use crate::wire::shm::ring::{Bell, RING_BYTES, Ring};
use crate::{pipeline, process};

/// How often to look whether the source is gone. The socket says so at once, unless a child that
/// the source forked holds it open.
const ORPHAN_CHECK: Duration = Duration::from_secs(1);

/// What all lanes share.
struct Shared {
    requests: Arc<SharedFile>,
    replies: Arc<SharedFile>,
    buffers: buffers::Buffers,
    bell: Bell,
}

pub(super) fn serve(initialize: &dyn Fn()) -> ! {
    let Err(error) = try_serve(initialize);
    if !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) {
        let _ = writeln!(io::stderr(), "offload: the sink cannot serve: {error}");
    }
    process::abandon()
}

fn try_serve(initialize: &dyn Fn()) -> io::Result<std::convert::Infallible> {
    let source = rustix::process::getppid();
    let socket = UnixStream::from(descriptors::private_copy(rustix::stdio::stdin())?);
    let [requests, replies, buffers, stderr] = control::receive_descriptors(&socket)?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stderr(stderr)?;
    let mut input = BufReader::new(&socket);
    let hello = Hello::read(&mut input)?;
    if let Err(error) = memory_limit::check(hello.memory_limit) {
        writeln!(&socket, "{error}")?;
        std::process::exit(2);
    }
    initialize();
    (&socket).write_all(&process::prepare(&hello).encode())?;

    let [requests, replies, buffers] = [requests, replies, buffers].map(SharedFile::received);
    let shared = Arc::new(Shared {
        bell: Bell(requests.map(0, Bell::BYTES as u64)?),
        requests: Arc::new(requests),
        replies: Arc::new(replies),
        buffers: buffers::Buffers::new(buffers),
    });
    socket.set_read_timeout(Some(ORPHAN_CHECK))?;
    loop {
        if let Err(error) = input.fill_buf() {
            let waited =
                matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted);
            if !waited {
                return Err(error);
            }
            if rustix::process::getppid() != source {
                process::abandon();
            }
            continue;
        }
        match Control::read(&mut input)? {
            Control::OpenLane(offset, thread) => {
                let ring = Ring(shared.requests.map(offset, RING_BYTES as u64)?);
                let shared = shared.clone();
                pipeline::spawn(thread, move |runner| lane::serve(&ring, &shared, runner))?;
            }
            Control::ForgetBuffer(offset) => shared.buffers.forget(offset),
            Control::Exit => exit(&socket),
        }
    }
}

/// Exits in order. A source that may not signal us closes its half of the socket to kill, and that
/// must also work while an exit handler hangs.
fn exit(socket: &UnixStream) -> ! {
    let listen = || {
        let mut fds = [PollFd::new(socket, PollFlags::RDHUP)];
        let _ = retry_on_intr(|| poll(&mut fds, None));
        if fds[0].revents() == PollFlags::RDHUP {
            process::abandon();
        }
    };
    thread::scope(|scope| {
        let _ = thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, listen);
        process::exit()
    })
}
