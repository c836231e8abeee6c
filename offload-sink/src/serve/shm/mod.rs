//! The sink's end of the shared-memory link. Its main thread opens lanes and watches the source.
//!
//! The socket arrives as stdin and stderr, so that whatever is printed before this code runs, by the
//! loader for instance, reaches the source as the reason for a failed launch.

mod buffers;
mod lane;
mod lanes;
mod objects;
mod offer;
mod receipts;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::Signal;

use self::lanes::Lanes;
use self::offer::Offer;
use self::receipts::Receipts;
use crate::process::{self, descriptors, memory_limit, relay, suspects};
use crate::wire::handshake::{Hello, Welcome};
use crate::wire::memfd::SharedFile;
use crate::wire::shm::control::{self, Control};
use crate::wire::shm::courier::Courier;
use crate::wire::shm::pipe;
use crate::wire::shm::ring::Doorbell;

/// How often to look whether the source is gone. The socket says so at once, unless a child that
/// the source forked holds it open.
const ORPHAN_CHECK: Duration = Duration::from_secs(1);

/// The least time between two trims. An idle sink wakes only for the orphan check, so this is less.
const TRIM_INTERVAL: Duration = Duration::from_millis(900);

/// What all lanes share.
struct Shared {
    requests: Arc<SharedFile>,
    replies: Arc<SharedFile>,
    buffers: buffers::Buffers,
    doorbell: Arc<Doorbell>,
    offer: Offer,
}

/// The other end of the channel. This process ends when that does.
#[derive(Clone)]
struct Source(Arc<Shared>);

impl pipe::Peer for Source {
    const WRITES: usize = 0;
    const LONGEST_SLEEP: Option<Duration> = None;

    fn is_gone(&self) -> bool {
        false
    }

    fn courier(&self) -> io::Result<Arc<Courier>> {
        self.0.offer.courier()
    }

    fn before_sending(&self) {
        relay::wait_unless_quick();
    }
}

pub(super) fn serve(initialize: &dyn Fn()) -> ! {
    let Err(error) = try_serve(initialize);
    // The source may have ended while a pool of its own was starting this sink.
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    if !matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe) {
        let _ = writeln!(io::stderr(), "offload: the sink cannot serve: {error}");
    }
    process::abandon()
}

fn try_serve(initialize: &dyn Fn()) -> io::Result<std::convert::Infallible> {
    let source = rustix::process::getppid();
    let socket = Arc::new(UnixStream::from(descriptors::private_copy(rustix::stdio::stdin())?));
    let ([requests, replies, buffers, stderr], courier) = control::receive_descriptors(&socket)?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stderr(stderr)?;
    let mut input = BufReader::new(&*socket);
    let hello = Hello::read(&mut input)?;
    if let Err(error) = memory_limit::check(hello.memory_limit) {
        writeln!(&*socket, "{error}")?;
        std::process::exit(2);
    }
    if hello.sandbox.is_some() {
        // An exploited sink would not end by itself when its source is gone.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    }
    if let Err(error) = process::setup::confine(&hello) {
        (&*socket).write_all(&Welcome::refusal(&error).encode())?;
        process::abandon();
    }
    initialize();
    (&*socket).write_all(&process::setup::prepare(&hello).encode())?;

    let [requests, replies, buffers] = [requests, replies, buffers].map(SharedFile::received);
    let shared = Arc::new(Shared {
        doorbell: Arc::new(Doorbell(requests.map(0, control::FIRST_BYTES as u64)?)),
        requests: Arc::new(requests),
        replies: Arc::new(replies),
        buffers: buffers::Buffers::new(buffers),
        offer: Offer::new(socket.clone(), courier),
    });
    let doorbell: &Doorbell = Box::leak(Box::new(shared.doorbell.clone()));
    suspects::install(control::board(doorbell));
    if process::is_confined() {
        relay::install(control::rounds(doorbell))?;
    }
    let peer = Source(shared.clone());
    // SAFETY: this function runs once.
    crate::channel::install(unsafe { pipe::open(&shared.doorbell, control::CHANNEL_AT, peer) });
    socket.set_read_timeout(Some(ORPHAN_CHECK))?;
    let (mut lanes, receipts) =
        (Lanes::new(shared.clone()), Receipts::new(shared.doorbell.clone()));
    let mut trimmed = Instant::now();
    loop {
        lanes.attend();
        if trimmed.elapsed() >= TRIM_INTERVAL {
            trimmed = Instant::now();
            lanes.trim();
        }
        if let Err(error) = input.fill_buf() {
            if !is_silence(&error) {
                return Err(error);
            }
            if rustix::process::getppid() != source {
                process::abandon();
            }
            continue;
        }
        let source_lives = || rustix::process::getppid() == source;
        match Control::read(&mut Patient(&mut input, source_lives))? {
            Control::OpenLane(offset, thread) => lanes.open(offset, thread)?,
            Control::ForgetBuffer(id) => {
                shared.buffers.forget(id);
                drop(receipts.issue());
            }
            Control::ForgetRing(offset) => lanes.forget(offset, receipts.issue()),
            Control::Attend => {}
            Control::OfferCourier => shared.offer.answer(),
            Control::Exit => {
                lanes.clear();
                exit(&socket)
            }
        }
    }
}

fn is_silence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Waits for the rest of a message for as long as the source lives. It may have been stopped.
struct Patient<R, F>(R, F);

impl<R: Read, F: Fn() -> bool> Read for Patient<R, F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(into) {
                Err(error) if is_silence(&error) && !self.1() => return Ok(0),
                Err(error) if is_silence(&error) => {}
                outcome => return outcome,
            }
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
