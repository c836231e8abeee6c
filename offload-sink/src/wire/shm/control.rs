//! What the source sends over the socket: the descriptors, and then messages that belong to no lane.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use rustix::net::RecvFlags;

use super::courier;
use super::pipe::CHANNEL_BYTES;
use super::ring::{Doorbell, Slot};
use super::sleep::Futex;
use crate::pipeline::ThreadSpec;
use crate::process::suspects::Board;

/// The marker's value for this link.
pub const LINK_NAME: &str = "shm";

/// In order: the source's file, the sink's file, the file of buffers, and the source's stderr. A confined
/// sink gets a file of buffers and a stderr of its own.
const DESCRIPTORS: usize = 4;

/// Sends the descriptors, on one byte of their own. A confined sink also gets its end of the `courier`.
pub fn send_descriptors(
    socket: impl AsFd,
    descriptors: [BorrowedFd<'_>; DESCRIPTORS],
    courier: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    Ok(courier::send(socket, &[0], &Vec::from_iter(descriptors.into_iter().chain(courier)))?)
}

pub(crate) fn receive_descriptors(
    socket: impl AsFd,
) -> io::Result<([OwnedFd; DESCRIPTORS], Option<OwnedFd>)> {
    let mut descriptors =
        courier::receive(socket, &mut [0], RecvFlags::empty())?.unwrap_or_default();
    let courier = (descriptors.len() > DESCRIPTORS).then(|| descriptors.pop()).flatten();
    let descriptors = descriptors
        .try_into()
        .map_err(|_| io::Error::other("no descriptors came; raise `ulimit -n`"));
    Ok((descriptors?, courier))
}

/// The source's file starts with a page for the doorbell, the [`rounds`] and the [`receipts`], and then has these.
const BOARD_AT: usize = 4096;
/// Where the [channel](super::pipe) is.
pub const CHANNEL_AT: usize = BOARD_AT + size_of::<Board>();
/// How much of the start of the source's file all that takes.
pub const FIRST_BYTES: usize = CHANNEL_AT + CHANNEL_BYTES;

/// Where the sink shows which functions it is running.
pub fn board(doorbell: &Doorbell) -> &Board {
    doorbell.0.atomics(BOARD_AT)
}

/// Where the source counts as it relays a confined sink's output.
pub fn rounds(doorbell: &Doorbell) -> &Futex {
    &doorbell.0.atomics::<Slot>(BOARD_AT / 2).futex
}

/// For how many of the messages that say "forget", from the first on, the sink has unmapped the range.
pub fn receipts(doorbell: &Doorbell) -> &AtomicU64 {
    const AT: usize = BOARD_AT - size_of::<AtomicU64>();
    const { assert!(Doorbell::BYTES <= AT) };
    doorbell.0.atomics(AT)
}

/// A message on the socket: a kind, a number, a length, and that many bytes.
#[derive(Debug)]
pub enum Control {
    /// Serve the ring at this offset of the source's file.
    OpenLane(u64, ThreadSpec),
    /// Unmap the buffer with this id.
    ForgetBuffer(u64),
    /// Unmap the ring at this offset, which has been closed, and free its memory.
    ForgetRing(u64),
    /// A lane that has no thread has a request. The sink asks for this by arming the slot.
    Attend,
    /// Send the source its end of the [courier's](super::courier) socket, unless that has been done.
    OfferCourier,
    /// Exit with code zero.
    Exit,
}

impl Control {
    /// Appends the message to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (kind, number, bytes) = match self {
            Self::OpenLane(offset, thread) => (0, *offset, thread.encode()),
            Self::ForgetBuffer(id) => (1, *id, Vec::new()),
            Self::Exit => (2, 0, Vec::new()),
            Self::ForgetRing(offset) => (3, *offset, Vec::new()),
            Self::Attend => (4, 0, Vec::new()),
            Self::OfferCourier => (5, 0, Vec::new()),
        };
        out.extend([kind, number, bytes.len() as u64].map(u64::to_ne_bytes).as_flattened());
        out.extend(bytes);
    }

    pub(crate) fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut head = [[0; 8]; 3];
        from.read_exact(head.as_flattened_mut())?;
        let [kind, number, len] = head.map(u64::from_ne_bytes);
        let mut bytes = vec![0; len as usize];
        from.read_exact(&mut bytes)?;
        match kind {
            0 => Ok(Self::OpenLane(number, ThreadSpec::decode(&bytes)?)),
            1 => Ok(Self::ForgetBuffer(number)),
            3 => Ok(Self::ForgetRing(number)),
            4 => Ok(Self::Attend),
            5 => Ok(Self::OfferCourier),
            _ => Ok(Self::Exit),
        }
    }
}
