//! Shared values and ranges of buffers, from one sink straight to another.
//!
//! The source tells a sink what to *pull*, and from whom. On a [direct](crate::wire::direct) connection, a request
//! is its length and a postcard tuple. The answer is a length, or `REFUSED`, and so many bytes.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use super::buffers::Buffer;
use super::requests::Server;
use crate::function::BufferFence;
use crate::sync::Lock;
use crate::wire::direct::{Contact, Key, Listener, PATIENCE, explain};
use crate::wire::message::{Failure, Status};
use crate::wire::stream::{BufferName, malformed};

const REFUSED: u64 = u64::MAX;

/// Small, because a stack counts against the sink's memory limit.
const STACK: usize = 128 << 10;

/// So many connections are kept for the next pull, and their peers keep a thread for each for so long.
const MOST_KEPT: usize = 8;
const LINGER: Duration = Duration::from_secs(2);

/// An id, and for a buffer its size and ranges.
type Request = (u64, Option<(u64, Vec<Range<u64>>)>);

/// Finds the bytes of a shared value by its id.
type Values = fn(u64) -> Option<Arc<Vec<u8>>>;

static VALUES: OnceLock<Values> = OnceLock::new();
static PEERS: OnceLock<Peers> = OnceLock::new();

struct Peers {
    server: Arc<Server>,
    key: Key,
    /// How long a transfer may stand still.
    link_timeout: Duration,
    kept: Mutex<VecDeque<(SocketAddr, TcpStream)>>,
}

/// Serves peers from now on.
pub(super) fn start(
    mut listener: Listener,
    server: Arc<Server>,
    link_timeout: Duration,
) -> io::Result<()> {
    let peers = PEERS.get_or_init(|| Peers {
        server,
        key: listener.key,
        link_timeout,
        kept: Mutex::default(),
    });
    spawn("offload-listen", move || {
        while let Ok(Some(peer)) = listener.admit(None) {
            // With no thread the peer is cut off, and the data goes through the source.
            let _ = spawn("offload-peer", move || drop(peers.serve(peer)));
        }
    })
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).stack_size(STACK).spawn(body).map(drop)
}

/// Lets peers have the values that `find` gives.
pub fn serve_values(find: Values) {
    VALUES.get_or_init(|| find);
}

impl Peers {
    fn serve(&self, mut peer: TcpStream) -> io::Result<()> {
        peer.set_nonblocking(false)?;
        peer.set_read_timeout(Some(LINGER))?;
        peer.set_write_timeout(Some(self.link_timeout))?;
        loop {
            let (len, mut request) = (read_len(&peer)?, Vec::new());
            (&peer).take(len).read_to_end(&mut request)?;
            let is_served = match postcard::from_bytes(&request).map_err(io::Error::other)? {
                (id, None) => VALUES.get().and_then(|find| find(id)).map(|it| send(&peer, &[&it])),
                (id, Some((len, ranges))) => {
                    self.ranges(BufferName { id, len }, ranges).map(|(buffer, ranges)| {
                        let _fence = BufferFence::enter();
                        // SAFETY: the source lets no call write these while the pull lasts. If the peer has given up,
                        // only the kernel still reads them, and nobody gets them.
                        send(
                            &peer,
                            &Vec::from_iter(
                                ranges.into_iter().map(|it| unsafe { buffer.bytes(it) }),
                            ),
                        )
                    })
                }
            };
            is_served.unwrap_or_else(|| peer.write_all(&REFUSED.to_le_bytes()))?;
        }
    }

    /// Finds memory for ranges of a buffer.
    fn ranges(
        &self,
        name: BufferName,
        ranges: Vec<Range<u64>>,
    ) -> Option<(Buffer, Vec<Range<usize>>)> {
        let buffer = self.server.buffer(name, ranges.iter().cloned())?;
        let ranges = ranges.into_iter().map(|it| buffer.range(it.start, it.end - it.start).ok());
        ranges.collect::<Option<_>>().map(|ranges| (buffer.clone(), ranges))
    }

