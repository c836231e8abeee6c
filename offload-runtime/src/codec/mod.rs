//! How arguments and results become messages, and back.

mod handle;
mod prepared;

pub use handle::{Handle, Mode, MoveHandle, WriteHandle};
pub use prepared::{Arguments, Prepared, WriteBack};
