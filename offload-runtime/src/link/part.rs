//! Parts, as they are written for a link and read from one.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use offload_sink::wire::memfd::copy::copy_slice;
use offload_sink::wire::memfd::spool::Spooled;
use offload_sink::wire::message::Part;

use super::shm;

/// For fewer bytes, a second copy costs less than a place in the spool.
const SMALLEST_SPOOLED: usize = 64 << 10;

/// A part that is being filled, in the place from which it travels fastest.
pub(crate) enum PartWriter {
    Spooled(Spooled),
    Private(Vec<u8>),
}

impl PartWriter {
    /// `None` if there is no memory for so many bytes.
    pub(crate) fn with_capacity(capacity: usize) -> Option<Self> {
        if let Some(spooled) =
            (capacity >= SMALLEST_SPOOLED).then(|| shm::spool(capacity)).flatten()
        {
            return Some(Self::Spooled(spooled));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(capacity).ok().map(|()| Self::Private(bytes))
    }

    /// A part that holds `bytes`, if there is memory for one.
    pub(crate) fn copy_of(bytes: &[u8]) -> Option<Part<'static>> {
        let mut part = Self::with_capacity(bytes.len())?;
        part.extend(bytes);
        Some(part.finish())
    }

    /// How many more bytes fit.
    pub(crate) fn room(&self) -> usize {
        match self {
            Self::Spooled(spooled) => spooled.room(),
            Self::Private(own) => own.capacity() - own.len(),
        }
    }

    /// Appends `bytes`, which must fit.
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        match self {
            Self::Spooled(spooled) => spooled.extend(bytes),
            Self::Private(own) => own.extend_from_slice(bytes),
        }
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        match self {
            Self::Spooled(spooled) => spooled.truncate(len),
            Self::Private(own) => own.truncate(len),
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Spooled(spooled) => spooled.bytes(),
            Self::Private(own) => own,
        }
    }

    pub(crate) fn finish(self) -> Part<'static> {
        match self {
            Self::Spooled(spooled) => Part::Spooled(spooled),
            Self::Private(own) => Part::Owned(Box::new(own)),
        }
    }
}

/// A part of a reply. It may lie in memory that a faulty sink still writes, so it is only copied.
///
/// # Safety
/// If `copy_to` returns, it has initialized every byte of its argument.
pub(crate) unsafe trait Received: Send {
    fn len(&self) -> usize;

    /// Initializes all of `into` with the bytes from `at` on, of which there must be enough.
    fn copy_to(&self, at: usize, into: &mut [MaybeUninit<u8>]);

    /// All of it, where the sink cannot change it. `None` if there is no memory for that.
    fn private(&self) -> Option<&[u8]>;

    /// The open file that it stands for, once.
    fn take_descriptor(&self) -> Option<OwnedFd> {
        None
    }
}

/// The descriptors of a reply, as the parts that follow its others.
pub(crate) fn received_descriptors(
    descriptors: impl IntoIterator<Item = OwnedFd>,
) -> impl Iterator<Item = Box<dyn Received>> {
    descriptors.into_iter().map(|it| Box::new(Descriptor(Cell::new(Some(it)))) as _)
}

struct Descriptor(Cell<Option<OwnedFd>>);

// SAFETY: `copy_to` returns only if there is nothing to initialize.
unsafe impl Received for Descriptor {
    fn len(&self) -> usize {
        0
    }

    fn copy_to(&self, _: usize, into: &mut [MaybeUninit<u8>]) {
        assert!(into.is_empty());
    }

    fn private(&self) -> Option<&[u8]> {
        Some(&[])
    }

    fn take_descriptor(&self) -> Option<OwnedFd> {
        self.0.take()
    }
}

// SAFETY: `copy_slice` fills the whole slice, or panics.
unsafe impl<T: AsRef<[u8]> + Send> Received for T {
    fn len(&self) -> usize {
        self.as_ref().len()
    }

    fn copy_to(&self, at: usize, into: &mut [MaybeUninit<u8>]) {
        copy_slice(&self.as_ref()[at..][..into.len()], into);
    }

    fn private(&self) -> Option<&[u8]> {
        Some(self.as_ref())
    }
}
