//! postcard's encodings of numbers and strings.

use std::fmt::{self, Display};
use std::{mem, panic, ptr, str};

use super::Fault;

/// The longest varint of 64 bits.
const MAX_VARINT: usize = 10;

/// What an [`Output`] unwinds with when it cannot grow to so many bytes. A result would slow each write.
pub(crate) struct NoMemory(pub(super) usize);

impl NoMemory {
    #[cold]
    pub(super) fn raise(self) -> ! {
        panic::resume_unwind(Box::new(self))
    }
}

/// Appends to a vector, and takes it all back when dropped, unless told to `keep` it.
pub(crate) struct Output<'a> {
    /// Moved out of `home`, which saves an indirection on each write.
    bytes: Vec<u8>,
    start: usize,
    home: &'a mut Vec<u8>,
    kept: bool,
}

impl<'a> Output<'a> {
    #[inline]
    pub(super) fn new(home: &'a mut Vec<u8>) -> Self {
        Self { start: home.len(), bytes: mem::take(home), home, kept: false }
    }

    #[inline]
    pub(super) fn keep(&mut self) {
        self.kept = true;
    }

    pub(super) fn written(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub(super) fn position(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(super) fn byte(&mut self, byte: u8) {
        self.array([byte]);
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self, array: [u8; N]) {
        let (end, length) = self.room(N);
        // SAFETY: there is room for `N` bytes, which are written before they are counted.
        unsafe {
            end.cast::<[u8; N]>().write(array);
            self.bytes.set_len(length + N);
        }
    }

    #[inline]
    pub(super) fn varint(&mut self, number: u64) {
        let (end, length) = self.room(MAX_VARINT);
        // SAFETY: there is room for any varint, and only the bytes written are counted.
        unsafe { self.bytes.set_len(length + write_varint(end, number)) }
    }

    pub(super) fn wide_varint(&mut self, mut number: u128) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    /// Writes the first `width` bytes of `bits`, in little-endian order.
    #[inline]
    pub(super) fn low_bytes(&mut self, bits: u64, width: usize) {
        let (end, length) = self.room(size_of::<u64>());
        // SAFETY: there is room for all the bytes, and no more than those are counted.
        unsafe {
            end.cast::<[u8; 8]>().write(bits.to_le_bytes());
            self.bytes.set_len(length + width.min(size_of::<u64>()));
        }
    }

    /// What has been written from `position` on.
    pub(super) fn since(&self, position: usize) -> &[u8] {
        &self.bytes[position..]
    }

    pub(super) fn rewind(&mut self, position: usize) {
        self.bytes.truncate(position);
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.room(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// Writes a length, and then the bytes.
    #[inline]
    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        let count = bytes.len();
        let (end, length) = self.room(MAX_VARINT + count);
        // SAFETY: there is room for any varint and `count` bytes, and only the bytes written are
        // counted. `bytes` cannot lie in the vector, which is borrowed mutably.
        unsafe {
            let prefix = write_varint(end, count as u64);
            copy(bytes, end.add(prefix));
            self.bytes.set_len(length + prefix + count);
        }
    }

    /// Writes `text` like a string, formatting it only once.
    pub(super) fn display(&mut self, text: &dyn Display) -> Result<(), Fault> {
        struct Append<'a>(&'a mut Vec<u8>);
        impl fmt::Write for Append<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.extend_from_slice(text.as_bytes());
                Ok(())
            }
        }
        let start = self.position();
        fmt::write(&mut Append(&mut self.bytes), format_args!("{text}"))
            .map_err(|_| Fault::new("its `Display` returned an error"))?;
        let end = self.position();
        self.varint((end - start) as u64);
        let prefix = self.position() - end;
        self.bytes[start..].rotate_right(prefix);
        Ok(())
    }

    /// Replaces the first byte written with `byte`, the length of `bytes`, and `bytes`.
    pub(super) fn replace_first_byte(&mut self, byte: u8, bytes: &[u8]) {
        let end = self.position();
        self.bytes[self.start] = byte;
        self.bytes(bytes);
        let added = self.position() - end;
        self.bytes[self.start + 1..].rotate_right(added);
    }

    /// Makes room for `count` bytes. Returns where they go, and the length so far.
    #[inline]
    fn room(&mut self, count: usize) -> (*mut u8, usize) {
        let length = self.bytes.len();
        if self.bytes.capacity() - length < count {
            self.grow(count);
        }
        (self.bytes.as_mut_ptr().wrapping_add(length), length)
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, count: usize) {
        // The slack is for the arguments that follow, so that they do not double a huge vector.
        if self.bytes.try_reserve(count.saturating_add(256)).is_err() {
            NoMemory(self.bytes.len().saturating_add(count)).raise();
        }
    }
}

impl Drop for Output<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.kept {
            self.bytes.truncate(self.start);
        }
        mem::swap(self.home, &mut self.bytes);
    }
}

