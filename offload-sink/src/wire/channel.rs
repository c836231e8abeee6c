//! A link's channel: bytes both ways, beside its lanes.
//!
//! Each direction has a window. A writer spends *credit* on the bytes that it sends, and waits when it has
//! none. The reader gives credit back as it consumes them. So neither side ever holds more than a window for
//! the other, and a channel that is not being read holds up nothing else on its link.
//!
//! Shared memory has [its own form](super::shm::pipe) of this. The other links use an [`Endpoint`].

use std::collections::VecDeque;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::quick_lock::QuickLock;
use super::shm::courier;
use super::stream::malformed;
use crate::sync::Lock;

/// How many bytes an [`Endpoint`] holds for its reader.
pub(crate) const WINDOW: usize = 1 << 20;

/// The most bytes that an [`Endpoint`] transmits at a time.
pub const PIECE: usize = 64 << 10;

/// The incoming half. Reading gives no bytes once the link has ended. Only one in shared memory can spin, sleep
/// and be armed.
pub trait Receiver: Read + Send {
    /// Whether a read would return at once. COI's end in the source cannot tell.
    fn has_bytes(&mut self) -> bool {
        false
    }

    /// Spins until there are bytes or it `gives_up`, for as long as that pays. Returns whether either is so.
    fn spin(&mut self, _gives_up: &dyn Fn() -> bool) -> bool {
        false
    }

    /// Sleeps until there are bytes, or the link is interrupted once it `gives_up`. It may return early.
    fn sleep(&mut self, _limit: Duration, _gives_up: &dyn Fn() -> bool) {}

    /// The descriptors of the next message that has some.
    fn take_descriptors(&mut self) -> io::Result<Vec<OwnedFd>> {
        Err(courier::unsupported())
    }

    /// Has the next bytes wake the source's driver. Returns false if some have come already.
    fn arm(&mut self) -> bool {
        false
    }

    /// Undoes [`arm`](Self::arm).
    fn disarm(&mut self) {}
}

/// A receiver, as messages are read from it.
pub type Inbound = BufReader<Box<dyn Receiver>>;

/// Gets `receiver` ready for that. The result is boxed, as it passes from thread to thread.
pub fn buffered(receiver: Box<dyn Receiver>) -> Box<Inbound> {
    Box::new(BufReader::with_capacity(16 << 10, receiver))
}

/// As [`Receiver::has_bytes`].
#[inline]
pub fn has_bytes(inbound: &mut Inbound) -> bool {
    !inbound.buffer().is_empty() || inbound.get_mut().has_bytes()
}

/// The outgoing half. What it is given must reach the other side when it is flushed.
pub trait Outlet: Write + Send {
    /// How many bytes, at least, it takes without waiting for the other side to read.
    fn credit(&mut self) -> usize;

    /// Writes the words, little-endian, and the two pieces, and flushes.
    fn send_short(&mut self, words: &[u64; 4], first: &[u8], second: &[u8]) -> io::Result<()> {
        send_in_pieces(self, words, [first, second])
    }

    /// Passes the descriptors of the message that is about to be written.
    fn send_descriptors(&mut self, _descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        Err(courier::unsupported())
    }
}

#[inline(never)]
pub(super) fn send_in_pieces(
    to: &mut (impl Write + ?Sized),
    words: &[u64; 4],
    pieces: [&[u8]; 2],
) -> io::Result<()> {
    to.write_all(words.map(u64::to_le_bytes).as_flattened())?;
    pieces.iter().try_for_each(|piece| to.write_all(piece))?;
    to.flush()
}

impl<W: Outlet> Outlet for BufWriter<W> {
    fn credit(&mut self) -> usize {
        self.get_mut().credit()
    }
}

/// An outlet that threads share.
pub struct Sender(QuickLock<Box<dyn Outlet>>);

impl Sender {
    /// Shares `outlet`.
    pub fn new(outlet: impl Outlet + 'static) -> Self {
        Self(QuickLock::new(Box::new(outlet)))
    }

    /// Sends all that `write` writes and flushes, with nothing of another thread's in between.
    #[inline]
    pub fn send(&self, write: impl FnOnce(&mut dyn Outlet) -> io::Result<()>) -> io::Result<()> {
        self.0.with(|outlet| write(&mut **outlet))
    }

