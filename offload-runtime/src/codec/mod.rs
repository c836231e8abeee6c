//! How arguments and results become messages, and back.
//!
//! `select` picks an encoding for each parameter and result. Generated code hands the encodings to a
//! `Builder` in the caller, and to a `Request` and its `Answer` in the callee.

mod arrays;
mod block_on;
mod by_handle;
mod by_serde;
mod callee;
mod descriptors;
mod encoding;
mod fallible;
mod handle;
pub(crate) mod hosts;
mod items;
pub(crate) mod loan;
#[cfg(feature = "ndarray")]
mod ndarray;
pub(crate) mod nested;
pub(crate) mod number;
mod plain;
mod prepared;
mod raw;
mod refused;
mod request;
mod response;
mod select;
pub(crate) mod sharing;
mod span;
mod stand_ins;
pub(crate) mod value;
mod write_back;

pub use block_on::block_on;
pub(crate) use encoding::{Choice, Encoding, Returned};
pub use handle::{Handle, MoveHandle, WriteHandle};
pub(crate) use handle::{put_object, take_object};
pub use items::split;
pub(crate) use items::{receive_short, receive_single};
pub(crate) use prepared::Unpack;
pub use prepared::{Builder, Prepared};
pub(crate) use refused::{NoEncoding, Pick};
pub use refused::{
    argument, handle_argument, item, mutable_argument, owned, return_value, returned_error,
    view_argument,
};
pub(crate) use request::Answer;
pub use request::{Request, Room};
pub(crate) use response::Response;
pub(crate) use select::Probe;
pub use select::{NOTHING, diverge, probe, probe_of};
pub(crate) use write_back::Boxed;
pub use write_back::WriteBack;

pub use crate::schedule::arguments::Arguments;
use crate::{Error, ErrorKind};

/// The error for a message that the other side's encoder cannot have written.
#[cold]
pub(crate) fn malformed() -> Error {
    Error::new(
        ErrorKind::Encoding,
        "the message does not match the function's signature; build both sides from the same \
         sources and features, and check the sink for memory corruption",
    )
}

#[cold]
pub(crate) fn stays_in_the_sink() -> Error {
    Error::misuse(
        "a handle cannot leave a sink; a reverse call or a callback takes only plain values",
    )
}
