//! The shared-memory link, to a child of this process.

mod channel;
mod child;
mod lane;
mod start;

use std::io;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use offload_sink::pipeline::ThreadSpec;
use offload_sink::wire::shm::control::Control;
use offload_sink::wire::shm::ring::{Bell, RING_BYTES, Ring};
use offload_sink::wire::shm::spin::Spinner;
use offload_sink::wire::shm::{Lease, Mapping, SharedFile, packet};

pub(crate) use start::launch;

use self::channel::{Channel, with_room};
use self::child::Child;
use self::lane::{ShmLane, Sleeper};
use super::{Lane, Life, Link, RemoteMemory};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// No sleep is longer, since a wild write in the sink can erase the flag that asks for a wake-up.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// The one file that holds every buffer. Each local sink can map it, so no buffer needs a descriptor.
fn buffer_file() -> io::Result<&'static Arc<SharedFile>> {
    static FILE: OnceLock<Arc<SharedFile>> = OnceLock::new();
    match FILE.get() {
        Some(file) => Ok(file),
        None => SharedFile::create().map(|file| FILE.get_or_init(|| Arc::new(file))),
    }
}

/// The memory of a new buffer, which is zeros. Each local sink that has used it must be told to
/// [forget](Link::forget_buffer) it before the lease is dropped.
pub(crate) fn allocate_buffer(len: usize) -> io::Result<(Mapping, Lease)> {
    let file = buffer_file()?;
    let (mapping, lease) = with_room(|| file.lease(len))?;
    file.commit(&mapping, 0..len)?;
    Ok((mapping, lease))
}

struct ShmLink {
    child: Arc<Child>,
    channel: Arc<Channel>,
    sleepers: Arc<Mutex<Vec<Weak<Sleeper>>>>,
    bell: Arc<Bell>,
    bell_spinner: Mutex<Spinner>,
    /// Lane zero, opened while the sink was still loading.
    first_lane: Arc<Mutex<Option<Box<dyn Lane>>>>,
}

impl ShmLink {
    fn new(child: Arc<Child>, channel: Arc<Channel>) -> Self {
        let link = Self {
            child,
            sleepers: Arc::default(),
            bell: channel.bell.clone(),
            channel,
            bell_spinner: Mutex::default(),
            first_lane: Arc::default(),
        };
        let (channel, first_lane) = (link.channel.clone(), link.first_lane.clone());
        let (sleepers, bell) = (link.sleepers.clone(), link.bell.clone());
        link.child.life.on_end(move || {
            sleepers.locked().iter().filter_map(Weak::upgrade).for_each(|lane| lane.interrupt());
            bell.signal().interrupt();
            channel.end();
            first_lane.locked().take();
        });
        link
    }
}

impl Link for ShmLink {
    fn open_lane(&self, thread: &ThreadSpec) -> Result<Box<dyn Lane>> {
        if *thread == ThreadSpec::default()
            && let Some(lane) = self.first_lane.locked().take()
        {
            return Ok(lane);
        }
        let Some(files) = self.channel.files() else {
            return Err(self.child.life.death().expect("only death ends the channel").error());
        };
        self.channel.collect_receipts();
        let (ring, lease) = with_room(|| files.requests.lease(RING_BYTES)).map_err(|error| {
            Error::new(ErrorKind::Limit, format!("cannot make a pipeline: {error}"))
        })?;
        if self.channel.send(&Control::OpenLane(ring.offset(), thread.clone())).is_err() {
            self.channel.drain();
        }
        let sleeper = Arc::new(Sleeper::new(Ring(ring)));
        let mut sleepers = self.sleepers.locked();
        sleepers.retain(|sleeper| sleeper.strong_count() > 0);
        sleepers.push(Arc::downgrade(&sleeper));
        Ok(Box::new(ShmLane::new(sleeper, lease, files, self.channel.clone(), self.child.clone())))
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
        let lease = buffer_file().ok().and_then(|file| file.lease_again(packet::buffer_offset(id)));
        self.channel.forget(&Control::ForgetBuffer(id), lease);
    }

    fn close(&self) {
        // No later message will carry this one along.
        if self.channel.send(&Control::Exit).is_err() {
            self.kill();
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
