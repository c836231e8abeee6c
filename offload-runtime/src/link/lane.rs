//! A lane: requests to one thread of the sink, and their replies, in order.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::time::Instant;

use offload_sink::wire::message::{Message, Part, Status};
use offload_sink::wire::object::ObjectName;
use offload_sink::wire::scratch::Scratch;
use offload_sink::wire::shm::ring::INLINE;

use super::{Received, received_descriptors};
use crate::Result;

/// The sink is dead, and the link's [`Life`](super::Life) has ended.
#[derive(Debug)]
pub(crate) struct Lost;

/// How long to wait for a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    No,
    /// For a few microseconds, which a future may take from its executor.
    Moment,
    /// For as long as spinning pays on this link.
    Spin,
    /// Asleep, until the deadline if there is one.
    Sleep(Option<Instant>),
}

impl Wait {
    /// As much of it as needs no sleep.
    #[inline]
    pub(crate) fn awake(self) -> Self {
        if let Self::Sleep(_) = self { Self::Spin } else { self }
    }
}

/// A queue of requests, each of which gets one reply. Dropping it ends the sink's thread; that
/// happens only with no request in flight, or after the sink's death.
///
/// A lane that gets garbage from the sink kills it, and then reports it [`Lost`].
pub(crate) trait Lane: Send {
    /// How many requests may be in flight at once.
    fn window(&self) -> usize;

    /// Sends a request, copying all of it. It waits for the sink only if `request.blocking`.
    ///
    /// An error means that nothing was sent. A dead sink is no error here: receiving reports it.
    fn send(&mut self, request: &Request<'_>) -> Result<()>;

    /// Sends a message that has no parts, if this lane has a quicker way for one so small.
    fn send_small(&mut self, _function: u32, _message: &Message<'_>, _cancellable: bool) -> bool {
        false
    }

    /// Puts the oldest reply in `into`, which is empty, or returns false if it does not come in time. To
    /// return it would cost a copy, which is a large share of a small call.
    ///
    /// Replies that came before a death are still given.
    fn receive(&mut self, into: &mut Reply, wait: Wait) -> Result<bool, Lost>;

    /// Waits for the oldest reply, however long it takes.
    fn wait(&mut self, into: &mut Reply) -> Result<(), Lost> {
        if !self.receive(into, Wait::Spin)? {
            while !self.receive(into, Wait::Sleep(None))? {}
        }
        Ok(())
    }

    /// Has the oldest reply wake the driver, at once if it is here. Any wait for it may undo this.
    fn arm(&mut self);

    /// Gives back the memory that the calls since the last time did not need, and returns whether the
    /// lane still keeps some. From the first large message until it returns false, it is called about
    /// once a second, with nothing in flight.
    fn trim(&mut self) -> bool;

    /// Has the memory of the replies so far given back as soon as they are dropped, where it is the source's.
    fn keep_no_replies(&mut self) {}
}

/// A call, as a link carries it.
pub(crate) struct Request<'a> {
    /// The function's index in the sink.
    pub(crate) function: u32,
    /// Passed to the sink's `Runner`.
    pub(crate) cancellable: bool,
    /// Whether the caller will wait for the reply anyway.
    pub(crate) blocking: bool,
    pub(crate) misc: &'a [u8],
    pub(crate) parts: &'a [Part<'a>],
    /// The parts that come back, changed, in a reply whose status is `Done`.
    pub(crate) returning: &'a [&'a [u8]],
    pub(crate) objects: &'a [ObjectName],
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn new(function: u32, message: &'a Message<'a>) -> Self {
        let Message { misc, parts, objects } = message;
        Self { function, cancellable: false, blocking: false, misc, parts, returning: &[], objects }
    }
}

/// The answer to a request. It does not borrow its lane.
pub(crate) struct Reply {
    pub(crate) status: Status,
    /// A private copy, which the sink cannot change while it is decoded.
    pub(crate) misc: Bytes,
    /// If the status is `Done`, the request's returning parts and then the reply's own.
    pub(crate) parts: Vec<Box<dyn Received>>,
    /// What the sink says that the call has left there.
    pub(crate) objects: Vec<ObjectName>,
}

impl Reply {
    /// The bytes of its misc data and its parts.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.misc.len + self.parts.iter().map(|part| Received::len(&**part)).sum::<usize>()
    }

    /// One that has come on the channel, and is no failure.
    #[inline]
    pub(crate) fn of(
        misc: Scratch,
        parts: Vec<Vec<u8>>,
        descriptors: Vec<Option<OwnedFd>>,
    ) -> Self {
        let mut reply = Self { misc: misc.into(), ..Self::default() };
        if !parts.is_empty() {
            reply.parts.extend(parts.into_iter().map(|part| Box::new(part) as _));
            reply.parts.extend(received_descriptors(descriptors.into_iter().flatten()));
        }
        reply
    }

    /// Whether dropping it has anything to free.
    #[inline]
    pub(crate) fn owns_memory(&self) -> bool {
        self.misc.heap.is_some() | (self.parts.capacity() | self.objects.capacity() != 0)
    }

    /// A failure that arose on this side of the link.
    #[cold]
    pub(super) fn failure(status: Status, text: String) -> Self {
        Self { status, misc: text.into_bytes().into(), ..Self::default() }
    }

    /// Keeps only so many of its open files.
    pub(crate) fn close_descriptors_beyond(&mut self, count: usize) {
        let files = self.parts.iter().filter_map(|part| part.take_descriptor());
        let kept = Vec::from_iter(files).into_iter().take(count);
        self.parts.extend(super::received_descriptors(kept));
    }

    /// In the place of a result that is larger than a confined sink's [limit](super::Link::message_limit).
    #[cold]
    pub(super) fn over_limit(limit: u64) -> Self {
        let text = format!(
            "its result is larger than the {limit} bytes that this sandbox may return; return less, or \
             set a higher `memory_limit`"
        );
        Self::failure(Status::Limit, text)
    }
}

impl Default for Reply {
    #[inline]
    fn default() -> Self {
        Self {
            status: Status::Done,
            misc: Bytes::default(),
            parts: Vec::new(),
            objects: Vec::new(),
        }
    }
}

/// Owned bytes that need no allocation when they are few.
pub(crate) struct Bytes {
    inline: [u8; INLINE],
    heap: Option<Scratch>,
    len: usize,
}

impl Bytes {
    /// Makes empty bytes this long, and returns the room for them.
    #[inline]
    pub(super) fn grow_inline(&mut self, len: u8) -> &mut [u8; INLINE] {
        self.len = len.into();
        &mut self.inline
    }

    /// Keeps the first `kept` bytes, of which there must be so many.
    #[inline]
    pub(crate) fn truncate(&mut self, kept: usize) {
        self.len = kept;
    }
}

impl Default for Bytes {
    #[inline]
    fn default() -> Self {
        Self { inline: [0; INLINE], heap: None, len: 0 }
    }
}

impl From<Scratch> for Bytes {
    fn from(bytes: Scratch) -> Self {
        Self { inline: [0; INLINE], len: bytes.len(), heap: Some(bytes) }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Scratch::from(bytes).into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.heap.as_ref().map_or(&self.inline[..], |heap| heap)[..self.len]
    }
}
