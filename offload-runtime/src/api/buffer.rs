//! Buffers: arrays that stay where they are used.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::thread::ThreadId;
use std::{fmt, process};

use bytemuck::Pod;
use offload_sink::function::Incoming;
use offload_sink::process::{Role, role};
use offload_sink::wire::object::Access;

use super::event::Event;
use super::process::Process;
use crate::codec::number::Number;
use crate::codec::{Arguments, Handle, WriteHandle, put_object, take_object};
use crate::element::Element;
use crate::error::report;
use crate::schedule::buffer::Store;
use crate::schedule::name::Name;
use crate::schedule::{check_may_call, event};
use crate::sync::thread_id;
use crate::{Error, ErrorKind, Result};

/// Every link gives a buffer whole pages, and no page is smaller.
const BUFFER_ALIGN: usize = 4096;

/// An array that functions take as `&Buffer<T>` or `&mut Buffer<T>`, and that moves only when it is
/// stale where it is needed. On the `local` engine it is shared memory, and never moves.
///
/// Calls that share a buffer are ordered by their access, across pipelines and processes: readers run
/// together, and a writer alone. A writer that fails or is cancelled *poisons* it, as does the death
/// of the sink with its only current copy. Calls and maps then fail with
/// [`Cancelled`](ErrorKind::Cancelled), until [`clear_poison`](Self::clear_poison).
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
    memory: Memory,
    len: usize,
    element: PhantomData<fn() -> T>,
}

enum Memory {
    InSource(Arc<Store>),
    /// In a sink, for the length of a call.
    Lent(*mut [u8], Parameter),
}

/// Which parameter of which running call a buffer was lent as.
#[derive(Clone, Copy, PartialEq)]
pub struct Parameter {
    thread: ThreadId,
    index: usize,
}

// SAFETY: lent bytes are reached only as `&self` or `&mut self` allows, as for a slice.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl<T: Pod> Buffer<T> {
    /// A buffer of `len` zeros.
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
        let store = Store::zeroed(layout.size(), Element::of::<T>())?;
        Ok(Self { memory: Memory::InSource(store), len, element: PhantomData })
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
    /// for a range outside it, or for a wait inside a reverse call.
    pub fn try_map(&self, range: impl RangeBounds<usize>) -> Result<&[T]> {
        // SAFETY: no writer is queued, and queueing one needs `&mut self`.
        self.elements(range, false).map(|elements| unsafe { &*elements })
    }

    /// Like [`map_mut`](Self::map_mut), for a range. Only that range becomes stale elsewhere.
    ///
    /// # Errors
    /// As for [`try_map`](Self::try_map).
    pub fn try_map_mut(&mut self, range: impl RangeBounds<usize>) -> Result<&mut [T]> {
        // SAFETY: nothing is queued, and queueing needs a borrow. A sink has `&mut self` only for a
        // buffer that was lent to be written.
        self.elements(range, true).map(|elements| unsafe { &mut *elements })
    }

    /// Queues a write of `data` from element `at`, behind the calls that use the buffer. In a sink, it
    /// happens at once.
    ///
    /// For a range outside the buffer, the event fails with [`Misuse`](ErrorKind::Misuse).
    pub fn write(&mut self, at: usize, data: &[T]) -> Event {
        operation(Name::BUFFER_WRITE, || {
            let range = self.check(at..at.saturating_add(data.len()))?;
            let Ok(store) = self.store() else {
                return self
                    .try_map_mut(range)
                    .map(|elements| elements.copy_from_slice(data))
                    .map(|()| None);
            };
            // SAFETY: `&mut self` shows that no mapping is in use.
            unsafe { store.write(Self::in_bytes(range).start, bytemuck::cast_slice(data)) }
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
            let (Ok(store), Ok(source)) = (self.store(), from.store()) else {
                self.try_map_mut(to)?.copy_from_slice(from.try_map(range)?);
                return Ok(None);
            };
            // SAFETY: `&mut self` shows that no mapping of this buffer is in use.
            Ok(Some(unsafe {
                store.copy_from(Self::in_bytes(to).start, source, Self::in_bytes(range))
            }))
        })
    }

    /// Queues the transfer of whatever is stale in `to`, which overlaps with the calls that run there.
    pub fn prefetch(&self, to: &Process) -> Event {
        operation(Name::BUFFER_PREFETCH, || Ok(Some(self.store()?.prefetch(to.0.clone()))))
    }

    /// Waits for the queued calls, and makes a poisoned buffer usable again.
    ///
    /// What a failed writer had written may remain, and what was lost has older values.
    ///
    /// # Panics
    /// If it would have to wait inside a reverse call.
    #[track_caller]
    pub fn clear_poison(&mut self) {
        if let Ok(Err(error)) = self.store().map(|store| store.clear_poison()) {
            panic!("{error}");
        }
    }

    pub(super) fn store(&self) -> Result<&Arc<Store>> {
        match &self.memory {
            Memory::InSource(store) if role() == Role::Source => Ok(store),
            Memory::InSource(store) => check_may_call("using a buffer").map(|()| store),
            Memory::Lent(..) => Err(super::stays_in_the_sink()),
        }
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

    /// A valid, aligned pointer to a range of the elements, which is current.
    fn elements(&self, range: impl RangeBounds<usize>, writes: bool) -> Result<*mut [T]> {
        let range = self.check(range)?;
        let bytes = Self::in_bytes(range.clone());
        let start = match &self.memory {
            Memory::InSource(store) => store.map(bytes.clone(), writes)?.cast::<u8>(),
            Memory::Lent(all, _) => all.cast::<u8>().wrapping_add(bytes.start),
        };
        let start = if bytes.is_empty() { NonNull::dangling().as_ptr() } else { start.cast() };
        Ok(ptr::slice_from_raw_parts_mut(start, range.len()))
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

impl<T: Pod> Handle for Buffer<T> {
    type Receipt = Parameter;

    #[inline]
    fn attach(&self, access: Access, arguments: &mut Arguments<'_>) -> Result<()> {
        put_object(self.store()?.clone(), access, arguments);
        self.len.put(&mut arguments.message.misc);
        Ok(())
    }

    #[inline(always)]
    unsafe fn receive(access: Access, request: &mut Incoming<'_>) -> Result<(Self, Parameter)> {
        let (index, _) = take_object(access, request)?;
        let len = usize::take(&mut request.misc)?;
        let bytes = offload_sink::function::Object::take_memory(request.objects, index);
        let fits = |bytes: &*mut [u8]| {
            Some(bytes.len()) == len.checked_mul(size_of::<T>())
                && (bytes.is_empty() || bytes.cast::<T>().is_aligned())
        };
        let unlike =
            || Error::new(ErrorKind::Encoding, "a buffer's elements have another size in the sink");
        let parameter = Parameter { thread: thread_id(), index };
        let memory = Memory::Lent(bytes.filter(fits).ok_or_else(unlike)?, parameter);
        Ok((Self { memory, len, element: PhantomData }, parameter))
    }

    #[inline(always)]
    fn give_back(self, parameter: Parameter) -> Result<()> {
        match self.memory {
            Memory::Lent(_, own) if own == parameter => Ok(()),
            Memory::Lent(_, own) if own.thread == parameter.thread => Err(Error::misuse(
                "it swapped two `Buffer`s; swap them in the caller, or swap their contents",
            )),
            // The lent one is elsewhere, and could outlive its memory.
            _ => {
                report(format_args!("a `Buffer` was moved out of the call that it was lent to"));
                process::abort()
            }
        }
    }
}

impl<T: Pod> WriteHandle for Buffer<T> {}
