//! How an array of `Pod` elements lies in a message.
//!
//! Misc data holds the array's [`Place`] and its number of elements. Its bytes are always in the
//! caller's layout, and the callee converts them both ways.

use std::borrow::Cow;

use bytemuck::{Pod, cast_slice, cast_slice_mut, try_cast_slice, try_cast_slice_mut};
use offload_sink::function::Incoming;
use offload_sink::wire::message::{Layout, Message, Part};

use super::malformed;
use super::number::Number;
use super::request::{Answer, Request};
use super::response::Response;
use super::span::{Span, out_of_memory};
use crate::Result;
use crate::element::Element;
use crate::link::PartWriter;

/// Below this many bytes, copying an array through misc data is cheaper than giving it a part.
const SMALLEST_PART: usize = 4096;

/// A result of a fixed size up to this lies bare in misc data, with no place and no count.
pub(super) const LARGEST_BARE: usize = 256;

/// Further arrays go in misc data, so that a long list of slices costs no more than its bytes.
const MOST_PARTS: usize = 64;

/// Where the bytes of an array are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// Next in misc data.
    Misc,
    /// In the part whose index is next in misc data.
    Part,
    /// In the next returning part.
    Returning,
}

impl Place {
    fn put(self, count: usize, out: &mut Vec<u8>) {
        out.push(self as u8);
        count.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<(Self, usize)> {
        let code = usize::from(u8::take(input)?);
        let place = [Self::Misc, Self::Part, Self::Returning].get(code).ok_or_else(malformed)?;
        Ok((*place, usize::take(input)?))
    }
}

/// A vector that was moved into a message.
struct Moved<T: Pod>(Vec<T>);

// SAFETY: only the bytes of the elements are reached, and a `Pod` has no destructor.
unsafe impl<T: Pod> Send for Moved<T> {}
// SAFETY: as above, and a `Pod` has no interior mutability.
unsafe impl<T: Pod> Sync for Moved<T> {}

impl<T: Pod> AsRef<[u8]> for Moved<T> {
    fn as_ref(&self) -> &[u8] {
        cast_slice(&self.0)
    }
}

/// Makes room for `len` more bytes of misc data, and for the numbers around them, whose writing
/// cannot fail.
#[inline]
pub(super) fn reserve(misc: &mut Vec<u8>, len: usize) -> Result<()> {
    misc.try_reserve(len.saturating_add(256)).map_err(|_| out_of_memory(len))
}

/// Writes an array of `count` elements, and returns whether the caller must still add its part.
fn put_unless_large(count: usize, bytes: &[u8], to: &mut Message<'_>) -> Result<bool> {
    let large = bytes.len() >= SMALLEST_PART && to.parts.len() < MOST_PARTS;
    if large {
        Place::Part.put(count, &mut to.misc);
        to.parts.len().put(&mut to.misc);
    } else {
        Place::Misc.put(count, &mut to.misc);
        reserve(&mut to.misc, bytes.len())?;
        to.misc.extend_from_slice(bytes);
    }
    Ok(large)
}

/// Writes an array that outlives the message.
pub(super) fn put_borrowed<'a, T: Pod>(elements: &'a [T], to: &mut Message<'a>) -> Result<()> {
    if put_unless_large(elements.len(), cast_slice(elements), to)? {
        to.parts.push(Part::Borrowed(cast_slice(elements)));
    }
    Ok(())
}

/// Writes an array that does not.
pub(super) fn put_owned<T: Pod>(elements: Cow<'_, [T]>, to: &mut Message<'_>) -> Result<()> {
    if put_unless_large(elements.len(), cast_slice(&elements), to)? {
        to.parts.push(match elements {
            Cow::Borrowed(elements) => PartWriter::copy_of(cast_slice(elements))
                .ok_or_else(|| out_of_memory(size_of_val(elements)))?,
            Cow::Owned(elements) => Part::Owned(Box::new(Moved(elements))),
        });
    }
    Ok(())
}

/// The bytes of a `&mut` argument, if they travel as a returning part.
pub(super) fn returning<T: Pod>(elements: &[T]) -> Option<&[u8]> {
    Some(cast_slice(elements)).filter(|bytes| bytes.len() >= SMALLEST_PART)
}

