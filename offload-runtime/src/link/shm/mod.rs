//! The shared-memory link, to a child of this process.

mod child;
mod copies;
mod lane;
mod memory;
mod relay;
mod socket;
mod start;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::process::suspects;
use offload_sink::wire::channel::{Receiver, Sender};
use offload_sink::wire::shm::control::{self, Control};
use offload_sink::wire::shm::courier::Courier;
use offload_sink::wire::shm::packet;
use offload_sink::wire::shm::pipe::{self, Peer};
use offload_sink::wire::shm::ring::{Doorbell, RING_BYTES, Ring};
use offload_sink::wire::shm::spin::Spinner;

pub(super) use memory::spool;
pub(crate) use memory::{allocate_buffer, commit_buffer};
pub(crate) use start::launch;

use self::child::Child;
use self::lane::{ShmLane, Sleeper};
use self::memory::buffer_file;
use self::socket::{ControlSocket, Files, with_room};
use super::parker::time_until;
use super::{Lane, Life, Link, RemoteMemory};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// No sleep is longer, since a wild write in the sink can erase the flag that asks for a wake-up.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// So many messages may wait for a confined sink.
const MOST_ARREARS: usize = 1 << 20;

struct ShmLink {
    child: Arc<Child>,
    control: Arc<ControlSocket>,
    sleepers: Arc<Mutex<Vec<Weak<Sleeper>>>>,
    doorbell: Arc<Doorbell>,
    doorbell_spinner: Mutex<Spinner>,
    channel_is_open: AtomicBool,
    message_limit: Option<u64>,
    /// Lane zero, opened while the sink was still loading.
    first_lane: Arc<Mutex<Option<Box<dyn Lane>>>>,
}

impl ShmLink {
    fn new(child: Arc<Child>, control: Arc<ControlSocket>, message_limit: Option<u64>) -> Self {
        child.doorbell.get_or_init(|| control.doorbell.clone());
        let link = Self {
            child,
            sleepers: Arc::default(),
            doorbell: control.doorbell.clone(),
            control,
            doorbell_spinner: Mutex::default(),
            channel_is_open: AtomicBool::new(false),
            message_limit,
            first_lane: Arc::default(),
        };
        let (control, first_lane) = (link.control.clone(), link.first_lane.clone());
        let (sleepers, doorbell) = (link.sleepers.clone(), link.doorbell.clone());
        link.child.life.on_end(move || {
            sleepers.locked().iter().filter_map(Weak::upgrade).for_each(|lane| lane.interrupt());
            pipe::interrupt(&doorbell, control::CHANNEL_AT);
            control.end();
            first_lane.locked().take();
        });
        link
    }

    fn files(&self) -> Result<Files> {
        let death = || self.child.life.death().expect("only death closes the socket").error();
        self.control.files().ok_or_else(death)
    }
}

impl Link for ShmLink {
    fn open_lane(&self, thread: &ThreadSpec) -> Result<Box<dyn Lane>> {
        if *thread == ThreadSpec::default()
            && let Some(lane) = self.first_lane.locked().take()
        {
            return Ok(lane);
        }
        let files = self.files()?;
        self.control.collect_receipts();
        let (ring, lease) = with_room(|| files.requests.lease(RING_BYTES)).map_err(|error| {
            Error::new(ErrorKind::Limit, format!("cannot make a pipeline: {error}"))
        })?;
        if self.control.send(&Control::OpenLane(ring.offset(), thread.clone())).is_err() {
            self.control.drain();
        }
        let sleeper = Arc::new(Sleeper::new(Ring(ring)));
        let mut sleepers = self.sleepers.locked();
        sleepers.retain(|sleeper| sleeper.strong_count() > 0);
        sleepers.push(Arc::downgrade(&sleeper));
        let (control, child) = (self.control.clone(), self.child.clone());
        Ok(Box::new(ShmLane::new(sleeper, lease, files, control, child, self.message_limit)))
    }

    fn open_channel(&self) -> (Sender, Box<dyn Receiver>) {
        assert!(!self.channel_is_open.swap(true, Relaxed), "a link has one channel");
        let peer = ToSink(self.child.clone(), self.control.clone());
        // SAFETY: this is the first time.
        unsafe { pipe::open(&self.doorbell, control::CHANNEL_AT, peer) }
    }

    fn interrupt_channel(&self) {
        pipe::interrupt(&self.doorbell, control::CHANNEL_AT);
    }

    fn prepare_for_descriptors(&self, may_not: bool) -> io::Result<bool> {
        if may_not {
            return Ok(self.control.has_courier());
        }
        match self.control.courier() {
            Err(error) if error.kind() == io::ErrorKind::Other => Err(error),
            // Any other error means that the sink is dying, which the lane reports.
            _ => Ok(true),
        }
    }

    fn wait_for_wake(&self, deadline: Option<Instant>, spin: bool) {
        let futex = self.doorbell.futex();
        if !(spin && self.doorbell_spinner.locked().spin(|| futex.stamp() != Doorbell::QUIET)) {
            futex.sleep(Doorbell::QUIET, Some(time_until(deadline).min(LONGEST_SLEEP)), || false);
        }
        futex.publish(Doorbell::QUIET);
    }

    fn wake(&self) {
        self.doorbell.ring();
    }

    fn memory(&self) -> Option<&dyn RemoteMemory> {
        self.is_confined().then_some(self)
    }

    fn is_local(&self) -> bool {
        true
    }

    fn message_limit(&self) -> Option<u64> {
        self.message_limit
    }

    fn forget_buffer(&self, id: u64) {
        let (originals, offset) = (buffer_file().ok(), packet::buffer_offset(id));
        let lease = if self.is_confined() {
            // The next buffer at this offset must find zeros.
            let copy =
                self.control.files().zip(originals.and_then(|file| file.leased_range(offset)));
            if copy.is_some_and(|(files, range)| !files.buffers.discard(range)) {
                self.child.kill(Some("the sink was killed, because its copy of a buffer stays"));
            }
            None
        } else {
            originals.and_then(|file| file.lease_again(offset))
        };
        self.control.forget(&Control::ForgetBuffer(id), lease);
        if self.is_confined() && self.control.arrears() > MOST_ARREARS {
            self.child
                .kill(Some("the sink was killed, because it has stopped listening to the source"));
        }
    }

    fn close(&self) {
        // No later message will carry this one along.
        if self.control.send(&Control::Exit).is_err() {
            self.kill();
        }
    }

    fn kill(&self) {
        self.child.kill(None);
    }

    fn life(&self) -> &Arc<Life> {
        &self.child.life
    }

    fn suspects(&self) -> Vec<u32> {
        suspects::indices(control::board(&self.doorbell).suspects())
    }

    fn may_have_started(&self, call: u64) -> bool {
        call < control::board(&self.doorbell).started()
    }
}

/// What the source's end of the channel knows of the sink.
#[derive(Clone)]
struct ToSink(Arc<Child>, Arc<ControlSocket>);

impl Peer for ToSink {
    const WRITES: usize = 1;
    const LONGEST_SLEEP: Option<Duration> = Some(LONGEST_SLEEP);

    fn is_gone(&self) -> bool {
        self.0.life.death().is_some()
    }

    fn courier(&self) -> io::Result<Arc<Courier>> {
        self.1.courier()
    }
}

impl Drop for ShmLink {
    fn drop(&mut self) {
        self.kill();
    }
}
