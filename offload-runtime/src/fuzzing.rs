//! Entry points for the fuzz targets in `fuzz/`. They are no part of the API.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::codec::value;
pub use crate::link::stream::fuzzing::read_from_a_sink;
pub use crate::schedule::fuzzing::{answer_a_sink, sort_letters};

/// Appends the bytes that carry `value` to a receiver of the same type.
pub fn encode_value<T: Serialize + for<'de> Deserialize<'de>>(
    value: &T,
    out: &mut Vec<u8>,
) -> Result<()> {
    value::encode(value, |rehearsal| rehearsal.read::<T>(), out)
}

/// Takes one value off the front of `input`.
pub fn decode_value<'de, T: Deserialize<'de>>(input: &mut &'de [u8]) -> Result<T> {
    value::decode(input)
}
