//! The [channel](crate::wire::channel) in shared memory: a ring of bytes for each direction.
//!
//! The writer publishes how many bytes it has written, and the reader how many it has consumed, which is the
//! credit. Each checks the other's count before it uses it.

use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::courier::{CHANNEL, Courier};
use super::ring::{Doorbell, Slot};
use super::sleep::Futex;
use super::spin::Spinner;
use crate::wire::channel::{Outlet, Receiver, Sender, send_in_pieces};
use crate::wire::stream::malformed;

const WINDOW: u32 = 64 << 10;

/// How many bytes ahead of a short message its writer fetches the ring.
const PREFETCH_DISTANCE: u32 = 16 * LINE;
const LINE: u32 = size_of::<Slot>() as u32;

/// The two counts, each on a cache line of its own, and then the ring.
const RING_AT: usize = 2 * size_of::<Slot>();
const PIPE_BYTES: usize = RING_AT + WINDOW as usize;

/// How much shared memory a channel takes.
pub const CHANNEL_BYTES: usize = 2 * PIPE_BYTES;

/// What one end knows of the other.
pub trait Peer: Clone + Send + 'static {
    /// Which of the two pipes this end writes.
    const WRITES: usize;
    /// No sleep is longer.
    const LONGEST_SLEEP: Option<Duration>;

    /// Whether the other end is gone. [`interrupt`] must follow when that becomes true.
    fn is_gone(&self) -> bool;

    /// What passes descriptors to it and from it.
    fn courier(&self) -> io::Result<Arc<Courier>>;

    /// Waits for whatever this end's bytes must not overtake.
    fn before_sending(&self) {}
}

/// This end of the channel that lies at byte `at` of the doorbell's mapping.
///
/// # Safety
/// A process opens it only once.
pub unsafe fn open<P: Peer>(
    doorbell: &Arc<Doorbell>,
    at: usize,
    peer: P,
) -> (Sender, Box<dyn Receiver>) {
    let end = |pipe: usize| End {
        doorbell: doorbell.clone(),
        at: at + pipe * PIPE_BYTES,
        peer: peer.clone(),
        spinner: Spinner::default(),
        done: 0,
        published: 0,
        theirs: 0,
        parcels: 0,
    };
    (Sender::new(end(P::WRITES)), Box::new(end(1 - P::WRITES)))
}

/// Wakes the threads that sleep on the channel at byte `at`.
pub fn interrupt(doorbell: &Doorbell, at: usize) {
    for pipe in [at, at + PIPE_BYTES] {
        [WRITTEN, CONSUMED].into_iter().for_each(|count| futex(doorbell, pipe, count).interrupt());
    }
}

const WRITTEN: usize = 0;
const CONSUMED: usize = size_of::<Slot>();

#[inline]
fn futex(doorbell: &Doorbell, pipe: usize, count: usize) -> &Futex {
    &doorbell.0.atomics::<Slot>(pipe + count).futex
}

/// How far the count `to` is ahead of `from`.
#[inline]
fn distance(from: u32, to: u32) -> u32 {
    to.wrapping_sub(from) & Futex::MAX
}

/// The writing or the reading end of one pipe.
struct End<P> {
    doorbell: Arc<Doorbell>,
    at: usize,
    peer: P,
    spinner: Spinner,
    /// How many bytes this end has written or consumed, and how many of them it has published.
    done: u32,
    published: u32,
    /// The other end's count, when it was last read.
    theirs: u32,
    /// How many messages have had descriptors.
    parcels: u64,
}

impl<P: Peer> End<P> {
    /// Waits until the other end's `count` has changed, and returns false if that end goes first.
    fn wait_for(&mut self, count: usize) -> bool {
        let (futex, seen) = (futex(&self.doorbell, self.at, count), self.theirs);
        if !self.spinner.spin(|| futex.stamp() != seen) {
            while futex.stamp() == seen {
                // In this order, so that what it wrote before it went is seen.
                if self.peer.is_gone() && futex.stamp() == seen {
                    return false;
                }
                futex.sleep(seen, P::LONGEST_SLEEP, || self.peer.is_gone());
            }
        }
        self.theirs = futex.stamp();
        true
    }

    /// Takes the next bytes of the ring that lie together, and returns their place and their number.
    #[inline]
    fn advance(&mut self, wanted: usize, allowed: u32) -> (usize, usize) {
        let start = self.done % WINDOW;
        let count = wanted.min(allowed.min(WINDOW - start) as usize);
        self.done = (self.done + count as u32) & Futex::MAX;
        (self.at + RING_AT + start as usize, count)
    }

    #[inline]
    fn publish(&mut self, count: usize) -> bool {
        self.published = self.done;
        futex(&self.doorbell, self.at, count).publish(self.done)
    }
}