/// Writes a `&mut` argument.
pub(super) fn put_mutable<T: Pod>(elements: &[T], to: &mut Message<'_>) -> Result<()> {
    if returning(elements).is_none() {
        return put_owned(Cow::Borrowed(elements), to);
    }
    Place::Returning.put(elements.len(), &mut to.misc);
    Ok(())
}

/// The size in bytes of `count` elements in `layout`.
#[inline]
fn size_of_array<T: Pod>(count: usize, layout: Layout) -> Result<usize> {
    let native = layout == Layout::NATIVE;
    let size = if native { size_of::<T>() } else { Element::of::<T>().size_in(layout)? };
    count.checked_mul(size).ok_or_else(malformed)
}

/// An array in a request.
pub struct Argument<'de> {
    count: usize,
    caller: Layout,
    bytes: ArgumentBytes<'de>,
}

enum ArgumentBytes<'de> {
    Shared(&'de [u8]),
    Returning(&'de mut [u8]),
}

impl<'de> Argument<'de> {
    /// Takes the next argument, an array of `T`. The other methods must be given the same `T`.
    pub(super) fn take<T: Pod>(from: &mut Incoming<'de>) -> Result<Self> {
        let (place, count) = Place::take(&mut from.misc)?;
        let size = size_of_array::<T>(count, from.caller)?;
        let bytes = match place {
            Place::Misc => from.misc.split_off(..size).map(ArgumentBytes::Shared),
            Place::Part => {
                from.parts.get(usize::take(&mut from.misc)?).copied().map(ArgumentBytes::Shared)
            }
            Place::Returning if from.returning.is_empty() => None,
            Place::Returning => Some(ArgumentBytes::Returning(from.returning.remove(0))),
        };
        let argument = bytes.map(|bytes| Self { count, caller: from.caller, bytes });
        argument.filter(|argument| argument.bytes().len() == size).ok_or_else(malformed)
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    fn bytes(&self) -> &[u8] {
        match &self.bytes {
            ArgumentBytes::Shared(bytes) => bytes,
            ArgumentBytes::Returning(bytes) => bytes,
        }
    }

    fn is_native<T>(&self) -> bool {
        // Casting would lose the number of zero-sized elements.
        self.caller == Layout::NATIVE && size_of::<T>() != 0
    }

    /// The elements, copied only if they are misaligned or in another layout.
    pub(super) fn view<T: Pod>(&self) -> Result<Cow<'de, [T]>> {
        match self.bytes {
            ArgumentBytes::Shared(bytes) if self.is_native::<T>() => {
                try_cast_slice(bytes).map(Cow::Borrowed).or_else(|_| self.to_vec().map(Cow::Owned))
            }
            _ => self.to_vec().map(Cow::Owned),
        }
    }

    /// The elements, if they can be changed where they are.
    pub(super) fn in_place<T: Pod>(&mut self) -> Option<&mut [T]> {
        let native = self.is_native::<T>();
        match &mut self.bytes {
            ArgumentBytes::Returning(bytes) if native => try_cast_slice_mut(bytes).ok(),
            _ => None,
        }
    }

    /// The same for as long as the request lives, with an argument that can only be sent back unchanged.
    #[cfg(feature = "ndarray")]
    pub(super) fn take_in_place<T: Pod>(&mut self) -> Option<&'de mut [T]> {
        self.in_place::<T>()?;
        match std::mem::replace(&mut self.bytes, ArgumentBytes::Shared(&[])) {
            ArgumentBytes::Returning(bytes) => Some(cast_slice_mut(bytes)),
            ArgumentBytes::Shared(_) => None,
        }
    }

    pub(super) fn to_vec<T: Pod>(&self) -> Result<Vec<T>> {
        if self.caller == Layout::NATIVE {
            return Span::Private(self.bytes()).to_vec(self.count);
        }
        let mut elements =
            bytemuck::try_zeroed_vec(self.count).map_err(|()| out_of_memory(self.bytes().len()))?;
        let output = (cast_slice_mut(&mut elements), Layout::NATIVE);
        Element::of::<T>().convert((self.bytes(), self.caller), output)?;
        Ok(elements)
    }

    /// Sends back a `&mut` argument that was changed in place.
    pub(super) fn send_back(self, to: &mut Answer<'_>) {
        Place::Returning.put(self.count, &mut to.message.misc);
    }

    /// Sends back a `&mut` argument whose new value is `elements`.
    pub(super) fn send_back_as<T: Pod>(mut self, elements: Vec<T>, to: &mut Answer) -> Result<()> {
        match &mut self.bytes {
            ArgumentBytes::Returning(bytes) if elements.len() == self.count => {
                let input = (cast_slice(&elements), Layout::NATIVE);
                Element::of::<T>().convert(input, (bytes, self.caller))?;
                self.send_back(to);
                Ok(())
            }
            _ => answer(elements.into(), to),
        }
    }
}

