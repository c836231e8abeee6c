//! The bytes of an array in a message, and the one copy that takes them out.

use std::mem::MaybeUninit;
use std::slice;

use bytemuck::Pod;
use offload_sink::wire::memfd::copy::copy_slice;
use rustix::mm::{Advice, madvise};

use crate::link::Received;
use crate::{Error, ErrorKind, Result};

const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Span<'a> {
    /// In memory that nothing changes.
    Private(&'a [u8]),
    /// In a part of a reply.
    Received { part: &'a dyn Received, at: usize, len: usize },
}

impl<'a> Span<'a> {
    pub(super) const EMPTY: Self = Self::Private(&[]);

    pub(super) fn of(part: &'a dyn Received) -> Self {
        Self::Received { part, at: 0, len: part.len() }
    }

    pub(super) fn len(self) -> usize {
        match self {
            Self::Private(bytes) => bytes.len(),
            Self::Received { len, .. } => len,
        }
    }

    /// Takes `count` bytes off the front, if there are so many.
    pub(super) fn split_off(&mut self, count: usize) -> Option<Self> {
        match self {
            Self::Private(bytes) => bytes.split_off(..count).map(Self::Private),
            Self::Received { part, at, len } => {
                let front = Self::Received { part: *part, at: *at, len: count };
                (*len, *at) = (len.checked_sub(count)?, *at + count);
                Some(front)
            }
        }
    }

    /// The bytes, where nothing changes them.
    pub(super) fn borrow(self) -> Result<&'a [u8]> {
        match self {
            Self::Private(bytes) => Ok(bytes),
            Self::Received { part, at, len } => {
                Ok(&part.private().ok_or_else(|| out_of_memory(part.len()))?[at..at + len])
            }
        }
    }

    /// Fills `elements`, which has this size.
    pub(super) fn copy_to<T: Pod>(self, elements: &mut [T]) {
        let (start, size) = (elements.as_mut_ptr().cast(), size_of_val(elements));
        // SAFETY: only initialized bytes are written, and any bytes are a valid `Pod`.
        self.initialize(unsafe { slice::from_raw_parts_mut(start, size) });
    }

    /// Copies `count` elements, which have this size, with no zeroing.
    pub(super) fn to_vec<T: Pod>(self, count: usize) -> Result<Vec<T>> {
        let size = self.len();
        assert_eq!(Some(size), count.checked_mul(size_of::<T>()));
        let mut elements = Vec::<T>::new();
        elements.try_reserve_exact(count).map_err(|_| out_of_memory(size))?;
        // SAFETY: the vector has room for `count` elements, which are `size` bytes. All of them are
        // initialized, and any bytes are a valid `Pod`.
        unsafe {
            let room = slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size);
            ask_for_huge_pages(room);
            self.initialize(room);
            elements.set_len(count);
        }
        Ok(elements)
    }

    /// Writes every byte of `room`, or panics.
    fn initialize(self, room: &mut [MaybeUninit<u8>]) {
        assert_eq!(room.len(), self.len());
        match self {
            Self::Private(bytes) => copy_slice(bytes, room),
            Self::Received { part, at, .. } => part.copy_to(at, room),
        }
    }
}

/// Faulting fresh memory in by small pages takes several times as long as the copy that fills it.
fn ask_for_huge_pages(room: &mut [MaybeUninit<u8>]) {
    if room.len() >= 2 * HUGE_PAGE {
        let skipped = room.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let pages = room[skipped..].as_chunks_mut::<HUGE_PAGE>().0.as_flattened_mut();
        // SAFETY: the advice changes no content. A kernel without huge pages refuses it.
        let _ = unsafe { madvise(pages.as_mut_ptr().cast(), pages.len(), Advice::LinuxHugepage) };
    }
}

#[cold]
pub(super) fn out_of_memory(size: usize) -> Error {
    Error::new(ErrorKind::Limit, format!("there is no memory for an array of {size} bytes"))
}
