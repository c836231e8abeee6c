//! What the main thread does for the lanes: it starts their threads, answers for those that have none,
//! and frees their memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::{io, mem};

use super::Shared;
use super::lane;
use super::receipts::Receipt;
use crate::pipeline::{self, Runner, ThreadSpec};
use crate::process;
use crate::wire::memfd::arena::Arena;
use crate::wire::memfd::{SharedFile, spool};
use crate::wire::message::Failure;
use crate::wire::shm::ring::{self, Content, RING_BYTES, Ring};

pub(super) struct Lanes {
    shared: Arc<Shared>,
    /// By offset.
    rings: HashMap<u64, Arc<OpenRing>>,
    /// An arena outlives its lane while the source has replies to read.
    arenas: Vec<Arc<Mutex<Arena>>>,
    unstarted: Vec<Unstarted>,
}

/// Dropped when both the source and the lane's thread have left the ring.
struct OpenRing {
    ring: Ring,
    file: Arc<SharedFile>,
    receipt: OnceLock<Receipt>,
}

impl Drop for OpenRing {
    fn drop(&mut self) {
        if self.receipt.get().is_some() {
            let offset = self.ring.0.offset();
            self.file.discard(offset..offset + RING_BYTES as u64);
        }
    }
}

/// A lane that has no thread.
struct Unstarted {
    open: Arc<OpenRing>,
    replies: Arc<Mutex<Arena>>,
    thread: ThreadSpec,
    runner: Runner,
    next_call: u64,
}

impl Lanes {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        if !process::is_confined() {
            spool::install(|| Arena::lending(shared.replies.clone()));
        }
        Self { shared, rings: HashMap::new(), arenas: Vec::new(), unstarted: Vec::new() }
    }

    pub(super) fn open(&mut self, offset: u64, thread: ThreadSpec) -> io::Result<()> {
        let file = self.shared.requests.clone();
        let ring = Ring(file.map(offset, RING_BYTES as u64)?);
        let open = Arc::new(OpenRing { ring, file, receipt: OnceLock::new() });
        let replies = Arc::new(Mutex::new(Arena::lending(self.shared.replies.clone())));
        self.rings.insert(offset, open.clone());
        self.arenas.push(replies.clone());
        let lane =
            Unstarted { open, replies, runner: Runner::new(thread.lane), thread, next_call: 0 };
        self.unstarted.extend(lane.start(&self.shared).map(|(lane, _)| lane));
        Ok(())
    }

    pub(super) fn forget(&mut self, offset: u64, receipt: Receipt) {
        if let Some(open) = self.rings.remove(&offset) {
            open.receipt.get_or_init(|| receipt);
        }
    }

    /// Deals with the requests of the lanes that have no thread.
    pub(super) fn attend(&mut self) {
        let lanes = mem::take(&mut self.unstarted).into_iter();
        self.unstarted = lanes.filter_map(|lane| lane.attend(&self.shared)).collect();
    }

    /// Gives back the memory that replies have not needed since the last time.
    pub(super) fn trim(&mut self) {
        spool::trim();
        self.arenas.retain(|arena| {
            let is_open = Arc::strong_count(arena) > 1;
            arena.try_lock().map_or(true, |mut arena| arena.trim()) || is_open
        });
    }

    /// Gives back all memory but that of unread replies, which keep the whole file after an exit.
    pub(super) fn clear(&self) {
        spool::clear();
        self.arenas
            .iter()
            .filter_map(|arena| arena.try_lock().ok())
            .for_each(|mut arena| arena.clear());
    }
}

impl Unstarted {
    /// Gives the lane back, with the reason, if its thread cannot be started.
    fn start(self, shared: &Arc<Shared>) -> Option<(Self, Failure)> {
        let (open, replies, shared) = (self.open.clone(), self.replies.clone(), shared.clone());
        let first = self.next_call;
        let serve = move |runner| lane::serve(&open.ring, first, &shared, &replies, runner);
        let (runner, failure) = pipeline::spawn(&self.thread, self.runner, serve).err()?;
        Some((Self { runner, ..self }, failure))
    }

    /// Tries to start the thread for each request. Gives the lane back if it is still without one.
    fn attend(mut self, shared: &Arc<Shared>) -> Option<Self> {
        loop {
            let slot = self.open.ring.slot(self.next_call);
            let seen = slot.futex.stamp();
            if seen != ring::request_stamp(self.next_call) {
                if slot.futex.arm(seen) {
                    return Some(self);
                }
                continue;
            }
            let Some(header) = slot.header() else { process::abandon() };
            if header.content == Content::Close {
                return None;
            }
            let failure;
            (self, failure) = self.start(shared)?;
            let Self { open, replies, runner, next_call, .. } = &mut self;
            lane::refuse(&open.ring, *next_call, shared, replies, |reply| {
                runner.run(header.code, header.cancellable, Err(failure), reply)
            });
            *next_call += 1;
        }
    }
}
