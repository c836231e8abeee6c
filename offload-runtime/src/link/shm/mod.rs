//! The shared-memory link, to a child of this process.

mod child;
mod lane;
mod start;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use offload_sink::pipeline::ThreadSpec;
use offload_sink::wire::shm::SharedFile;
use offload_sink::wire::shm::control::Control;
use offload_sink::wire::shm::ring::{Bell, RING_BYTES, Ring};
use offload_sink::wire::shm::spin::Spinner;
use rustix::io::Errno;
use rustix::net::SendFlags;

pub(crate) use start::launch;

use self::child::Child;
use self::lane::{ShmLane, Sleeper};
use super::{Lane, Life, Link, RemoteMemory};
use crate::sync::{self, Lock};
use crate::{Error, ErrorKind, Result};

/// No sleep is longer, since a wild write in the sink can erase the flag that asks for a wake-up.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// The one file that holds every buffer. Each local sink can map it, so no buffer needs a descriptor.
pub(crate) fn buffer_file() -> io::Result<&'static SharedFile> {
    static FILE: OnceLock<SharedFile> = OnceLock::new();
    match FILE.get() {
        Some(file) => Ok(file),
        None => SharedFile::create().map(|file| FILE.get_or_init(|| file)),
    }
}

/// The descriptors of a live sink.
struct Channel {
    socket: Arc<UnixStream>,
    requests: Arc<SharedFile>,
    replies: Arc<SharedFile>,
    /// Control messages for which the socket had no room.
    unsent: Vec<u8>,
}

impl Channel {
    fn send(&mut self, message: &Control, flags: SendFlags) {
        message.encode(&mut self.unsent);
        self.flush(flags);
    }

    /// A failure means that the socket is full, or that the sink is dying, which its monitor reports.
    fn flush(&mut self, flags: SendFlags) {
        while !self.unsent.is_empty() {
            match rustix::net::send(&self.socket, &self.unsent, flags | SendFlags::NOSIGNAL) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(Errno::INTR) => {}
                Err(_) => return,
            }
        }
    }
}

struct ShmLink {
    child: Arc<Child>,
    /// Emptied when the sink dies.
    channel: Arc<Mutex<Option<Channel>>>,
    sleepers: Arc<Mutex<Vec<Weak<Sleeper>>>>,
    bell: Arc<Bell>,
    bell_spinner: Mutex<Spinner>,
    /// Lane zero, opened while the sink was still loading.
    first_lane: Arc<Mutex<Option<Box<dyn Lane>>>>,
}

impl ShmLink {
    fn new(child: Arc<Child>, channel: Channel, bell: Bell) -> Self {
        let link = Self {
            child,
            channel: Arc::new(Mutex::new(Some(channel))),
            sleepers: Arc::default(),
            bell: Arc::new(bell),
            bell_spinner: Mutex::default(),
            first_lane: Arc::default(),
        };
        let (channel, first_lane) = (link.channel.clone(), link.first_lane.clone());
        let (sleepers, bell) = (link.sleepers.clone(), link.bell.clone());
        link.child.life.on_end(move || {
            sleepers.locked().iter().filter_map(Weak::upgrade).for_each(|lane| lane.interrupt());
            bell.signal().interrupt();
            channel.locked().take();
            first_lane.locked().take();
        });
        link
    }

    fn send(&self, message: &Control) {
        if let Some(channel) = &mut *self.channel.locked() {
            channel.send(message, SendFlags::DONTWAIT);
        }
    }
}

impl Link for ShmLink {
    fn open_lane(&self, thread: &ThreadSpec) -> Result<Box<dyn Lane>> {
        if *thread == ThreadSpec::default()
            && let Some(lane) = self.first_lane.locked().take()
        {
            return Ok(lane);
        }
        let mut channel = self.channel.locked();
        let Some(channel) = &mut *channel else {
            return Err(self.child.life.death().expect("only death ends the channel").error());
        };
        let ring = channel.requests.allocate(RING_BYTES).map_err(|error| {
            Error::new(ErrorKind::Limit, format!("cannot make a pipeline: {error}"))
        })?;
        channel.send(&Control::OpenLane(ring.offset(), thread.clone()), SendFlags::empty());
        let sleeper = Arc::new(Sleeper::new(Ring(ring)));
        let mut sleepers = self.sleepers.locked();
        sleepers.retain(|sleeper| sleeper.strong_count() > 0);
        sleepers.push(Arc::downgrade(&sleeper));
        Ok(Box::new(ShmLane::new(sleeper, channel, self.child.clone(), self.bell.clone())))
    }

    fn wait_for_bell(&self) {
        let signal = self.bell.signal();
        if !self.bell_spinner.locked().spin(|| signal.stamp() != Bell::QUIET) {
            signal.sleep(Bell::QUIET, Some(LONGEST_SLEEP), || self.life().death().is_some());
        }
        signal.publish(Bell::QUIET);
    }

    fn memory(&self) -> Option<&dyn RemoteMemory> {
        None
    }

    fn forget_buffer(&self, id: u64) {
        self.send(&Control::ForgetBuffer(id));
    }

    fn close(&self) {
        self.send(&Control::Exit);
        // No later message will carry this one along.
        if self.channel.locked().as_ref().is_some_and(|channel| !channel.unsent.is_empty()) {
            let channel = self.channel.clone();
            let flush =
                move || channel.locked().iter_mut().for_each(|c| c.flush(SendFlags::empty()));
            sync::spawn("closer", flush).map_or_else(|_| self.kill(), drop);
        }
    }

    fn kill(&self) {
        self.child.kill(None);
    }

    fn life(&self) -> &Life {
        &self.child.life
    }
}

impl Drop for ShmLink {
    fn drop(&mut self) {
        self.kill();
    }
}
