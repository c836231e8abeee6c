//! The content of a request and of its reply, whatever link carries them.
//!
//! A message is *misc data*, a byte string with no alignment, and a *table* of what travels beside it.
//! The table has a section for each kind of attachment, and misc data holds only indices into those.
//!
//! - *Parts* are large arrays, which links carry without looking inside and deliver aligned to
//!   [`PART_ALIGN`].
//! - [*Objects*](super::object) stay where they are, and only their names travel.
//! - *Descriptors* are written as parts that have no bytes, and read in the order in which they were written.

use std::borrow::Cow;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::memfd::BLOCK_ALIGN;
use super::memfd::spool::Spooled;
use super::object::ObjectName;
use super::scratch::Scratch;

/// COI's limit on misc data. More than this reaches a run function as one more buffer.
pub const MISC_LIMIT: usize = 32_768;

/// The alignment at which every link delivers a part.
pub const PART_ALIGN: usize = BLOCK_ALIGN;

/// How many parts of one message may be [spooled](Part::Spooled). Each may cost its reader a mapping.
pub const MOST_SPOOLED: usize = 256;

/// The bytes of a part, on the side that sends it.
pub enum Part<'a> {
    /// An argument that the caller lent.
    Borrowed(&'a [u8]),
    /// A value that was moved into the message.
    Owned(Box<dyn AsRef<[u8]> + Send + Sync>),
    /// A copy in shared memory, which a local link passes on where it lies.
    Spooled(Spooled),
    /// An open file, which only a local link can pass on.
    Descriptor(OwnedFd),
}

/// The descriptors among `parts`.
pub fn descriptors<'a>(parts: &'a [Part<'_>]) -> Vec<BorrowedFd<'a>> {
    let descriptor = |part: &'a Part<'_>| match part {
        Part::Descriptor(descriptor) => Some(descriptor.as_fd()),
        _ => None,
    };
    parts.iter().filter_map(descriptor).collect()
}

impl Part<'_> {
    /// One whose bytes others go on using.
    pub fn shared(bytes: Arc<Vec<u8>>) -> Self {
        struct Shared(Arc<Vec<u8>>);

        impl AsRef<[u8]> for Shared {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        Self::Owned(Box::new(Shared(bytes)))
    }

    /// The bytes to send.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Owned(owner) => (**owner).as_ref(),
            Self::Spooled(spooled) => spooled.bytes(),
            Self::Descriptor(_) => &[],
        }
    }

    /// Ends the borrow, by copying.
    pub fn into_owned(self) -> Part<'static> {
        match self {
            Self::Borrowed(bytes) => Part::Owned(Box::new(bytes.to_vec())),
            Self::Owned(owner) => Part::Owned(owner),
            Self::Spooled(spooled) => Part::Spooled(spooled),
            Self::Descriptor(descriptor) => Part::Descriptor(descriptor),
        }
    }
}

/// A message being written.
#[derive(Default)]
pub struct Message<'a> {
    /// The encoded values.
    pub misc: Scratch,
    /// The arrays that travel beside them, in order.
    pub parts: Vec<Part<'a>>,
    /// The objects that they refer to.
    pub objects: Vec<ObjectName>,
}

impl Message<'_> {
    /// The bytes of each part.
    #[inline]
    pub fn part_bytes(&self) -> Vec<&[u8]> {
        if self.parts.is_empty() {
            Vec::new()
        } else {
            self.parts.iter().map(Part::bytes).collect()
        }
    }

    /// Whether anything is attached to its misc data.
    #[inline]
    pub fn has_table(&self) -> bool {
        !(self.parts.is_empty() & self.objects.is_empty())
    }

    /// Makes it empty, and keeps its memory.
    #[inline]
    pub fn clear(&mut self) {
        self.misc.clear();
        // Clearing even an empty list of parts is a function call.
        if self.has_table() {
            self.parts.clear();
            self.objects.clear();
        }
    }
}

/// A copy of `bytes`, if there is memory for one.
pub fn try_copy(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len()).ok()?;
    copy.extend_from_slice(bytes);
    Some(copy)
}

/// How a call ended. For every status but `Done`, the reply's misc data is the reason, as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// The function returned.
    Done,
    /// The function panicked. The text is its location, a newline, and its message.
    Panicked,
    /// A value could not be encoded or decoded.
    Encoding,
    /// The function broke a rule of the API.
    Misuse,
    /// The sink ran out of something.
    Limit,
    /// The call was withdrawn before it started.
    Cancelled,
    /// Something that the sink needs could not be started or loaded.
    Launch,
    /// The function returned an `Err`, where its `Ok` was to stay in the sink.
    Returned,
}

impl Status {
    /// The status whose discriminant is `code`.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        use Status::*;
        [Done, Panicked, Encoding, Misuse, Limit, Cancelled, Launch, Returned]
            .get(usize::from(code))
            .copied()
    }
}

/// Why a run function has no result.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Anything but [`Status::Done`].
    pub status: Status,
    /// The reason, for the user.
    pub text: Cow<'static, str>,
}

impl Failure {
    /// A failure of this kind, for this reason.
    pub fn new(status: Status, text: impl Into<Cow<'static, str>>) -> Self {
        Self { status, text: text.into() }
    }
}

/// Why a message could not be sent on the channel, or its descriptors not be passed.
impl From<io::Error> for Failure {
    #[cold]
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::Unsupported => Self::new(Status::Misuse, error.to_string()),
            io::ErrorKind::Other => Self::new(Status::Limit, error.to_string()),
            _ => Self::new(Status::Cancelled, format!("the other side is out of reach: {error}")),
        }
    }
}

/// How an executable lays out numbers. Each side sends its own layout, and the callee converts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Aligned, so that it is written and read as one word: a read of two fresh writes stalls the CPU.
#[repr(align(2))]
pub struct Layout {
    /// Whether the most significant byte comes first.
    pub big_endian: bool,
    /// The size of `usize`, in bytes.
    pub word: u8,
}

impl Layout {
    /// This executable's layout.
    pub const NATIVE: Self =
        Self { big_endian: cfg!(target_endian = "big"), word: size_of::<usize>() as u8 };
}
