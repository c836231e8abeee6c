//! Who reads the stream.
//!
//! One thread *stands by*: it reads whatever comes, so that the peer never waits for room. Passing
//! each frame on from that thread would cost a wake-up, so a thread that waits for a frame *steps in*
//! if nobody is reading. It takes the stream out of the standby's `epoll` set, reads for itself, and
//! puts the stream back. Neither step wakes the standby.
//!
//! No frame is left unread: the set is level-triggered, so bytes in the kernel wake the standby as
//! soon as the stream is back, and a thread that leaves bytes in the reader's buffer kicks it.

use std::io::{self, BufReader, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::param::page_size;
use rustix::pipe::fcntl_setpipe_size;

use super::frame::Header;
use super::port::{Intake, Stop, time_left};
use crate::sync::Lock;

/// Reads of more than this go straight to their destination.
const BUFFER: usize = 16 << 10;

/// The largest pipe that Linux gives an ordinary user.
const WIDE_PIPE: usize = 1 << 20;

/// What Linux gives a new one.
const USUAL_PIPE_PAGES: usize = 16;

const NO_DATA: EventData = EventData::new_u64(0);

/// The stream, for the thread whose turn it is.
pub struct Reader {
    stream: BufReader<Intake>,
    put_back: Option<Header>,
}

impl Reader {
    /// Waits for the next header.
    pub fn header(&mut self) -> io::Result<Header> {
        self.put_back.take().map_or_else(|| Header::read(&mut self.stream), Ok)
    }

    /// Leaves the frame that `header` starts to the standby.
    pub(crate) fn put_back(&mut self, header: Header) {
        self.put_back = Some(header);
    }

    /// Has `read` read a body of `len` bytes. A pipe is made wider for a long one, so that its writer
    /// need not stop whenever this thread is late. It does not stay so, as a user's pipes share one limit.
    pub(crate) fn read_bulk<T>(&mut self, len: u64, read: impl FnOnce(&mut Self) -> T) -> T {
        let is_wide =
            len >= 4 * WIDE_PIPE as u64 && fcntl_setpipe_size(&self.intake().fd, WIDE_PIPE).is_ok();
        let body = read(self);
        if is_wide {
            // It fails if much of the next frame has come, which is then a long one too.
            let _ = fcntl_setpipe_size(&self.intake().fd, USUAL_PIPE_PAGES * page_size());
        }
        body
    }

    fn holds_bytes(&self) -> bool {
        self.put_back.is_some() || !self.stream.buffer().is_empty()
    }

    fn intake(&mut self) -> &mut Intake {
        self.stream.get_mut()
    }
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.stream.read(into)
    }
}

/// A stream that threads take turns to read. It is closed by the first error.
pub struct Inlet {
    reader: Mutex<io::Result<Reader>>,
    epoll: OwnedFd,
    stop: Arc<Stop>,
    slice: Duration,
    reads: Arc<AtomicUsize>,
}

impl Inlet {
    /// One thread must go on to call [`stand_by`](Self::stand_by).
    pub fn new(intake: Intake) -> io::Result<Self> {
        let epoll = crate::process::descriptors::make(|| epoll::create(CreateFlags::CLOEXEC))?;
        epoll::add(&epoll, &intake.fd, NO_DATA, EventFlags::IN)?;
        epoll::add(&epoll, &intake.stop, NO_DATA, EventFlags::IN)?;
        let (stop, slice, reads) = (intake.stop.clone(), intake.slice(), intake.reads.clone());
        let reader = Reader { stream: BufReader::with_capacity(BUFFER, intake), put_back: None };
        Ok(Self { reader: Mutex::new(Ok(reader)), epoll, stop, slice, reads })
    }

    /// A number that changes whenever bytes arrive.
    pub fn progress(&self) -> usize {
        self.reads.load(Relaxed)
    }

    /// False if bytes are waiting for a reader that has not got round to them.
    pub fn is_drained(&self) -> bool {
        let Ok(mut turn) = self.reader.try_lock() else { return true };
        let Ok(reader) = &mut *turn else { return true };
        !reader.holds_bytes() && !reader.intake().is_ready_within(Duration::ZERO).unwrap_or(false)
    }

    /// Has `read_frame` read every frame that no other thread reads, and returns the first error of
    /// any thread. By then nobody is reading, and nobody will.
    pub fn stand_by(&self, mut read_frame: impl FnMut(&mut Reader) -> io::Result<()>) -> io::Error {
        loop {
            let progress = self.progress();
            let woken = self.sleep();
            let mut turn = self.turn();
            if let Ok(reader) = &mut *turn {
                let outcome = woken.and_then(|woken| {
                    while reader.holds_bytes() || reader.intake().is_ready_within(Duration::ZERO)? {
                        read_frame(reader)?;
                    }
                    if woken || self.progress() != progress {
                        return Ok(());
                    }
                    reader.intake().note_silence()
                });
                match outcome {
                    Ok(()) => continue,
                    Err(error) => *turn = Err(error),
                }
            }
            if let Err(error) = &*turn {
                return io::Error::new(error.kind(), error.to_string());
            }
        }
    }

    /// Runs `read` in the standby's place, unless another thread is reading.
    ///
    /// `read` must stop between two frames, and should do so after one that is for another thread,
    /// which may be about to have a run of them.
    pub fn step_in(&self, read: impl FnOnce(&mut Reader) -> io::Result<()>) {
        let Ok(mut turn) = self.reader.try_lock() else { return };
        let Ok(reader) = &mut *turn else { return };
        let watch = |reader: &mut Reader, events| {
            io::Result::Ok(epoll::modify(&self.epoll, &reader.intake().fd, NO_DATA, events)?)
        };
        let outcome = watch(reader, EventFlags::empty())
            .and_then(|()| read(reader))
            .and_then(|()| watch(reader, EventFlags::IN));
        let needs_standby = outcome.is_err() || reader.holds_bytes();
        if let Err(error) = outcome {
            *turn = Err(error);
        }
        drop(turn);
        if needs_standby {
            self.kick();
        }
    }

    /// Wakes the standby once. An eventfd is always writable, and asking anew counts as an edge.
    fn kick(&self) {
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::modify(&self.epoll, &self.stop, NO_DATA, events).expect("the stop is in the set");
    }

    /// Returns false if a whole slice passed with no event.
    fn sleep(&self) -> io::Result<bool> {
        let deadline = Instant::now() + self.slice;
        let mut events = [MaybeUninit::uninit(); 2];
        loop {
            match epoll::wait(&self.epoll, &mut events, time_left(deadline).as_ref()) {
                Err(Errno::INTR) => {}
                ready => return Ok(!ready?.0.is_empty()),
            }
        }
    }

    fn turn(&self) -> MutexGuard<'_, io::Result<Reader>> {
        self.reader.locked()
    }
}
