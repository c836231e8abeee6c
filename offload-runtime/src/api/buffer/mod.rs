//! Buffers: arrays that stay where they are used.

mod crossing;
mod memory;
mod part;

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::ptr::{self, NonNull};

use bytemuck::Pod;
use offload_sink::process::{Role, role};

use self::memory::Memory;
pub use self::part::{BufferSlice, BufferSliceMut};
use super::event::Event;
use super::process::Process;
use crate::element::Element;
use crate::schedule::buffer::Owner;
use crate::schedule::name::Name;
use crate::schedule::{check_may_call, event};
use crate::{Error, ErrorKind, Result};

/// Every link gives a buffer whole pages, and no page is smaller.
const BUFFER_ALIGN: usize = 4096;

/// An array that functions take as `&Buffer<T>` or `&mut Buffer<T>`, and that moves only when it is
/// stale where it is needed. On the `local` engine it is shared memory, and never moves. It may also lie
/// inside a serde parameter, and then has that parameter's access.
///
/// Calls that share a buffer are ordered by their access, across pipelines and processes: readers run
/// together, and a writer alone. A writer that fails or is cancelled *poisons* it, as does the death
/// of the sink with its only current copy. Calls and maps then fail with
/// [`Cancelled`](ErrorKind::Cancelled), until [`clear_poison`](Self::clear_poison). Order, staleness and poison
/// all go by range, so [parts](Self::slice_mut) that do not overlap are independent.
///
/// ```
/// use offload::{Buffer, offload};
///
/// #[offload]
/// fn double(values: &mut Buffer<f32>) {
///     values.map_mut().iter_mut().for_each(|value| *value *= 2.0);
/// }
///
/// let mut values = Buffer::from_slice(&[1.0, 2.0])?;
/// double_call(&mut values).enqueue();
/// double_call(&mut values).enqueue();
/// assert_eq!(values.map(), [4.0, 8.0]); // waits for both
/// # Ok::<(), offload::Error>(())
/// ```
pub struct Buffer<T: Pod> {
    pub(super) memory: Memory,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    /// A buffer of `len` zeros. A range takes memory in a process only once it is used there.
    ///
    /// # Errors
    /// [`Limit`](ErrorKind::Limit) if there is not that much memory, or `T` is aligned to more than
    /// 4,096 bytes. [`Misuse`](ErrorKind::Misuse) in a sink.
    pub fn zeroed(len: usize) -> Result<Self> {
        if role() != Role::Source {
            check_may_call("making a buffer")?;
        }
        let layout = std::alloc::Layout::array::<T>(len).ok().filter(|l| l.align() <= BUFFER_ALIGN);
        let layout = layout.ok_or_else(|| {
            let (size, align) = (size_of::<T>(), align_of::<T>());
            let text = format!(
                "cannot make a buffer of {len} elements of size {size} and alignment {align}"
            );
            Error::new(ErrorKind::Limit, text)
        })?;
        Ok(Self::new(Memory::whole(Owner::zeroed(layout.size(), Element::of::<T>())?), len))
    }

