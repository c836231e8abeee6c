//! Moving ranges of buffers, in pieces, straight from and into the caller's memory.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSlice, Read};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};

use offload_sink::wire::stream::{
    BufferName, END_MARK, Frame, MOST_RANGES, PIECE, Reader, malformed, read_end_mark,
};

use super::Shared;
use super::outbox::SMALL;
use super::waiter::Waiter;
use crate::link::{BufferUse, RemoteMemory};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The transfers that are under way, by id.
#[derive(Default)]
pub(super) struct Transfers(Mutex<State>);

#[derive(Default)]
struct State {
    open: HashMap<u32, Transfer>,
    last_id: u32,
    closed: bool,
}

struct Transfer {
    /// The parts of a read's destination that are still to be filled. None is empty.
    unfilled: VecDeque<NonNull<[u8]>>,
    /// Takes whether the sink refused. The destination is lent until this is used or dropped.
    ended: Sender<bool>,
}

// SAFETY: `unfilled` stands for some `&mut [u8]`s.
unsafe impl Send for Transfer {}

impl Transfers {
    /// # Safety
    /// `into` stays borrowed, and unused, until the receiver gives a value or is disconnected.
    pub(super) unsafe fn begin(&self, into: &mut [(u64, &mut [u8])]) -> (u32, Receiver<bool>) {
        let into = into.iter_mut().map(|(_, bytes)| NonNull::from(&mut **bytes));
        let unfilled = into.filter(|bytes| !bytes.is_empty()).collect();
        let (ended, outcome) = mpsc::channel();
        let mut state = self.0.locked();
        let mut id = state.last_id.wrapping_add(1);
        while state.open.contains_key(&id) {
            id = id.wrapping_add(1);
        }
        state.last_id = id;
        if !state.closed {
            state.open.insert(id, Transfer { unfilled, ended });
        }
        (id, outcome)
    }

    /// Reads the body of a `Data` frame.
    pub(super) fn read_piece(&self, id: u32, reader: &mut Reader, len: u64) -> io::Result<()> {
        let unasked = || malformed("it sent data that nobody asked for");
        let (mut pieces, mut left) = (Vec::new(), len as usize);
        let mut state = self.0.locked();
        let unfilled = &mut state.open.get_mut(&id).ok_or_else(unasked)?.unfilled;
        while left > 0 {
            // SAFETY: the promise made to `begin`. Only the thread that is reading ends a transfer,
            // or `close` once no thread can, so the loan outlasts this function.
            let next = unsafe { unfilled.pop_front().ok_or_else(unasked)?.as_mut() };
            let (piece, rest) = next.split_at_mut(left.min(next.len()));
            if !rest.is_empty() {
                unfilled.push_front(NonNull::from(rest));
            }
            left -= piece.len();
            pieces.push(piece);
        }
        drop(state);
        pieces.into_iter().try_for_each(|piece| reader.read_exact(piece))?;
        read_end_mark(reader, len)
    }

    /// Acts on a `Done` frame. A refused write gets one for each piece, and only the first counts.
    pub(super) fn finish(&self, id: u32, refused: bool) -> io::Result<()> {
        let Some(transfer) = self.0.locked().open.remove(&id) else { return Ok(()) };
        if !refused && !transfer.unfilled.is_empty() {
            return Err(malformed("a transfer ended early"));
        }
        let _ = transfer.ended.send(refused);
        Ok(())
    }

    /// Fails every transfer. No thread may be reading the stream any more.
    pub(super) fn close(&self) {
        let mut state = self.0.locked();
        state.closed = true;
        state.open.clear();
    }
}

impl Shared {
    fn outcome(&self, refused: Option<bool>, buffer: BufferUse) -> Result<()> {
        if refused.ok_or_else(|| self.death())? {
            let text = format!(
                "the sink on {} has no memory for a buffer of {} bytes; \
                 use a smaller one, or raise the sink's memory limit",
                self.place, buffer.len
            );
            return Err(Error::new(ErrorKind::Limit, text));
        }
        Ok(())
    }
}

/// The sink finds memory for a longer range before any of it is sent. Half of one would only fill it up.
const LONGEST_UNANNOUNCED: usize = 4 << 20;

impl RemoteMemory for Shared {
    fn write(&self, buffer: BufferUse, ranges: &[(u64, &[u8])]) -> Result<()> {
        let pieces =
            ranges.iter().flat_map(|&(at, data)| (at..).step_by(PIECE).zip(data.chunks(PIECE)));
        let mut pieces = pieces.peekable();
        if pieces.peek().is_none() {
            return Ok(());
        }
        let name = BufferName { id: buffer.id, len: buffer.len };
        for &(at, data) in ranges.iter().filter(|(_, data)| data.len() > LONGEST_UNANNOUNCED) {
            // SAFETY: no bytes are lent.
            let (id, ended) = unsafe { self.inbox.transfers.begin(&mut []) };
            let range = [at, data.len() as u64].map(u64::to_le_bytes);
            let request =
                Frame::Commit { transfer: id, buffer: name }.with_body(range.as_flattened());
            self.outbox.send(&mut [IoSlice::new(&request)]);
            self.outcome(self.receive(Waiter::Transfer(id), &ended), buffer)?;
        }
        // SAFETY: no bytes are lent.
        let (id, ended) = unsafe { self.inbox.transfers.begin(&mut []) };
        // Small frames wait here, to share a system call.
        let mut batch = Vec::new();
        while let Some((at, piece)) = pieces.next() {
            let last = pieces.peek().is_none();
            let header =
                Frame::Write { transfer: id, buffer: name, at, last }.header(piece.len() as u64);
            if !last && piece.len() <= SMALL && batch.len() < PIECE {
                [&header, piece, &END_MARK].iter().for_each(|bytes| batch.extend_from_slice(bytes));
                continue;
            }
            match ended.try_recv() {
                Err(mpsc::TryRecvError::Empty) => {}
                early => return self.outcome(early.ok(), buffer),
            }
            self.outbox.send(&mut [&batch[..], &header, piece, &END_MARK].map(IoSlice::new));
            batch.clear();
        }
        self.outcome(self.receive(Waiter::Transfer(id), &ended), buffer)
    }

    fn read(&self, buffer: BufferUse, ranges: &mut [(u64, &mut [u8])]) -> Result<()> {
        let name = BufferName { id: buffer.id, len: buffer.len };
        ranges.chunks_mut(MOST_RANGES).try_for_each(|ranges| {
            let wanted = ranges.iter().flat_map(|(at, into)| [*at, into.len() as u64]);
            let wanted: Vec<u8> = wanted.flat_map(u64::to_le_bytes).collect();
            // SAFETY: `receive` returns only with a value or a disconnection, and does not panic.
            let (id, ended) = unsafe { self.inbox.transfers.begin(ranges) };
            let request = Frame::Read { transfer: id, buffer: name }.with_body(&wanted);
            self.outbox.send(&mut [IoSlice::new(&request)]);
            self.outcome(self.receive(Waiter::Transfer(id), &ended), buffer)
        })
    }
}