/// Takes the next argument, an array of `T`, which lives as long as the request even if it is a copy.
pub(super) fn take_slice<'de, T: Pod>(from: &mut Request<'de>) -> Result<&'de [T]> {
    Ok(match Argument::take::<T>(from)?.view()? {
        Cow::Borrowed(elements) => elements,
        Cow::Owned(copy) => from.keep::<Vec<T>>(copy),
    })
}

/// Writes an array to a reply, in the caller's layout.
pub(super) fn answer<T: Pod>(elements: Cow<'_, [T]>, to: &mut Answer<'_>) -> Result<()> {
    if to.caller == Layout::NATIVE {
        return put_owned(elements, to.message);
    }
    let bytes = convert(&elements, to.caller)?;
    if put_unless_large(elements.len(), &bytes, to.message)? {
        to.message.parts.push(Part::Owned(Box::new(bytes)));
    }
    Ok(())
}

/// Likewise for one whose type fixes its length.
#[inline]
pub(super) fn answer_fixed<T: Pod>(elements: &[T], to: &mut Answer<'_>) -> Result<()> {
    if size_of_array::<T>(elements.len(), to.caller)? > LARGEST_BARE {
        return answer(elements.into(), to);
    }
    match to.caller {
        // One by one, as a wider read of what has just been written stalls the CPU.
        Layout::NATIVE if elements.len() <= 8 => {
            elements
                .iter()
                .for_each(|it| to.message.misc.extend_from_slice(bytemuck::bytes_of(it)));
        }
        Layout::NATIVE => to.message.misc.extend_from_slice(cast_slice(elements)),
        other => to.message.misc.extend(convert(elements, other)?),
    }
    Ok(())
}

fn convert<T: Pod>(elements: &[T], to: Layout) -> Result<Vec<u8>> {
    let size = size_of_array::<T>(elements.len(), to)?;
    let mut bytes = bytemuck::try_zeroed_vec::<u8>(size).map_err(|()| out_of_memory(size))?;
    Element::of::<T>().convert((cast_slice(elements), Layout::NATIVE), (&mut bytes, to))?;
    Ok(bytes)
}

/// An array in a reply.
pub(super) struct Replied<'r> {
    count: usize,
    bytes: Span<'r>,
}

impl<'r> Replied<'r> {
    /// Takes the next array of `T`. `lent` says whether it went out as a returning part.
    pub(super) fn take<T: Pod>(from: &mut Response<'r>, lent: bool) -> Result<Self> {
        let returned = lent.then(|| from.returning()).transpose()?;
        let (place, count) = Place::take(&mut from.misc)?;
        let size = size_of_array::<T>(count, Layout::NATIVE)?;
        let bytes = match place {
            Place::Misc => from.misc.split_off(..size).map(Span::Private),
            Place::Part => Some(Span::of(from.part()?)),
            Place::Returning => returned.map(Span::of),
        };
        let bytes = bytes.filter(|bytes| bytes.len() == size).ok_or_else(malformed)?;
        Ok(Self { count, bytes })
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Fills `elements`, which has this array's length.
    pub(super) fn copy_to<T: Pod>(&self, elements: &mut [T]) {
        self.bytes.copy_to(elements);
    }

    pub(super) fn to_vec<T: Pod>(&self) -> Result<Vec<T>> {
        self.bytes.to_vec(self.count)
    }
}