    /// Likewise, but returns false if another thread is sending, or there is less `credit` than this.
    pub(crate) fn try_send(
        &self,
        credit: usize,
        write: impl FnOnce(&mut dyn Outlet) -> io::Result<()>,
    ) -> io::Result<bool> {
        let sent =
            self.0.try_with(|outlet| (outlet.credit() >= credit).then(|| write(&mut **outlet)));
        sent.flatten().transpose().map(|sent| sent.is_some())
    }
}

/// One end of a channel whose link carries bytes and credit in messages.
#[derive(Default)]
pub struct Endpoint {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    incoming: VecDeque<u8>,
    /// How many of the bytes that were sent have not been credited.
    spent: usize,
    closed: bool,
    sleepers: usize,
}

/// Takes bytes and credit to the other end's [`Endpoint::deliver`].
pub trait Transmit: Fn(&[u8], u32) + Clone + Send + 'static {}

impl<F: Fn(&[u8], u32) + Clone + Send + 'static> Transmit for F {}

impl Endpoint {
    /// Its two halves. Call this once.
    pub fn open(self: &Arc<Self>, transmit: impl Transmit) -> (Sender, Box<dyn Receiver>) {
        let half = || Half { endpoint: self.clone(), transmit: transmit.clone(), consumed: 0 };
        (Sender::new(BufWriter::new(half())), Box::new(half()))
    }

    /// Takes what the other end has transmitted. It never waits.
    pub fn deliver(&self, bytes: &[u8], credit: u32) -> io::Result<()> {
        let mut state = self.state();
        match state.spent.checked_sub(credit as usize) {
            Some(spent) if state.incoming.len() + bytes.len() <= WINDOW => state.spent = spent,
            _ => return Err(malformed("the channel's credit was overdrawn")),
        }
        state.incoming.extend(bytes);
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
        Ok(())
    }

    /// Whether there are bytes to read within `limit`.
    pub(crate) fn is_readable_within(&self, limit: Duration) -> bool {
        !self.wait(limit, |state| state.incoming.is_empty()).incoming.is_empty()
    }

    /// How many bytes it may transmit now.
    pub(crate) fn credit(&self) -> usize {
        WINDOW - self.state().spent
    }

    /// Ends every wait, now and later. What has come can still be read.
    pub fn close(&self) {
        self.state().closed = true;
        self.changed.notify_all();
    }

    fn wait(&self, limit: Duration, pending: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let pending = |state: &mut State| !state.closed && pending(state);
        let mut state = self.state();
        state.sleepers += 1;
        let waited = self.changed.wait_timeout_while(state, limit, pending);
        state = waited.unwrap_or_else(PoisonError::into_inner).0;
        state.sleepers -= 1;
        state
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }
}

struct Half<T> {
    endpoint: Arc<Endpoint>,
    transmit: T,
    /// How many bytes have been read and not yet credited.
    consumed: usize,
}

impl<T: Transmit> Write for Half<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.endpoint.wait(Duration::MAX, |state| state.spent == WINDOW);
        if state.closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = bytes.len().min(WINDOW - state.spent).min(PIECE);
        state.spent += count;
        drop(state);
        (self.transmit)(&bytes[..count], 0);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T: Transmit> Read for Half<T> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut state = self.endpoint.wait(Duration::MAX, |state| state.incoming.is_empty());
        let count = state.incoming.read(into)?;
        if state.incoming.is_empty() {
            state.incoming.shrink_to(PIECE);
        }
        drop(state);
        self.consumed += count;
        // A writer waits only for a full window, so this much is always still to be consumed then.
        if self.consumed >= WINDOW / 4 {
            (self.transmit)(&[], std::mem::take(&mut self.consumed) as u32);
        }
        Ok(count)
    }
}

impl<T: Transmit> Outlet for Half<T> {
    fn credit(&mut self) -> usize {
        self.endpoint.credit()
    }
}

impl<T: Transmit> Receiver for Half<T> {
    fn has_bytes(&mut self) -> bool {
        !self.endpoint.state().incoming.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_cannot_overdraw_its_credit_or_give_back_what_was_not_spent() {
        let endpoint = Endpoint::default();
        assert!(endpoint.deliver(&[], 1).is_err());
        assert!(endpoint.deliver(&vec![0; WINDOW], 0).is_ok());
        assert!(endpoint.deliver(&[0], 0).is_err());
    }
}