/// Returns how many bytes it wrote.
///
/// # Safety
/// `to` must have room for `MAX_VARINT` bytes.
#[inline]
unsafe fn write_varint(to: *mut u8, mut number: u64) -> usize {
    let mut count = 0;
    // SAFETY: each byte takes seven of the 64 bits, so there are at most ten.
    unsafe {
        while number >= 0x80 {
            to.add(count).write(number as u8 | 0x80);
            number >>= 7;
            count += 1;
        }
        to.add(count).write(number as u8);
    }
    count + 1
}

/// Copies `bytes`, and spares a string of a word or two the call to `memcpy`.
///
/// # Safety
/// `to` must have room for `bytes`, and not overlap it.
#[inline]
unsafe fn copy(bytes: &[u8], to: *mut u8) {
    let (from, count) = (bytes.as_ptr(), bytes.len());
    // SAFETY: every copy lies within the first `count` bytes of both.
    unsafe {
        if (8..=16).contains(&count) {
            ptr::copy_nonoverlapping(from, to, 8);
            ptr::copy_nonoverlapping(from.add(count - 8), to.add(count - 8), 8);
        } else {
            ptr::copy_nonoverlapping(from, to, count);
        }
    }
}

/// Maps signed numbers near zero to small unsigned ones.
#[inline]
pub(super) fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

pub(super) fn wide_zigzag(number: i128) -> u128 {
    ((number << 1) ^ (number >> 127)) as u128
}

/// The bytes that are still to be read.
pub(crate) struct Input<'de>(&'de [u8]);

impl<'de> Input<'de> {
    #[inline]
    pub(super) fn new(bytes: &'de [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub(super) fn rest(&self) -> &'de [u8] {
        self.0
    }

    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Result<&'de [u8], Fault> {
        let (taken, rest) = self.0.split_at_checked(count).ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8, Fault> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    pub(super) fn bool(&mut self) -> Result<bool, Fault> {
        match self.byte()? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(Fault::damaged("a flag that is neither 0 nor 1")),
        }
    }

    #[inline]
    pub(super) fn unsigned<T: TryFrom<u64>>(&mut self) -> Result<T, Fault> {
        T::try_from(self.varint()?).map_err(|_| out_of_range())
    }

    #[inline]
    pub(super) fn signed<T: TryFrom<i64>>(&mut self) -> Result<T, Fault> {
        let number = self.varint()?;
        T::try_from((number >> 1) as i64 ^ -((number & 1) as i64)).map_err(|_| out_of_range())
    }

    #[inline]
    fn varint(&mut self) -> Result<u64, Fault> {
        let (number, rest) = match *self.0 {
            [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
            [low, high @ ..0x80, ref rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
            }
            _ => return self.long_varint(),
        };
        self.0 = rest;
        Ok(number)
    }

    fn long_varint(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for index in 0..MAX_VARINT {
            let byte = *self.0.get(index).ok_or_else(cut_short)?;
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte < if index == MAX_VARINT - 1 { 2 } else { 0x80 } {
                self.0 = &self.0[index + 1..];
                return Ok(number);
            }
        }
        Err(out_of_range())
    }

    pub(super) fn wide_unsigned(&mut self) -> Result<u128, Fault> {
        let mut number = 0;
        for shift in (0..128).step_by(7) {
            let byte = self.byte()?;
            number |= u128::from(byte & 0x7f) << shift;
            if byte < if shift == 126 { 4 } else { 0x80 } {
                return Ok(number);
            }
        }
        Err(out_of_range())
    }

    pub(super) fn wide_signed(&mut self) -> Result<i128, Fault> {
        self.wide_unsigned().map(|number| (number >> 1) as i128 ^ -((number & 1) as i128))
    }

    #[inline]
    pub(super) fn bytes(&mut self) -> Result<&'de [u8], Fault> {
        let count = self.unsigned()?;
        self.take(count)
    }

    #[inline]
    pub(super) fn str(&mut self) -> Result<&'de str, Fault> {
        let bytes = self.bytes()?;
        if is_ascii(bytes) {
            // SAFETY: ASCII is UTF-8.
            return Ok(unsafe { str::from_utf8_unchecked(bytes) });
        }
        str::from_utf8(bytes).map_err(|_| not_text())
    }

    pub(super) fn char(&mut self) -> Result<char, Fault> {
        self.str()?.parse().map_err(|_| Fault::damaged("a string in place of a character"))
    }
}

/// The standard library goes through a short string byte by byte.
#[inline]
fn is_ascii(bytes: &[u8]) -> bool {
    const HIGH_BITS: u64 = u64::from_ne_bytes([0x80; 8]);
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&first), Some(&last)) if bytes.len() <= 16 => {
            (u64::from_ne_bytes(first) | u64::from_ne_bytes(last)) & HIGH_BITS == 0
        }
        _ => bytes.is_ascii(),
    }
}

#[cold]
pub(super) fn cut_short() -> Fault {
    Fault::damaged("they end too soon")
}

#[cold]
pub(super) fn not_text() -> Fault {
    Fault::damaged("a string that is not UTF-8")
}

#[cold]
fn out_of_range() -> Fault {
    Fault::damaged("a number out of range")
}
