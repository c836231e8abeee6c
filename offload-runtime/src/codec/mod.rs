//! How arguments and results become messages, and back.

mod handle;
mod prepared;
pub(crate) mod value;

pub use handle::{Handle, Mode, MoveHandle, WriteHandle};
pub use prepared::{Arguments, Prepared, WriteBack};
