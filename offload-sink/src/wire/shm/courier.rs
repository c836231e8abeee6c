//! Passing descriptors between a source and its local sink, on a socket that is made at the first need.
//!
//! The descriptors of a message go in one datagram, before the message itself. So a receiver never waits
//! for them. It finds them by their [`Tag`], and keeps what it reads on the way for other threads.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use crate::process::descriptors;
use crate::sync::Lock;

/// The kernel's limit for one datagram.
const MOST: usize = 253;

/// How many datagrams of a confined sink may wait for their messages.
const MOST_KEPT: usize = 1024;

/// The lane of a message, or [`CHANNEL`], and its number there.
pub type Tag = [u64; 2];

/// Stands for the channel in a [`Tag`].
pub const CHANNEL: u64 = u64::MAX;

/// What came in one datagram: all its descriptors, or `None` if this process had no room for them.
pub type Parcel = Option<Vec<OwnedFd>>;

/// One end of the socket.
pub struct Courier {
    socket: OwnedFd,
    /// Whether to keep only so much for other threads.
    is_distrustful: bool,
    /// By lane, with their numbers.
    arrived: Mutex<HashMap<u64, VecDeque<(u64, Parcel)>>>,
}

impl Courier {
    /// On a socket that keeps the bounds of messages.
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, is_distrustful: false, arrived: Mutex::default() }
    }

    /// For the source of a confined sink.
    pub fn distrustful(socket: OwnedFd) -> Self {
        Self { is_distrustful: true, ..Self::new(socket) }
    }

    /// Sends copies of `descriptors`, without waiting.
    pub fn send(&self, tag: Tag, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        if descriptors.len() > MOST {
            return Err(io::Error::other(format!("at most {MOST} descriptors can go at once")));
        }
        match send(&self.socket, tag.map(u64::to_ne_bytes).as_flattened(), descriptors) {
            // The other side is dying, which the link reports.
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            Err(error) => Err(io::Error::other(format!(
                "too many descriptors are on their way ({error}); raise `ulimit -n`, or pass fewer"
            ))),
        }
    }

    /// The descriptors that were sent with `tag`. It closes any earlier ones of that lane.
    pub fn take(&self, [lane, number]: Tag) -> io::Result<Vec<OwnedFd>> {
        let mut arrived = self.arrived.locked();
        for _ in 0..if self.is_distrustful { MOST_KEPT } else { usize::MAX } {
            let mut ours = arrived.remove(&lane).unwrap_or_default();
            while let Some((found, parcel)) = ours.pop_front_if(|(found, _)| *found <= number) {
                if found == number {
                    arrived.extend((!ours.is_empty()).then_some((lane, ours)));
                    return parcel.ok_or_else(no_room);
                }
            }
            arrived.extend((!ours.is_empty()).then_some((lane, ours)));
            let mut tag = [[0; 8]; 2];
            let mut parcel =
                match receive(&self.socket, tag.as_flattened_mut(), RecvFlags::DONTWAIT) {
                    // A peer that ended with datagrams unread is reported once, before those that it sent.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionReset => continue,
                    received => received?,
                };
            let tag = tag.map(u64::from_ne_bytes);
            if self.is_distrustful && tag != [lane, number] {
                let kept = || arrived.values().flatten().map(|(_, parcel)| parcel);
                if kept().count() >= MOST_KEPT {
                    break;
                }
                parcel.take_if(|new| kept().flatten().flatten().count() + new.len() > MOST);
            } else if self.is_distrustful {
                arrived.remove(&lane);
            }
            arrived.entry(tag[0]).or_default().push_back((tag[1], parcel));
        }
        Err(io::Error::new(io::ErrorKind::InvalidData, "descriptors came that no message names"))
    }
}

/// The two ends of a courier's socket.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC);
    let (one, other) = rustix::net::socketpair(family, SocketType::SEQPACKET, flags, None)?;
    Ok((descriptors::lift(one)?, descriptors::lift(other)?))
}

/// The error for a process that cannot have one more descriptor.
pub fn no_room() -> io::Error {
    io::Error::other("too many files are open; close some, or raise `ulimit -n`")
}

/// The error of a link that cannot pass descriptors.
pub fn unsupported() -> io::Error {
    let text = "a descriptor can go only between processes of the engine `local`; \
                take `impl Read` or `impl Write`, or pass a path";
    io::Error::new(io::ErrorKind::Unsupported, text)
}

/// Sends `bytes` with `descriptors`, without waiting.
pub fn send(
    socket: impl AsFd,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> rustix::io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, flags).map(drop)
}

/// Fills `bytes`, and returns the descriptors that came with them.
pub fn receive(socket: impl AsFd, bytes: &mut [u8], flags: RecvFlags) -> io::Result<Parcel> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let (wanted, flags) = (bytes.len(), flags | RecvFlags::CMSG_CLOEXEC);
    let received = retry_on_intr(|| {
        rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)
    })?;
    if received.bytes < wanted {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let all = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(all)) => all.map(descriptors::lift).collect(),
        _ => Ok(Vec::new()),
    };
    Ok(all.ok().filter(|_| !received.flags.contains(ReturnFlags::CTRUNC)))
}
