//! Who has a shared value, and from whom the next sink gets it.
//!
//! Sinks that reach each other pass it on, each to one other at a time. So the number that have it doubles
//! with each round, and the source sends it once.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use offload_sink::process::{Role, role};
use offload_sink::wire::object::ObjectId;

use super::transfer;
use crate::schedule::event::Event;
use crate::schedule::locality::Locality;
use crate::schedule::object;
use crate::schedule::sink::{Evacuate, Sink};
use crate::sink_side::shared::Encoded;
use crate::sync::{Lock, wait_while};
use crate::{Error, Result, builtin};

/// The source sends a smaller value to each sink itself, which is quicker than to have sinks take turns.
const SMALLEST_PASSED_ON: usize = 64 << 10;

/// For so long, and a second more for each so many bytes, a sink waits for its turn with a peer.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const SLOWEST_ROUNDS: u64 = 4 << 20;

/// The copies of one value. Dropping this frees them.
pub(super) struct Replicas {
    pub(super) id: u64,
    state: Mutex<State>,
    /// Signalled when a transfer has ended.
    moved: Condvar,
}

#[derive(Default)]
struct State {
    /// The source's copy.
    bytes: Option<Encoded>,
    size: usize,
    /// How many threads are bringing the source its copy.
    downloads: u32,
    /// The latest call that was to make it. No holder counts until that has succeeded.
    maker: Option<Event>,
    is_made: bool,
    /// By the sink's number.
    holders: BTreeMap<u64, Holder>,
    /// How the last holder to die did so.
    loss: Option<Error>,
}

struct Holder {
    sink: Arc<Sink>,
    /// False while the value is on its way there.
    has_it: bool,
    /// How many peers are pulling it from there.
    serving: u32,
}

pub(super) enum Status {
    Made,
    /// Its call has yet to end, or has failed.
    Unmade(Event),
    /// With the death that took it, unless it has been freed.
    Lost(Option<Error>),
}

enum Supplier {
    Source(Encoded),
    Peer(Arc<Sink>),
    /// A sink from which it goes through the source.
    Relayed(Arc<Sink>),
}

impl State {
    /// Whether no call has yet to make it.
    fn is_made(&mut self) -> bool {
        let made = |maker: &Event| maker.call().take_value();
        if let Some(outcome) = self.maker.as_ref().filter(|_| !self.is_made).and_then(made) {
            (self.size, self.is_made) =
                (builtin::take(&mut &*outcome.reply.misc).unwrap_or(0), true);
        }
        self.is_made
    }

    fn status(&mut self) -> Status {
        if let (false, Some(maker)) = (self.is_made(), &self.maker) {
            return Status::Unmade(maker.clone());
        }
        if self.bytes.is_some() || self.holders.values().any(|holder| !holder.sink.is_dead()) {
            return Status::Made;
        }
        self.forget_the_dead();
        Status::Lost(self.loss.clone())
    }

    fn forget_the_dead(&mut self) {
        let dead = self.holders.extract_if(.., |_, holder| holder.sink.is_dead()).last();
        self.loss = dead.map(|(_, holder)| holder.sink.death()).or(self.loss.take());
    }

    fn any_holder(&self) -> Option<Arc<Sink>> {
        let holders = self.holders.values().filter(|it| it.has_it && !it.sink.is_dead());
        holders.min_by_key(|it| (it.sink.is_doomed(), it.serving)).map(|it| it.sink.clone())
    }

    /// Whether a sink that has it must keep its encoding, to give it to another.
    fn is_passed_on_by(&self, sink: &Sink) -> bool {
        self.bytes.is_none() || (self.size >= SMALLEST_PASSED_ON && sink.link.contact().is_some())
    }

    /// `None` if `sink` is to wait for another transfer.
    fn choose(&mut self, sink: &Sink, is_patient: bool) -> Option<Supplier> {
        if self.is_passed_on_by(sink) {
            let is_free = |holder: &&mut Holder| holder.has_it && holder.serving == 0;
            let is_peer = |holder: &Holder| sink.reaches(&holder.sink);
            if let Some(peer) = self.holders.values_mut().filter(is_free).find(|it| is_peer(it)) {
                peer.serving += 1;
                return Some(Supplier::Peer(peer.sink.clone()));
            }
            if is_patient && self.holders.values().any(is_peer) {
                return None;
            }
        }
        self.bytes
            .clone()
            .map(Supplier::Source)
            .or_else(|| self.any_holder().map(Supplier::Relayed))
    }
}

impl Replicas {
    pub(super) fn new(bytes: Option<Encoded>) -> Arc<Self> {
        let (size, is_made) = (bytes.as_ref().map_or(0, |bytes| bytes.len()), bytes.is_some());
        let state = Mutex::new(State { bytes, size, is_made, ..State::default() });
        Arc::new(Self { id: object::new_id(), state, moved: Condvar::new() })
    }

    pub(super) fn status(&self) -> Status {
        self.state.locked().status()
    }

    pub(super) fn size(&self) -> usize {
        let mut state = self.state.locked();
        if state.is_made() { state.size } else { 0 }
    }

    /// The source's copy.
    pub(super) fn bytes(&self) -> Option<Encoded> {
        self.state.locked().bytes.clone()
    }

    pub(super) fn maker(&self) -> Option<Event> {
        self.state.locked().maker.clone()
    }

    pub(super) fn set_maker(&self, maker: Event) {
        let mut state = self.state.locked();
        state.is_made = state.bytes.is_some();
        let former = state.maker.replace(maker);
        drop((state, former));
    }

