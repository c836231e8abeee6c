//! Parts of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range, RangeBounds};

use bytemuck::Pod;

use super::Buffer;

impl<T: Pod> Buffer<T> {
    /// A part to read, which is a buffer that starts at 0. A call that takes it waits only for the writers
    /// of that range, and only that range moves.
    ///
    /// # Panics
    /// For a range outside the buffer.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> BufferSlice<'_, T> {
        let range = self.expect_inside(range);
        // SAFETY: the range is inside, and the guard lends the part only by `&`.
        let memory = unsafe { self.memory.part(Self::in_bytes(range.clone())) };
        BufferSlice(Self::new(memory, range.len()), PhantomData)
    }

    /// A part to write. Calls that write parts which do not overlap run at the same time, and one that fails
    /// poisons only its part.
    ///
    /// ```
    /// use offload::{Buffer, Engine, Process, offload};
    ///
    /// #[offload]
    /// fn fill(part: &mut Buffer<u8>, value: u8) {
    ///     part.map_mut().fill(value);
    /// }
    ///
    /// let (a, b) = (Process::new(&Engine::local())?, Process::new(&Engine::local())?);
    /// let mut x = Buffer::zeroed(4)?;
    /// fill_call(x.slice_mut(..2).discard(), 1).on(&a).enqueue();
    /// fill_call(x.slice_mut(2..).discard(), 2).on(&b).enqueue();
    /// assert_eq!(x.map(), [1, 1, 2, 2]);
    /// # Ok::<(), offload::Error>(())
    /// ```
    ///
    /// If the part is swapped out of its guard, this buffer gives [`Misuse`](crate::ErrorKind::Misuse) until
    /// the part is dropped. In a sink, a part that outlives its call ends the sink.
    ///
    /// # Panics
    /// For a range outside the buffer.
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> BufferSliceMut<'_, T> {
        let range = self.expect_inside(range);
        // SAFETY: the range is inside.
        let memory = unsafe { self.memory.part_mut(Self::in_bytes(range.clone())) };
        BufferSliceMut(Self::new(memory, range.len()), PhantomData)
    }

    #[track_caller]
    fn expect_inside(&self, range: impl RangeBounds<usize>) -> Range<usize> {
        match self.check(range) {
            Ok(range) => range,
            Err(error) => panic!("{error}"),
        }
    }
}

/// A part of a buffer, from [`Buffer::slice`].
pub struct BufferSlice<'a, T: Pod>(Buffer<T>, PhantomData<&'a Buffer<T>>);

/// A part of a buffer, from [`Buffer::slice_mut`].
pub struct BufferSliceMut<'a, T: Pod>(Buffer<T>, PhantomData<&'a mut Buffer<T>>);

macro_rules! guards {
    ($($guard:ident)*) => {$(
        impl<T: Pod> Deref for $guard<'_, T> {
            type Target = Buffer<T>;

            fn deref(&self) -> &Buffer<T> {
                &self.0
            }
        }

        impl<T: Pod> fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($guard)).field("len", &self.0.len).finish_non_exhaustive()
            }
        }
    )*};
}

guards!(BufferSlice BufferSliceMut);

impl<T: Pod> DerefMut for BufferSliceMut<'_, T> {
    fn deref_mut(&mut self) -> &mut Buffer<T> {
        &mut self.0
    }
}

/// It keeps the buffer borrowed until it is dropped, so that a use before then is a compile error.
impl<T: Pod> Drop for BufferSliceMut<'_, T> {
    fn drop(&mut self) {}
}
