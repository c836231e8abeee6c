//! The source's end of a byte stream to a sink. [`offload_sink::wire::stream`] has the format.
//!
//! Callers write their own requests through the [`outbox`], and mostly read their own replies
//! through the [`inbox`]. Each link has two threads: one stands by to read what no caller does, and
//! the [`keeper`] sends what had to be queued, beats, and ends the link.

mod credit;
mod direct;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod handshake;
mod inbox;
mod keeper;
mod lane;
mod outbox;
mod output;
mod transfer;
mod transport;
mod waiter;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use offload_sink::pipeline::ThreadSpec;
use offload_sink::process::suspects;
use offload_sink::process::{Role, descriptors, role};
use offload_sink::wire::channel::{Receiver, Sender};
use offload_sink::wire::direct::Contact;
use offload_sink::wire::handshake::Hello;
use offload_sink::wire::stream::{Ending, Frame, Inlet, Intake, Stop};

pub(super) use self::direct::invitation;
use self::handshake::Opened;
use self::inbox::Inbox;
use self::keeper::Keeper;
use self::lane::StreamLane;
use self::outbox::Outbox;
use self::output::Output;
use self::transport::Transport;
use super::launch::{message_limit, seconds_from_env};
use super::{Child, Connection, Lane, Life, Link, RemoteMemory, stdio};
use crate::{Error, ErrorKind, Result};

/// Shakes hands with the sink that `child` is about to run, and reaps `child` whatever happens.
///
/// `child` is a [transport](Child::transport). `place` names the engine in errors, and
/// `rebuild` is as in [`Connection`].
pub(crate) fn connect(
    child: Child,
    hello: &Hello,
    rebuild: Option<String>,
    place: &str,
) -> Result<Connection> {
    let cannot = |error: io::Error| {
        let text = format!("cannot open a link to {place}: {error}; raise `ulimit -n`");
        Error::new(ErrorKind::Limit, text)
    };
    let mut transport = Transport::new(child);
    let (requests, replies) = transport.take_stream().map_err(cannot)?;
    let link_timeout = seconds_from_env("OFFLOAD_LINK_TIMEOUT", Duration::from_secs(30))?;
    let setup = Frame::Setup { link_timeout, one_output: stdio::is_one_file() };
    let greeting = [hello.encode(), setup.with_body(&[])].concat();
    let key = hello.invitation.as_ref().map(|invitation| invitation.key);
    let Opened { welcome, requests, replies, contact } = handshake::run(
        &mut transport,
        [requests, replies],
        (greeting, key),
        rebuild.as_deref(),
        place,
    )?;
    transport.child.note_sink(welcome.pid);

    let wires = Arc::new(Wires::new(replies, link_timeout, contact.is_some()).map_err(cannot)?);
    let shared = Arc::new(Shared {
        place: place.to_owned(),
        contact,
        wires: Arc::downgrade(&wires),
        outbox: Outbox::new(requests, &wires),
        inbox: Inbox::new(message_limit(hello)),
        output: Output::new(hello.sandbox.is_some()),
        killed: AtomicBool::new(false),
        read_error: OnceLock::new(),
        ending: OnceLock::new(),
        life: Arc::default(),
    });
    shared.output.probe().for_each(|refusal| shared.tell(refusal));
    Keeper::start(shared.clone(), wires, transport, link_timeout)?;
    Ok(Connection { link: Box::new(StreamLink(shared)), welcome, rebuild })
}

/// What a link, its lanes and its threads share.
struct Shared {
    place: String,
    /// Set if the stream is on a direct connection.
    contact: Option<Contact>,
    /// The threads own these, so that they are closed at the sink's death.
    wires: Weak<Wires>,
    outbox: Outbox,
    inbox: Inbox,
    output: Output,
    killed: AtomicBool,
    /// Why the stream could not be read further.
    read_error: OnceLock<io::Error>,
    /// From the trailer.
    ending: OnceLock<Ending>,
    life: Arc<Life>,
}

struct Wires {
    inlet: Inlet,
    stop: Arc<Stop>,
    /// An eventfd that has the keeper look again.
    nudge: OwnedFd,
}

impl Wires {
    fn new(replies: OwnedFd, link_timeout: Duration, is_direct: bool) -> io::Result<Self> {
        let stop = Arc::new(Stop::new()?);
        let inlet =
            Inlet::new(Intake::new(replies, stop.clone(), link_timeout).spinning_if(is_direct))?;
        Ok(Self { inlet, stop, nudge: descriptors::event()? })
    }

    fn nudge_keeper(&self) {
        let _ = rustix::io::write(&self.nudge, &1u64.to_ne_bytes());
    }
}

impl Shared {
    /// Sends a frame with no body. A forked child's copy of a link must leave the stream alone.
    fn tell(&self, frame: Frame) {
        if role() != Role::Forked {
            self.outbox.post_small(&mut [io::IoSlice::new(&frame.header(0))]);
        }
    }

    /// Waits out the moment between the waking of the link's waiters and the end of its life.
    fn death(&self) -> Error {
        self.life.wait(Duration::MAX).cloned().unwrap_or_default().error()
    }
}

struct StreamLink(Arc<Shared>);

impl Link for StreamLink {
    fn open_lane(&self, thread: &ThreadSpec) -> Result<Box<dyn Lane>> {
        Ok(Box::new(StreamLane::open(self.0.clone(), thread)))
    }

    fn open_channel(&self) -> (Sender, Box<dyn Receiver>) {
        let link = self.0.clone();
        self.0.inbox.channel.open(move |bytes: &[u8], credit| {
            let frame = Frame::Channel { credit }.with_body(bytes);
            let frame = &mut [io::IoSlice::new(&frame)];
            match link.inbox.message_limit {
                // It could give credit for what it never reads, and so fill the queue.
                Some(_) => link.outbox.send_in_turn(frame),
                None => link.outbox.post_small(frame),
            }
        })
    }

    fn wait_for_wake(&self, deadline: Option<Instant>, _: bool) {
        self.0.inbox.driver.park(deadline);
    }

    fn wake(&self) {
        self.0.inbox.driver.wake();
    }

    fn memory(&self) -> Option<&dyn RemoteMemory> {
        Some(&*self.0)
    }

    fn contact(&self) -> Option<Contact> {
        self.0.contact
    }

    fn message_limit(&self) -> Option<u64> {
        self.0.inbox.message_limit
    }

    fn forget_buffer(&self, id: u64) {
        self.0.tell(Frame::Forget { id });
    }

    fn close(&self) {
        self.0.tell(Frame::Exit);
    }

    fn kill(&self) {
        self.0.killed.store(true, SeqCst);
        if let Some(wires) = self.0.wires.upgrade() {
            wires.nudge_keeper();
        }
    }

    fn life(&self) -> &Arc<Life> {
        &self.0.life
    }

    fn suspects(&self) -> Vec<u32> {
        self.0.ending.get().map_or_else(Vec::new, |ending| suspects::indices(ending.suspects))
    }

    fn may_have_started(&self, call: u64) -> bool {
        self.0.ending.get().is_none_or(|ending| call < ending.started)
    }
}

impl Drop for StreamLink {
    fn drop(&mut self) {
        self.kill();
    }
}
