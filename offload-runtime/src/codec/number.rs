//! Numbers, which cross as little-endian bytes with no serde in between.

use std::convert::Infallible;

use super::malformed;
use crate::Result;
use crate::element::too_wide;

/// A type whose encoding has a fixed size.
pub trait Number: Sized {
    fn put(&self, out: &mut Vec<u8>);

    fn take(input: &mut &[u8]) -> Result<Self>;
}

macro_rules! fixed_width {
    ($($number:ty)*) => {$(
        impl Number for $number {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<Self> {
                let (bytes, rest) = input.split_first_chunk().ok_or_else(malformed)?;
                *input = rest;
                Ok(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}

fixed_width!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 f32 f64);

macro_rules! pointer_width {
    ($($number:ty as $wide:ty),*) => {$(
        impl Number for $number {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                (*self as $wide).put(out);
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<Self> {
                let wide = <$wide>::take(input)?;
                wide.try_into().map_err(|_| too_wide(wide.into(), size_of::<Self>()))
            }
        }
    )*};
}

pointer_width!(usize as u64, isize as i64);

impl Number for bool {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Result<Self> {
        u8::take(input)?.try_into().map_err(|_| malformed())
    }
}

impl Number for () {
    #[inline]
    fn put(&self, _: &mut Vec<u8>) {}

    #[inline]
    fn take(_: &mut &[u8]) -> Result<Self> {
        Ok(())
    }
}

impl Number for Infallible {
    fn put(&self, _: &mut Vec<u8>) {
        match *self {}
    }

    fn take(_: &mut &[u8]) -> Result<Self> {
        Err(malformed())
    }
}

/// Appends `bytes` and their length.
#[inline]
pub(super) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    bytes.len().put(out);
    out.extend_from_slice(bytes);
}

/// The inverse of [`put_bytes`].
#[inline]
pub(super) fn take_bytes<'de>(input: &mut &'de [u8]) -> Result<&'de [u8]> {
    let len = usize::take(input)?;
    input.split_off(..len).ok_or_else(malformed)
}

/// The inverse of [`put_bytes`], for text.
#[inline]
pub(super) fn take_str<'de>(input: &mut &'de [u8]) -> Result<&'de str> {
    str::from_utf8(take_bytes(input)?).map_err(|_| malformed())
}
