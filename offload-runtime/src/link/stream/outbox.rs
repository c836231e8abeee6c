//! The outgoing half of the stream. Frames leave in the order in which they were handed in.
//!
//! A small frame goes straight out if nothing is queued. Otherwise a sender that must not wait
//! leaves a copy for the keeper to send, and one that may wait queues for a turn to write from its
//! own memory.
//!
//! After a failed write, frames are dropped. The incoming half tells why.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use offload_sink::wire::stream::write_all;

use super::Wires;
use crate::link::sigpipe::without_sigpipe;
use crate::sync::{Lock, wait_while};
use crate::{Error, ErrorKind, Result};

/// Up to this size, copying a frame costs less than waiting for a turn.
pub(super) const SMALL: usize = 32 << 10;

pub(super) struct Outbox {
    state: Mutex<State>,
    moved: Condvar,
    wires: Weak<Wires>,
}

struct State {
    /// `None` once it is closed or broken.
    pipe: Option<Arc<OwnedFd>>,
    queue: VecDeque<Entry>,
    turns: u64,
    /// How many bytes have ever been queued as copies, and how many of those have left.
    copied: u64,
    pumped: u64,
}

enum Entry {
    Copy { bytes: Vec<u8>, sent: usize },
    Sender(u64),
}

impl Outbox {
    pub(super) fn new(pipe: OwnedFd, wires: &Arc<Wires>) -> Self {
        let state = State {
            pipe: Some(Arc::new(pipe)),
            queue: VecDeque::new(),
            turns: 0,
            copied: 0,
            pumped: 0,
        };
        Self { state: Mutex::new(state), moved: Condvar::new(), wires: Arc::downgrade(wires) }
    }

    /// Has the keeper send a frame.
    pub(super) fn post_copy(&self, frame: Vec<u8>) {
        self.push_copy(&mut self.state.locked(), frame);
    }

    /// Sends a short frame without waiting for the sink.
    pub(super) fn post_small(&self, mut frame: &mut [IoSlice<'_>]) {
        let mut state = self.state.locked();
        if state.queue.is_empty() {
            let written = self.write_some(&mut state, |_, pipe| rustix::io::writev(pipe, frame));
            IoSlice::advance_slices(&mut frame, written);
        }
        let append = |to: &mut Vec<u8>| frame.iter().for_each(|slice| to.extend_from_slice(slice));
        match state.queue.back_mut() {
            _ if frame.is_empty() => {}
            Some(Entry::Copy { bytes, .. }) if bytes.len() < SMALL => {
                append(bytes);
                state.copied += total(frame) as u64;
            }
            _ => {
                let mut bytes = Vec::new();
                append(&mut bytes);
                self.push_copy(&mut state, bytes);
            }
        }
    }

    /// Sends a frame, and makes no copy of a large one.
    pub(super) fn send(&self, frame: &mut [IoSlice<'_>]) {
        if total(frame) <= SMALL { self.post_small(frame) } else { self.send_in_turn(frame) }
    }

    /// Sends a frame, and waits until the stream has taken it.
    pub(super) fn send_in_turn(&self, frame: &mut [IoSlice<'_>]) {
        let mut state = self.state.locked();
        state.turns += 1;
        let ours = state.turns;
        state.queue.push_back(Entry::Sender(ours));
        let state = wait_while(&self.moved, state, Duration::MAX, |state| {
            state.pipe.is_some()
                && !matches!(state.queue.front(), Some(Entry::Sender(turn)) if *turn == ours)
        });
        let (Some(pipe), Some(wires)) = (state.pipe.clone(), self.wires.upgrade()) else { return };
        drop(state);
        let outcome = without_sigpipe(|| write_all(&pipe, frame, &wires.stop));
        let mut state = self.state.locked();
        match outcome {
            Ok(()) => self.pop(&mut state),
            Err(_) => self.shut(&mut state),
        }
    }

    /// For the keeper: sends some queued bytes, and returns the pipe if more are waiting for room.
    pub(super) fn pump(&self) -> Option<Arc<OwnedFd>> {
        let mut state = self.state.locked();
        let written = self.write_some(&mut state, |queue, pipe| match queue.front() {
            Some(Entry::Copy { bytes, sent }) => rustix::io::write(pipe, &bytes[*sent..]),
            _ => Ok(0),
        });
        state.pumped += written as u64;
        if let Some(Entry::Copy { bytes, sent }) = state.queue.front_mut() {
            *sent += written;
            if *sent == bytes.len() {
                self.pop(&mut state);
            }
        }
        state.pipe.clone().filter(|_| matches!(state.queue.front(), Some(Entry::Copy { .. })))
    }

    /// The end of the queue as it is now.
    pub(super) fn mark(&self) -> u64 {
        self.state.locked().copied
    }

    /// Whether the sink can have read as far as a [`mark`](Self::mark).
    pub(super) fn has_reached(&self, mark: u64) -> bool {
        let state = self.state.locked();
        state.pumped >= mark || state.pipe.is_none()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state.locked().queue.is_empty()
    }

    /// Closes the pipe, as soon as a sender that is writing has been stopped.
    pub(super) fn close(&self) {
        self.shut(&mut self.state.locked());
    }

    /// Returns how many bytes `write` got out without blocking.
    fn write_some(
        &self,
        state: &mut State,
        write: impl FnOnce(&VecDeque<Entry>, &OwnedFd) -> rustix::io::Result<usize>,
    ) -> usize {
        let Some(pipe) = &state.pipe else { return 0 };
        without_sigpipe(|| Ok(write(&state.queue, pipe)?)).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::WouldBlock {
                self.shut(state);
            }
            0
        })
    }

    fn push_copy(&self, state: &mut State, bytes: Vec<u8>) {
        if state.pipe.is_some() {
            state.copied += bytes.len() as u64;
            state.queue.push_back(Entry::Copy { bytes, sent: 0 });
            if state.queue.len() == 1 {
                self.call_next(state);
            }
        }
    }

    fn pop(&self, state: &mut State) {
        state.queue.pop_front();
        self.call_next(state);
    }

    fn call_next(&self, state: &State) {
        match (state.queue.front(), self.wires.upgrade()) {
            (Some(Entry::Sender(_)), _) => self.moved.notify_all(),
            (Some(Entry::Copy { .. }), Some(wires)) => wires.nudge_keeper(),
            _ => {}
        }
    }

    fn shut(&self, state: &mut State) {
        state.pipe = None;
        state.queue = VecDeque::new();
        self.moved.notify_all();
    }
}

/// A frame's bytes, for sending later.
pub(super) fn copy(frame: &[IoSlice<'_>]) -> Result<Vec<u8>> {
    let (mut bytes, len) = (Vec::new(), total(frame));
    bytes.try_reserve_exact(len).map_err(|_| {
        let text = format!("no memory to queue a request of {len} bytes; `run` makes no copy");
        Error::new(ErrorKind::Limit, text)
    })?;
    frame.iter().for_each(|slice| bytes.extend_from_slice(slice));
    Ok(bytes)
}

fn total(frame: &[IoSlice<'_>]) -> usize {
    frame.iter().fold(0, |len, slice| slice.len().saturating_add(len))
}