    /// Gives `read` the answer's length, and the socket on which its bytes come.
    fn pull<T>(
        &self,
        peer: Contact,
        request: &Request,
        read: impl FnOnce(u64, &TcpStream) -> io::Result<T>,
    ) -> io::Result<T> {
        let request = postcard::to_stdvec(request).map_err(io::Error::other)?;
        let ask = |socket: TcpStream| {
            socket.set_read_timeout(Some(PATIENCE))?;
            send(&socket, &[&request]).and_then(|()| read_len(&socket)).map(|len| (len, socket))
        };
        let mut kept = self.kept.locked();
        let known = kept.iter().position(|(address, _)| *address == peer.address);
        let (len, socket) =
            match known.and_then(|at| kept.remove(at)).map(|(_, socket)| ask(socket)) {
                Some(Ok(answer)) => answer,
                // The peer may have closed it meanwhile.
                _ => self.key.connect(peer).and_then(ask)?,
            };
        if len == REFUSED {
            return Err(io::Error::other("that sink cannot give it"));
        }
        socket.set_read_timeout(Some(self.link_timeout))?;
        let pulled = read(len, &socket)?;
        kept.push_front((peer.address, socket));
        kept.truncate(MOST_KEPT);
        Ok(pulled)
    }
}

fn read_len(mut from: &TcpStream) -> io::Result<u64> {
    let mut len = [0; 8];
    from.read_exact(&mut len).map(|()| u64::from_le_bytes(len))
}

fn send(mut to: &TcpStream, pieces: &[&[u8]]) -> io::Result<()> {
    let len = pieces.iter().map(|piece| piece.len() as u64).sum::<u64>().to_le_bytes();
    let mut slices =
        Vec::from_iter([&&len[..]].into_iter().chain(pieces).map(|it| IoSlice::new(it)));
    let mut unsent = &mut slices[..];
    while !unsent.is_empty() {
        match to.write_vectored(unsent) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            written => IoSlice::advance_slices(&mut unsent, written?),
        }
    }
    Ok(())
}

fn with_peers<T>(pull: impl FnOnce(&Peers) -> io::Result<T>) -> Result<T, Failure> {
    let peers = PEERS.get().ok_or_else(|| io::Error::other("this sink has no direct link"));
    peers.and_then(pull).map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory => Failure::new(
            Status::Limit,
            "the sink has no memory for data from another; send less, or raise its `memory_limit`",
        ),
        _ => Failure::new(Status::Cancelled, explain(error).to_string()),
    })
}

/// The bytes of a shared value that `peer` has.
pub fn pull_value(peer: Contact, id: u64) -> Result<Vec<u8>, Failure> {
    let read = |len: u64, from: &TcpStream| {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len.try_into().unwrap_or(usize::MAX))?;
        let is_whole = from.take(len).read_to_end(&mut bytes)? as u64 == len;
        if is_whole { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    };
    with_peers(|peers| peers.pull(peer, &(id, None), read))
}

/// Overwrites ranges of this sink's copy of a buffer with those of `peer`.
///
/// # Safety
/// Nothing else in this process uses those ranges meanwhile.
pub unsafe fn pull_ranges(
    peer: Contact,
    name: BufferName,
    ranges: Vec<Range<u64>>,
) -> Result<(), Failure> {
    with_peers(|peers| {
        let (buffer, here) =
            peers.ranges(name, ranges.clone()).ok_or(io::ErrorKind::OutOfMemory)?;
        peers.pull(peer, &(name.id, Some((name.len, ranges))), |len, mut from| {
            if len != here.iter().map(|range| range.len() as u64).sum() {
                return Err(malformed("that sink sent other ranges"));
            }
            let _fence = BufferFence::enter();
            // SAFETY: the ranges are committed, and the caller promises the rest.
            here.into_iter()
                .try_for_each(|range| from.read_exact(unsafe { buffer.bytes_mut(range) }))
        })
    })
}
