//! Moving ranges of buffers, in pieces, straight from and into the caller's memory.

use std::collections::HashMap;
use std::io::{self, IoSlice, Read};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};

use offload_sink::wire::stream::{
    BufferName, END_MARK, Frame, PIECE, Reader, malformed, read_end_mark,
};

use super::Shared;
use super::inbox::Waiter;
use crate::link::{BufferUse, RemoteMemory};
use crate::sync::Lock;
use crate::{Error, ErrorKind, Result};

/// The transfers that are under way, by ticket.
#[derive(Default)]
pub(super) struct Transfers(Mutex<State>);

#[derive(Default)]
struct State {
    open: HashMap<u32, Transfer>,
    last_ticket: u32,
    closed: bool,
}

struct Transfer {
    /// The part of a read's destination that is still to be filled.
    unfilled: NonNull<[u8]>,
    /// Takes whether the sink refused. The destination is lent until this is used or dropped.
    ended: Sender<bool>,
}

// SAFETY: `unfilled` stands for a `&mut [u8]`.
unsafe impl Send for Transfer {}

impl Transfers {
    /// # Safety
    /// `into` stays borrowed, and unused, until the receiver gives a value or is disconnected.
    unsafe fn begin(&self, into: &mut [u8]) -> (u32, Receiver<bool>) {
        let (ended, outcome) = mpsc::channel();
        let mut state = self.0.locked();
        let mut ticket = state.last_ticket.wrapping_add(1);
        while state.open.contains_key(&ticket) {
            ticket = ticket.wrapping_add(1);
        }
        state.last_ticket = ticket;
        if !state.closed {
            state.open.insert(ticket, Transfer { unfilled: NonNull::from(into), ended });
        }
        (ticket, outcome)
    }

    /// Reads the body of a `Data` frame.
    pub(super) fn read_piece(&self, ticket: u32, reader: &mut Reader, len: u64) -> io::Result<()> {
        let mut state = self.0.locked();
        let piece = state.open.get_mut(&ticket).and_then(|transfer| {
            // SAFETY: the promise made to `begin`. Only the thread that is reading ends a transfer,
            // or `close` once no thread can, so the loan outlasts this function.
            let unfilled = unsafe { transfer.unfilled.as_mut() };
            let (piece, rest) = unfilled.split_at_mut_checked(len as usize)?;
            transfer.unfilled = NonNull::from(rest);
            Some(piece)
        });
        drop(state);
        reader.read_exact(piece.ok_or_else(|| malformed("it sent data that nobody asked for"))?)?;
        read_end_mark(reader, len)
    }

    /// Acts on a `Done` frame. A refused write gets one for each piece, and only the first counts.
    pub(super) fn finish(&self, ticket: u32, refused: bool) -> io::Result<()> {
        let Some(transfer) = self.0.locked().open.remove(&ticket) else { return Ok(()) };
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

impl RemoteMemory for Shared {
    fn write(&self, buffer: BufferUse, mut at: u64, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let name = BufferName { id: buffer.id, len: buffer.len };
        // SAFETY: no bytes are lent.
        let (ticket, ended) = unsafe { self.inbox.transfers.begin(&mut []) };
        let end = at + data.len() as u64;
        for piece in data.chunks(PIECE) {
            match ended.try_recv() {
                Err(mpsc::TryRecvError::Empty) => {}
                early => return self.outcome(early.ok(), buffer),
            }
            let len = piece.len() as u64;
            let header =
                Frame::Write { ticket, buffer: name, at, last: at + len == end }.header(len);
            self.outbox.send(&mut [&header, piece, &END_MARK].map(IoSlice::new));
            at += len;
        }
        self.outcome(self.receive(Waiter::Transfer(ticket), &ended), buffer)
    }

    fn read(&self, buffer: BufferUse, at: u64, into: &mut [u8]) -> Result<()> {
        let name = BufferName { id: buffer.id, len: buffer.len };
        let wanted = (into.len() as u64).to_le_bytes();
        // SAFETY: `receive` returns only with a value or a disconnection, and does not panic.
        let (ticket, ended) = unsafe { self.inbox.transfers.begin(into) };
        let request = Frame::Read { ticket, buffer: name, at }.with_body(&wanted);
        self.outbox.post_small(&mut [IoSlice::new(&request)]);
        self.outcome(self.receive(Waiter::Transfer(ticket), &ended), buffer)
    }
}
