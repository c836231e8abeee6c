//! Converting the elements of a `Pod` array between two layouts.

use std::any::{TypeId, type_name};

use bytemuck::Pod;
use offload_sink::wire::message::Layout;

use crate::{Error, ErrorKind, Result};

/// What is known about the bytes of a `Pod` type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    /// A primitive of this size, or any type of at most one byte.
    Fixed(usize),
    /// A `usize` or an `isize`.
    Word { signed: bool },
    /// Any other type, by name. Its fields are unknown, so it cannot be converted.
    Opaque(&'static str),
}

impl Element {
    pub(crate) fn of<T: Pod>() -> Self {
        macro_rules! is {
            ($($primitive:ty)*) => { $(TypeId::of::<T>() == TypeId::of::<$primitive>())||* };
        }
        if size_of::<T>() <= 1 || is!(u16 u32 u64 u128 i16 i32 i64 i128 f32 f64) {
            Self::Fixed(size_of::<T>())
        } else if is!(usize isize) {
            Self::Word { signed: is!(isize) }
        } else {
            Self::Opaque(type_name::<T>())
        }
    }

    /// The size of one element in `layout`, which is not the native one.
    pub(crate) fn size_in(self, layout: Layout) -> Result<usize> {
        match self {
            Self::Fixed(size) => Ok(size),
            Self::Word { .. } => Ok(layout.word.into()),
            Self::Opaque(name) => Err(Error::new(
                ErrorKind::Encoding,
                format!(
                    "the raw bytes of `{name}` cannot cross between machines whose byte order or \
                     pointer width differs; cast them to a slice of primitives, or use a serde \
                     type that is not `Pod`"
                ),
            )),
        }
    }

    /// Reverses the byte order of each element of a native-sized array, in place.
    ///
    /// # Panics
    /// If the element is opaque, which [`size_in`](Self::size_in) reports as an error.
    pub(crate) fn swap(self, bytes: &mut [u8]) {
        fn reverse<const N: usize>(bytes: &mut [u8]) {
            bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|element| element.reverse());
        }
        match self.size_in(Layout::NATIVE).expect("only primitives are swapped") {
            2 => reverse::<2>(bytes),
            4 => reverse::<4>(bytes),
            8 => reverse::<8>(bytes),
            16 => reverse::<16>(bytes),
            _ => {}
        }
    }

    /// Fills `output` with the elements of `input`. Each has as many as the other, in its layout.
    pub(crate) fn convert(
        self,
        (input, from): (&[u8], Layout),
        (output, to): (&mut [u8], Layout),
    ) -> Result<()> {
        match self {
            Self::Word { signed } if from.word != to.word => {
                let outputs = output.chunks_exact_mut(to.word.into());
                input.chunks_exact(from.word.into()).zip(outputs).try_for_each(|(input, output)| {
                    let value = read_word(input, from, signed);
                    write_word(value, output, to);
                    let fits = read_word(output, to, signed) == value;
                    if fits { Ok(()) } else { Err(too_wide(value, output.len())) }
                })
            }
            _ => {
                output.copy_from_slice(input);
                if from.big_endian != to.big_endian {
                    self.swap(output);
                }
                Ok(())
            }
        }
    }
}

fn read_word(bytes: &[u8], layout: Layout, signed: bool) -> i128 {
    let append = |value: i128, byte: &u8| value << 8 | i128::from(*byte);
    let value = if layout.big_endian {
        bytes.iter().fold(0, append)
    } else {
        bytes.iter().rfold(0, append)
    };
    let spare_bits = 128 - 8 * bytes.len();
    if signed { value << spare_bits >> spare_bits } else { value }
}

fn write_word(value: i128, bytes: &mut [u8], layout: Layout) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
    if layout.big_endian {
        bytes.reverse();
    }
}

/// The error for a `usize` or an `isize` that needs more than `word` bytes.
#[cold]
pub(crate) fn too_wide(value: i128, word: usize) -> Error {
    let bits = 8 * word;
    let text = format!(
        "{value} does not fit the receiver's {bits}-bit `usize` or `isize`; use `u64` or `i64`"
    );
    Error::new(ErrorKind::Encoding, text)
}
