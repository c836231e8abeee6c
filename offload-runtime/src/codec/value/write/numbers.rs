//! Vectors and slices of bytes and floats, whose memory is in postcard's format already.

use std::any::TypeId;
use std::ptr;

use bytemuck::Pod;

use super::super::Fault;
use super::super::shape::Shape;
use super::super::tags::Tag;
use super::compound::Collection;
use super::{Notes, Place};

pub(super) struct Numbers<'a> {
    tag: Tag,
    count: usize,
    data: &'a [u8],
}

impl<'a> Numbers<'a> {
    /// The numbers in `elements`, if one copy can write them.
    #[inline]
    pub(super) fn of<I>(elements: &'a I) -> Option<Self> {
        // SAFETY: `elements` is an `I`.
        unsafe { Self::of_erased(typeid::of::<I>(), ptr::from_ref(elements).cast()) }
    }

    /// Apart from `of`, so that it is compiled once, not for each type of sequence.
    ///
    /// # Safety
    /// `elements` must point to a value of the type `id`, which is borrowed for `'a`.
    #[inline]
    unsafe fn of_erased(id: TypeId, elements: *const ()) -> Option<Self> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let bytes = Self::of_kind::<u8>(Tag::U8, id, elements);
            if cfg!(target_endian = "big") {
                return bytes;
            }
            bytes
                .or_else(|| Self::of_kind::<f32>(Tag::F32, id, elements))
                .or_else(|| Self::of_kind::<f64>(Tag::F64, id, elements))
        }
    }

    /// # Safety
    /// As for `of_erased`.
    #[inline]
    unsafe fn of_kind<T: Pod>(tag: Tag, id: TypeId, elements: *const ()) -> Option<Self> {
        // SAFETY: equal ids mean equal types, but for the reference's lifetime. That outlives `'a`,
        // for which the reference itself is borrowed.
        let numbers: &'a [T] = unsafe {
            if id == TypeId::of::<&Vec<T>>() {
                *elements.cast::<&Vec<T>>()
            } else if id == TypeId::of::<&[T]>() {
                *elements.cast::<&[T]>()
            } else {
                return None;
            }
        };
        Some(Self { tag, count: numbers.len(), data: bytemuck::cast_slice(numbers) })
    }

    pub(super) fn write<N: Notes>(self, place: Place<'_, '_, N>) -> Result<Shape, Fault> {
        Collection::begin(place, Tag::Seq, Some(self.count))?.fill(self.tag, self.count, self.data)
    }
}