    /// A buffer that holds a copy of `data`.
    ///
    /// # Errors
    /// As for [`zeroed`](Self::zeroed).
    pub fn from_slice(data: &[T]) -> Result<Self> {
        let mut buffer = Self::zeroed(data.len())?;
        buffer.write(0, data).inner.result().transpose()?;
        Ok(buffer)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements. In the source, this waits for the queued writers, and fetches what is stale.
    ///
    /// # Panics
    /// Where [`try_map`](Self::try_map) fails.
    #[track_caller]
    pub fn map(&self) -> &[T] {
        match self.try_map(..) {
            Ok(elements) => elements,
            Err(error) => panic!("{error}"),
        }
    }

    /// The elements, to change. In the source, this waits for the queued readers too.
    ///
    /// # Panics
    /// Where [`try_map_mut`](Self::try_map_mut) fails.
    #[track_caller]
    pub fn map_mut(&mut self) -> &mut [T] {
        match self.try_map_mut(..) {
            Ok(elements) => elements,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`map`](Self::map), for a range of the elements. Only that range is fetched.
    ///
    /// # Errors
    /// [`Cancelled`](ErrorKind::Cancelled) if the buffer is poisoned. [`Misuse`](ErrorKind::Misuse)
    /// for a range outside it, or for a wait inside a reverse call. [`Limit`](ErrorKind::Limit) if there is no
    /// memory for the range.
    pub fn try_map(&self, range: impl RangeBounds<usize>) -> Result<&[T]> {
        let range = self.check(range)?;
        let start = self.memory.map(Self::in_bytes(range.clone()))?;
        // SAFETY: the elements are valid and aligned, and nothing writes them while `self` is borrowed.
        Ok(unsafe { &*Self::elements(start, range.len()) })
    }

    /// Like [`map_mut`](Self::map_mut), for a range. Only that range becomes stale elsewhere.
    ///
    /// # Errors
    /// As for [`try_map`](Self::try_map).
    pub fn try_map_mut(&mut self, range: impl RangeBounds<usize>) -> Result<&mut [T]> {
        let range = self.check(range)?;
        let start = self.memory.map_mut(Self::in_bytes(range.clone()))?;
        // SAFETY: the elements are valid and aligned, and nothing else uses them while `self` is borrowed.
        Ok(unsafe { &mut *Self::elements(start, range.len()) })
    }

    /// Queues a write of `data` from element `at`, behind the calls that use the buffer. In a sink, it
    /// happens at once.
    ///
    /// For a range outside the buffer, the event fails with [`Misuse`](ErrorKind::Misuse).
    pub fn write(&mut self, at: usize, data: &[T]) -> Event {
        operation(Name::BUFFER_WRITE, || {
            let range = self.check(at..at.saturating_add(data.len()))?;
            if self.memory.is_lent() {
                self.try_map_mut(range)?.copy_from_slice(data);
                return Ok(None);
            }
            let region = self.memory.region_mut()?;
            // SAFETY: `region_mut` shows that no mapping is in use.
            unsafe { region.write(Self::in_bytes(range).start, bytemuck::cast_slice(data)) }
        })
    }

    /// Queues a copy of `range` of `from` to element `at`, behind the calls that use either buffer. In
    /// a sink, it happens at once.
    ///
    /// For a range outside either buffer, the event fails with [`Misuse`](ErrorKind::Misuse).
    pub fn copy_from(&mut self, at: usize, from: &Self, range: Range<usize>) -> Event {
        operation(Name::BUFFER_COPY, || {
            let range = from.check(range)?;
            let to = self.check(at..at.saturating_add(range.len()))?;
            if self.memory.is_lent() {
                self.try_map_mut(to)?.copy_from_slice(from.try_map(range)?);
                return Ok(None);
            }
            let (region, source) = (self.memory.region_mut()?, from.memory.region()?);
            // SAFETY: `region_mut` shows that no mapping of this buffer is in use.
            Ok(Some(unsafe {
                region.copy_from(Self::in_bytes(to).start, &source, Self::in_bytes(range))
            }))
        })
    }

    /// Queues the transfer of whatever is stale in `to`, which overlaps with the calls that run there.
    pub fn prefetch(&self, to: &Process) -> Event {
        operation(Name::BUFFER_PREFETCH, || Ok(Some(self.memory.region()?.prefetch(to.0.clone()))))
    }

    /// Says that the contents no longer matter, so that they need not move to the next call. This is queued
    /// behind the calls that use the buffer. It then holds zeros or its own earlier values, and keeps any poison.
    pub fn discard(&mut self) -> &mut Self {
        // Where it fails, it does nothing, and the next use gets the same error.
        if let Ok(region) = self.memory.region_mut() {
            // SAFETY: `region_mut` shows that no mapping is in use.
            unsafe { region.discard() };
        }
        self
    }

    /// Waits for the queued calls, and makes a poisoned buffer usable again.
    ///
    /// What a failed writer had written may remain, and what was lost has older values.
    ///
    /// # Panics
    /// If it would have to wait inside a reverse call.
    #[track_caller]
    pub fn clear_poison(&mut self) {
        if let Ok(Err(error)) = self.memory.region().map(|region| region.clear_poison()) {
            panic!("{error}");
        }
    }

    #[inline]
    fn new(memory: Memory, len: usize) -> Self {
        Self { memory, len, element: PhantomData }
    }

    fn check(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&before) => before as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if start > end || end > self.len as u128 {
            let len = self.len;
            return Err(Error::misuse(format!(
                "the range {start}..{end} is outside a buffer of {len} elements"
            )));
        }
        Ok(start as usize..end as usize)
    }

    fn in_bytes(range: Range<usize>) -> Range<usize> {
        range.start * size_of::<T>()..range.end * size_of::<T>()
    }

    /// `len` elements from `start`, which may be anywhere if they have no bytes.
    fn elements(start: *mut u8, len: usize) -> *mut [T] {
        let is_empty = len == 0 || size_of::<T>() == 0;
        ptr::slice_from_raw_parts_mut(
            if is_empty { NonNull::dangling().as_ptr() } else { start.cast() },
            len,
        )
    }
}

/// The event of an operation that was refused, done at once (`None`), or queued.
fn operation(name: Name, start: impl FnOnce() -> Result<Option<event::Event>>) -> Event {
    Event::new(match start() {
        Ok(Some(event)) => event,
        ended => {
            event::Event::ended(name, ended.map(drop).map_err(|error| error.in_call(name.text())))
        }
    })
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish_non_exhaustive()
    }
}
