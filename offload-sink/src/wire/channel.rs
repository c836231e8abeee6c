//! A link's channel: bytes both ways, beside its lanes.
//!
//! Each direction has a window. A writer spends *credit* on the bytes that it sends, and waits when it has
//! none. The reader gives credit back as it consumes them. So neither side ever holds more than a window for
//! the other, and a channel that is not being read holds up nothing else on its link.
//!
//! Shared memory has [its own form](super::shm::pipe) of this. The other links use an [`Endpoint`].

use std::collections::VecDeque;
use std::io::{self, BufWriter, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::stream::malformed;

/// How many bytes an [`Endpoint`] holds for its reader.
pub const WINDOW: usize = 1 << 20;

/// The most bytes that an [`Endpoint`] transmits at a time.
pub const PIECE: usize = 64 << 10;

/// The incoming half. Reading gives no bytes once the link has ended.
pub trait Receiver: Read + Send {
    /// Whether [`arm`](Self::arm) can ever succeed.
    fn can_arm(&self) -> bool {
        false
    }

    /// Has the next bytes wake the source's driver. Returns false if some have come already.
    fn arm(&mut self) -> bool {
        false
    }

    /// Undoes [`arm`](Self::arm).
    fn disarm(&mut self) {}
}

/// The outgoing half, which threads share.
pub struct Sender(Mutex<Box<dyn Write + Send>>);

impl Sender {
    /// What `writer` is given must reach the other side when it is flushed.
    pub fn new(writer: impl Write + Send + 'static) -> Self {
        Self(Mutex::new(Box::new(writer)))
    }

    /// Sends all that `write` writes, with nothing of another thread's in between.
    #[inline]
    pub fn send(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut writer = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        write(&mut **writer)?;
        writer.flush()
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
        self.changed.notify_all();
        Ok(())
    }

    /// Whether there are bytes to read within `limit`.
    pub fn is_readable_within(&self, limit: Duration) -> bool {
        !self.wait(limit, |state| state.incoming.is_empty()).incoming.is_empty()
    }

    /// Ends every wait, now and later.
    pub fn close(&self) {
        *self.state() = State { closed: true, ..State::default() };
        self.changed.notify_all();
    }

    fn wait(&self, limit: Duration, pending: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let pending = |state: &mut State| !state.closed && pending(state);
        let waited = self.changed.wait_timeout_while(self.state(), limit, pending);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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

impl<T: Transmit> Receiver for Half<T> {}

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