/// Copies a few bytes that have just been written. A wider read of them would stall the CPU.
///
/// # Safety
/// `to` is valid for writing so many.
#[inline(always)]
unsafe fn copy_by_words(from: &[u8], to: *mut u8) {
    #[repr(C, packed)]
    struct Unaligned(u64);
    // SAFETY: each word lies within `from`, and the caller promises the rest.
    unsafe {
        if from.len() > LINE as usize || !from.len().is_multiple_of(size_of::<u64>()) {
            return ptr::copy_nonoverlapping(from.as_ptr(), to, from.len());
        }
        for at in (0..from.len()).step_by(size_of::<u64>()) {
            to.add(at)
                .cast::<Unaligned>()
                .write(from.as_ptr().add(at).cast::<Unaligned>().read_volatile());
        }
    }
}

fn overdrawn() -> io::Error {
    malformed("the channel's counts were overwritten")
}

impl<P: Peer> Write for End<P> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match WINDOW.checked_sub(distance(self.theirs, self.done)).ok_or_else(overdrawn)? {
                0 => self.flush()?,
                credit => {
                    let (at, count) = self.advance(bytes.len(), credit);
                    // SAFETY: in this process, only this end touches this ring.
                    unsafe { self.doorbell.0.write(at, &bytes[..count]) };
                    return Ok(count);
                }
            }
            if !self.wait_for(CONSUMED) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
        }
    }

    #[inline]
    fn flush(&mut self) -> io::Result<()> {
        self.peer.before_sending();
        if self.published != self.done && self.publish(WRITTEN) {
            self.doorbell.ring();
        }
        Ok(())
    }
}

impl<P: Peer> Read for End<P> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.done == self.theirs {
            if !self.wait_for(WRITTEN) {
                return Ok(0);
            }
        }
        let available = Some(distance(self.done, self.theirs)).filter(|&bytes| bytes <= WINDOW);
        let (at, count) = self.advance(into.len(), available.ok_or_else(overdrawn)?);
        let into = std::ptr::from_mut(&mut into[..count]) as *mut [MaybeUninit<u8>];
        // SAFETY: in this process, only this end touches this ring. Only initialized bytes are written.
        unsafe { self.doorbell.0.read(at, &mut *into) };
        // A writer waits only for a full window, so this much is always still to be consumed then.
        if distance(self.published, self.done) >= WINDOW / 4 {
            self.publish(CONSUMED);
        }
        Ok(count)
    }
}

impl<P: Peer> Outlet for End<P> {
    fn credit(&mut self) -> usize {
        self.theirs = futex(&self.doorbell, self.at, CONSUMED).stamp();
        WINDOW.saturating_sub(distance(self.theirs, self.done)) as usize
    }

    fn send_short(&mut self, words: &[u64; 4], first: &[u8], second: &[u8]) -> io::Result<()> {
        let (start, len) = (self.done % WINDOW, size_of_val(words) + first.len() + second.len());
        let credit = WINDOW.saturating_sub(distance(self.theirs, self.done));
        if len > credit.min(WINDOW - start) as usize {
            return send_in_pieces(self, words, [first, second]);
        }
        let (at, _) = self.advance(len, credit);
        let ring = &self.doorbell.0;
        let mut to = ring.range(at..at + len).cast::<u8>();
        // SAFETY: the three fill that range, and in this process only this end touches this ring.
        unsafe {
            for word in words {
                to.cast::<u64>().write_unaligned(ptr::read_volatile(word).to_le());
                to = to.add(size_of::<u64>());
            }
            copy_by_words(first, to);
            copy_by_words(second, to.add(first.len()));
        }
        // Publishing waits for the writes, and so would wait for their cache lines every time.
        if credit > 2 * PREFETCH_DISTANCE {
            let ahead = (start + PREFETCH_DISTANCE) % WINDOW / LINE * LINE;
            ring.atomics::<Slot>(self.at + RING_AT + ahead as usize).prefetch();
        }
        self.flush()
    }

    fn send_descriptors(&mut self, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.peer.courier()?.send([CHANNEL, self.parcels], descriptors)?;
        self.parcels += 1;
        Ok(())
    }
}

impl<P: Peer> Receiver for End<P> {
    fn has_bytes(&mut self) -> bool {
        self.done != self.theirs
            || self.done != futex(&self.doorbell, self.at, WRITTEN).stamp()
            || self.peer.is_gone()
    }

    fn spin(&mut self, gives_up: &dyn Fn() -> bool) -> bool {
        let (futex, done) = (futex(&self.doorbell, self.at, WRITTEN), self.done);
        self.spinner.spin(|| futex.stamp() != done || gives_up())
    }

    fn sleep(&mut self, limit: Duration, gives_up: &dyn Fn() -> bool) {
        let limit = P::LONGEST_SLEEP.map_or(limit, |longest| longest.min(limit));
        let gives_up = || gives_up() || self.peer.is_gone();
        futex(&self.doorbell, self.at, WRITTEN).sleep(self.done, Some(limit), gives_up);
    }

    fn take_descriptors(&mut self) -> io::Result<Vec<OwnedFd>> {
        self.parcels += 1;
        self.peer.courier()?.take([CHANNEL, self.parcels - 1])
    }

    fn arm(&mut self) -> bool {
        futex(&self.doorbell, self.at, WRITTEN).arm(self.done)
    }

    fn disarm(&mut self) {
        futex(&self.doorbell, self.at, WRITTEN).disarm(self.done);
    }
}
