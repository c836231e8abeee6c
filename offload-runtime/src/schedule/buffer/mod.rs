//! Buffers, untyped: ordered by their [`claims`], and kept coherent by their [`copies`], both by range.
//!
//! Two rules make the `unsafe` here sound. A call touches a range only while it has a claim on it, which
//! it keeps while it is being staged, even if it is cancelled meanwhile. And bytes are fetched only into
//! ranges that are stale at home, which nobody can have mapped.

mod claims;
mod copies;
mod home;
mod owner;
mod poison;
mod ranges;
mod region;
mod store;

pub(crate) use self::owner::{Owner, Window};
pub(crate) use self::region::Region;