    /// Notes that its maker is about to go to `sink`, and to no sink for which it was staged before.
    pub(super) fn expect_in(self: &Arc<Self>, sink: &Arc<Sink>) {
        let mut state = self.state.locked();
        mem::take(&mut state.holders).values().for_each(|holder| self.leave(&holder.sink));
        self.enrol(&mut state, sink).has_it = true;
    }

    fn enrol<'a>(self: &Arc<Self>, state: &'a mut State, sink: &Arc<Sink>) -> &'a mut Holder {
        if state.bytes.is_none() {
            let this = Arc::downgrade(self) as Weak<dyn Evacuate>;
            sink.holdings().copies.insert(ObjectId::Shared(self.id), this);
        }
        let holder = Holder { sink: sink.clone(), has_it: false, serving: 0 };
        state.holders.entry(sink.number).or_insert(holder)
    }

    fn leave(&self, sink: &Sink) {
        sink.holdings().copies.remove(&ObjectId::Shared(self.id));
    }

    pub(super) fn is_in(&self, sink: &Sink) -> bool {
        let mut state = self.state.locked();
        state.is_made() && state.holders.get(&sink.number).is_some_and(|holder| holder.has_it)
    }

    pub(super) fn locate(&self, locality: &mut Locality) {
        let mut state = self.state.locked();
        if state.is_made() {
            state.holders.keys().for_each(|&sink| locality.add(sink, state.size));
        }
    }

    /// Returns false if there is no value to bring.
    pub(super) fn bring_to(self: &Arc<Self>, sink: &Arc<Sink>) -> Result<bool> {
        let (start, mut state) = (Instant::now(), self.state.locked());
        loop {
            if sink.is_dead() {
                return Err(sink.death());
            }
            let Status::Made = state.status() else { return Ok(false) };
            let patience = LEAST_PATIENCE + Duration::from_secs(state.size as u64 / SLOWEST_ROUNDS);
            let supplier = match state.holders.get(&sink.number) {
                Some(holder) if holder.has_it => return Ok(true),
                Some(_) => None,
                None => state.choose(sink, start.elapsed() < patience),
            };
            state = match supplier {
                Some(supplier) => self.supply(state, sink, supplier)?,
                None => self.wait(state),
            };
        }
    }

    /// Makes one try. It is no error if another supplier may do better.
    fn supply<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State>,
        sink: &Arc<Sink>,
        supplier: Supplier,
    ) -> Result<MutexGuard<'a, State>> {
        state.forget_the_dead();
        self.enrol(&mut state, sink);
        let (id, size, is_passed_on) = (self.id, state.size, state.is_passed_on_by(sink));
        drop(state);
        let upload = |bytes: &[u8]| transfer::upload(sink, id, bytes, is_passed_on).map(|()| true);
        let arrived = match &supplier {
            Supplier::Source(bytes) => upload(bytes),
            Supplier::Peer(peer) => transfer::pull(sink, peer, id, size),
            Supplier::Relayed(holder) => transfer::download(holder, id, size)
                .and_then(|bytes| bytes.map_or(Ok(false), |bytes| upload(&bytes))),
        };
        let mut state = self.state.locked();
        if let Supplier::Peer(peer) = supplier {
            state.holders.entry(peer.number).and_modify(|peer| peer.serving -= 1);
        }
        if let Ok(true) = arrived {
            state.holders.entry(sink.number).and_modify(|holder| holder.has_it = true);
        } else {
            state.holders.remove(&sink.number);
            self.leave(sink);
        }
        self.moved.notify_all();
        arrived.map(|_| state)
    }

    /// Until a transfer has ended, or it is time to look at the clock and at deaths.
    fn wait<'a>(&self, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let mut has_slept = false;
        wait_while(&self.moved, state, LEAST_PATIENCE / 4, |_| !mem::replace(&mut has_slept, true))
    }

    /// Gives the source a copy, which it keeps. `None` means that the caller must look again.
    pub(super) fn bring_home(&self) -> Result<Option<Encoded>> {
        let mut state = self.state.locked();
        match (state.status(), state.bytes.clone(), state.any_holder()) {
            (_, Some(bytes), _) => Ok(Some(bytes)),
            (Status::Made, _, Some(holder)) if state.downloads == 0 => {
                self.download(state, &holder)
            }
            (Status::Made, ..) => {
                drop(self.wait(state));
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    fn download(
        &self,
        mut state: MutexGuard<'_, State>,
        holder: &Arc<Sink>,
    ) -> Result<Option<Encoded>> {
        state.downloads += 1;
        let size = { state }.size;
        let bytes = transfer::download(holder, self.id, size);
        let mut state = self.state.locked();
        state.downloads -= 1;
        self.moved.notify_all();
        Ok(bytes?.map(|bytes| state.bytes.get_or_insert(Arc::new(bytes)).clone()))
    }
}

impl Evacuate for Replicas {
    fn evacuate(&self, sink: &Sink) {
        let mut state = self.state.locked();
        let outlasts = |it: &Holder| it.has_it && it.sink.is_open() && !it.sink.is_doomed();
        // Its maker may have ended before it was noted.
        let exists = state.is_made() || state.maker.is_none();
        if exists
            && state.bytes.is_none()
            && !state.holders.values().any(outlasts)
            && let Some(holder) = state.holders.get(&sink.number).map(|it| it.sink.clone())
        {
            // If this fails, the loss is found when the value is next used.
            let _ = self.download(state, &holder);
        }
    }
}

impl Drop for Replicas {
    fn drop(&mut self) {
        if role() == Role::Source {
            let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
            for Holder { sink, .. } in mem::take(&mut state.holders).into_values() {
                self.leave(&sink);
                transfer::free(sink, self.id);
            }
        }
    }
}
