//! How one serde value becomes bytes, and back.
//!
//! The data is in postcard's format, apart from [runs](run). That format holds no names or kinds, which is
//! enough only if the receiver's `Deserialize` asks for exactly what `Serialize` wrote. So the sender proves
//! it, once for each shape of value: it notes every serde call as a tag, and rehearses the receiver's
//! `Deserialize` against the tags. Proven shapes travel plain. Others travel with their tags, and are read
//! by name, as JSON would be.
//!
//! ```text
//! value = PLAIN data | TAGGED varint(length of tags) tags data
//! ```

mod bytes;
mod decode;
mod depth;
mod encode;
mod fault;
mod hash;
mod plain;
mod proofs;
mod rehearsal;
mod renamed;
mod run;
mod shape;
mod tagged;
mod tags;
#[cfg(test)]
mod tests;
mod write;

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::decode::decode;
pub(crate) use self::decode::decode_as;
pub(crate) use self::encode::{Encoded, Setting, encode, encode_in};
pub use self::fault::Fault;
pub use self::rehearsal::{Rehearsal, Rehearse};
pub(crate) use self::run::Parts;

const PLAIN: u8 = 0;
const TAGGED: u8 = 1;
