//! Telling numbers, and slices of them, by their types. An optimized build does it as it compiles.

use std::any::TypeId;
use std::ptr;

use super::super::bytes::{Output, zigzag};
use super::super::run::width;
use super::super::tags::Tag;

/// Expands `$each!(type, tag, function that gives its bits)` for each, with the commonest first.
macro_rules! for_each_number {
    ($each:ident) => {
        $each!(f64, F64, f64::to_bits);
        $each!(f32, F32, f32::to_bits);
        $each!(u8, U8, |n| n);
        $each!(u32, U32, |n| n);
        $each!(u64, U64, |n| n);
        $each!(usize, U64, |n| n as u64);
        $each!(i32, I32, i32::cast_unsigned);
        $each!(i64, I64, i64::cast_unsigned);
        $each!(u16, U16, |n| n);
        $each!(i16, I16, i16::cast_unsigned);
        $each!(i8, I8, i8::cast_unsigned);
        $each!(isize, I64, |n| n as u64);
    };
}

/// One number, as a run holds it. It fits two registers.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub(super) tag: Tag,
    pub(super) bits: u64,
}

impl Number {
    /// `value`, if it is a number or a reference to one.
    #[inline]
    pub(super) fn of<T: ?Sized>(value: &T) -> Option<Self> {
        // SAFETY: `value` is a `T`.
        unsafe { Self::of_erased(typeid::of::<T>(), ptr::from_ref(value).cast()) }
    }

    /// Apart from `of`, so that a debug build compiles it once, not for each type.
    ///
    /// # Safety
    /// `value` must point to a value of the type `id`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn of_erased(id: TypeId, value: *const ()) -> Option<Self> {
        macro_rules! try_as {
            ($number:ty, $tag:ident, $bits:expr) => {
                let is_bare = id == TypeId::of::<$number>();
                if is_bare || id == TypeId::of::<&$number>() {
                    // SAFETY: equal ids mean equal types, but for the reference's lifetime.
                    let number = unsafe {
                        if is_bare { *value.cast::<$number>() } else { **value.cast::<&$number>() }
                    };
                    return Some(Self { tag: Tag::$tag, bits: $bits(number).into() });
                }
            };
        }
        for_each_number!(try_as);
        None
    }

    #[inline]
    pub(super) fn width(self) -> usize {
        width(self.tag).unwrap_or(0)
    }

    /// Writes it in postcard's format.
    pub(super) fn write(self, out: &mut Output<'_>) {
        let spare_bits = 64 - 8 * self.width();
        match self.tag {
            Tag::U16 | Tag::U32 | Tag::U64 => out.varint(self.bits),
            Tag::I16 | Tag::I32 | Tag::I64 => {
                out.varint(zigzag((self.bits << spare_bits).cast_signed() >> spare_bits));
            }
            _ => out.low_bytes(self.bits, self.width()),
        }
    }
}

/// Numbers whose memory is a run already.
#[derive(Clone, Copy)]
pub(super) struct Numbers<'a> {
    pub(super) tag: Tag,
    pub(super) count: usize,
    pub(super) data: &'a [u8],
}

impl<'a> Numbers<'a> {
    /// The numbers in `elements`, if it is a reference to a vector or a slice of them.
    #[inline]
    pub(super) fn of<I>(elements: &'a I) -> Option<Self> {
        // SAFETY: `elements` is an `I`.
        unsafe { Self::of_erased(typeid::of::<I>(), ptr::from_ref(elements).cast()) }
    }

    /// # Safety
    /// `elements` must point to a value of the type `id`, which is borrowed for `'a`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn of_erased(id: TypeId, elements: *const ()) -> Option<Self> {
        macro_rules! try_as {
            ($number:ty, $tag:ident, $bits:expr) => {
                let is_vector = id == TypeId::of::<&Vec<$number>>();
                if is_vector || id == TypeId::of::<&[$number]>() {
                    // SAFETY: equal ids mean equal types, but for the reference's lifetime. That outlives
                    // `'a`, for which the reference itself is borrowed.
                    let numbers: &'a [$number] = unsafe {
                        if is_vector { *elements.cast::<&Vec<$number>>() } else { *elements.cast::<&[$number]>() }
                    };
                    let (size, width) = (size_of::<$number>(), size_of_val(&$bits(0 as $number)));
                    let is_run = size == 1 || (size == width && cfg!(target_endian = "little"));
                    let data = bytemuck::cast_slice(numbers);
                    return is_run.then_some(Self { tag: Tag::$tag, count: numbers.len(), data });
                }
            };
        }
        for_each_number!(try_as);
        None
    }

    /// Whether that is postcard's format too.
    #[inline]
    pub(super) fn is_postcard(&self) -> bool {
        matches!(self.tag, Tag::U8 | Tag::I8 | Tag::F32 | Tag::F64)
    }
}
