//! The socket and the files of a live sink: control messages, and the ranges that wait for receipts.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use offload_sink::wire::memfd::{Lease, SharedFile};
use offload_sink::wire::shm::control::{self, Control};
use offload_sink::wire::shm::courier::{self, Courier};
use offload_sink::wire::shm::ring::Doorbell;
use offload_sink::wire::stream::poll_until;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use crate::Result;
use crate::sync::{self, Lock};

/// How long an allocation that `ulimit -f` refuses waits for sinks to unmap old ranges.
const RECEIPT_PATIENCE: Duration = Duration::from_secs(2);

/// The sockets that have ever waited for a receipt.
static WAITING: Mutex<Vec<Weak<ControlSocket>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(super) struct Files {
    pub(super) requests: Arc<SharedFile>,
    pub(super) replies: Arc<SharedFile>,
    /// The source's own, unless the sink is confined.
    pub(super) buffers: Arc<SharedFile>,
}

pub(super) struct ControlSocket {
    pub(super) doorbell: Arc<Doorbell>,
    /// Emptied when the sink dies.
    state: Mutex<Option<State>>,
    /// Held by the thread that waits for the sink's offer of a courier.
    asking: Mutex<()>,
}

struct State {
    socket: Arc<UnixStream>,
    /// Control messages for which the socket had no room.
    unsent: Vec<u8>,
    /// Whether a thread is waiting for that room.
    has_sender: bool,
    /// The ranges that the sink has been told to forget and may still have mapped, oldest first.
    forgotten: VecDeque<Option<Lease>>,
    /// How many have left that queue.
    receipts: u64,
    files: Files,
    courier: Option<Arc<Courier>>,
}

impl State {
    /// Sends what the socket has room for.
    fn flush(&mut self) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        while !self.unsent.is_empty() {
            match rustix::net::send(&self.socket, &self.unsent, flags) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(Errno::INTR) => {}
                // The sink is dying, which its monitor reports.
                Err(Errno::PIPE | Errno::CONNRESET) => self.unsent.clear(),
                Err(_) => return,
            }
        }
    }
}

impl ControlSocket {
    /// A confined sink has its `courier` from the start, since it might never offer one.
    pub(super) fn new(
        socket: Arc<UnixStream>,
        files: Files,
        doorbell: Arc<Doorbell>,
        courier: Option<Arc<Courier>>,
    ) -> Arc<Self> {
        let (unsent, forgotten, asking) = Default::default();
        let state =
            State { socket, unsent, has_sender: false, forgotten, receipts: 0, files, courier };
        Arc::new(Self { doorbell, state: Mutex::new(Some(state)), asking })
    }

    /// Whether [`courier`](Self::courier) has nothing to wait for.
    pub(super) fn has_courier(&self) -> bool {
        self.state.locked().as_ref().is_none_or(|state| state.courier.is_some())
    }

    /// What passes descriptors. The first time, it waits for the sink, unless that has sent some.
    pub(super) fn courier(self: &Arc<Self>) -> io::Result<Arc<Courier>> {
        let _asking = self.asking.locked();
        let socket = match self.state.locked().as_ref().ok_or(io::ErrorKind::BrokenPipe)? {
            State { courier: Some(courier), .. } => return Ok(courier.clone()),
            state => state.socket.clone(),
        };
        if self.send(&Control::OfferCourier).is_err() {
            self.drain();
        }
        poll_until(&mut [PollFd::new(&socket, PollFlags::IN)], None)?;
        // A look leaves the offer there, for another try if this process has no room for it now.
        let offer = courier::receive(&socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
        let mut offer = offer.ok_or_else(courier::no_room)?;
        rustix::net::recv(&socket, &mut [0], RecvFlags::DONTWAIT)?;
        let courier = Arc::new(Courier::new(offer.pop().ok_or_else(courier::no_room)?));
        self.state.locked().iter_mut().for_each(|state| state.courier = Some(courier.clone()));
        Ok(courier)
    }

    /// `None` once the sink is dead.
    pub(super) fn files(&self) -> Option<Files> {
        self.state.locked().as_ref().map(|state| state.files.clone())
    }

    /// Lets go of everything. The sink must have been reaped.
    pub(super) fn end(&self) {
        // Under the lock, so that whoever finds the state gone also finds its ranges free.
        *self.state.locked() = None;
    }

    /// Sends a message without blocking. After an error it is still queued, but goes only with a later
    /// message or a [`drain`](Self::drain).
    pub(super) fn send(self: &Arc<Self>, message: &Control) -> Result<()> {
        self.state.locked().as_mut().map_or(Ok(()), |state| self.queue(state, message))
    }

    /// Tells the sink to forget a range, and keeps that from reuse until it has.
    pub(super) fn forget(self: &Arc<Self>, message: &Control, lease: Option<Lease>) {
        let is_first = self.state.locked().as_mut().is_some_and(|state| {
            state.forgotten.push_back(lease);
            let _ = self.queue(state, message);
            state.receipts == 0 && state.forgotten.len() == 1
        });
        if is_first {
            let mut waiting = WAITING.locked();
            waiting.retain(|control| control.strong_count() > 0);
            waiting.push(Arc::downgrade(self));
        }
        self.collect_receipts();
    }

    /// How many messages about ranges the sink has yet to act on.
    pub(super) fn arrears(&self) -> usize {
        self.state
            .locked()
            .as_ref()
            .map_or(0, |state| state.forgotten.len().max(state.unsent.len() / size_of::<u64>()))
    }

    fn queue(self: &Arc<Self>, state: &mut State, message: &Control) -> Result<()> {
        message.encode(&mut state.unsent);
        if !state.has_sender {
            state.flush();
            if !state.unsent.is_empty() {
                let control = self.clone();
                sync::spawn("control", move || control.drain())?;
                state.has_sender = true;
            }
        }
        Ok(())
    }

    /// Blocks until all messages have been sent, or the sink is dead.
    pub(super) fn drain(&self) {
        loop {
            let mut guard = self.state.locked();
            let Some(state) = &mut *guard else { return };
            state.flush();
            if state.unsent.is_empty() {
                (state.unsent, state.has_sender) = (Vec::new(), false);
                return;
            }
            let socket = state.socket.clone();
            drop(guard);
            let _ = poll_until(&mut [PollFd::new(&socket, PollFlags::OUT)], None);
        }
    }

    /// Frees the ranges that the sink has unmapped. Returns whether others remain.
    pub(super) fn collect_receipts(&self) -> bool {
        let mut guard = self.state.locked();
        let Some(state) = &mut *guard else { return false };
        let new = control::receipts(&self.doorbell).load(Acquire).saturating_sub(state.receipts);
        let new = new.min(state.forgotten.len() as u64);
        state.receipts += new;
        state.forgotten.drain(..new as usize);
        !state.forgotten.is_empty()
    }
}

/// Runs `allocate`, and again if `ulimit -f` refuses it while sinks have old ranges to unmap.
pub(super) fn with_room<T>(mut allocate: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let (mut deadline, mut may_change) = (None, true);
    loop {
        match allocate() {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge && may_change => {}
            outcome => return outcome,
        }
        if deadline.is_some() {
            thread::sleep(Duration::from_millis(1));
        }
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + RECEIPT_PATIENCE);
        let sockets: Vec<_> = WAITING.locked().iter().filter_map(Weak::upgrade).collect();
        let waiting = sockets.iter().filter(|control| control.collect_receipts()).count();
        may_change = waiting > 0 && Instant::now() < deadline;
    }
}
