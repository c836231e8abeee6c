//! Parameters that travel by handle: `Buffer`, `Shared` and `Resident`.

use offload_sink::function::Incoming;

use super::Arguments;
use crate::Result;

/// How a function takes a handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// `&T`.
    Read,
    /// `&mut T`. It is not a plain value, so `enqueue` accepts it.
    Write,
    /// `T`.
    Move,
}

/// A type that crosses by handle when it is a whole parameter.
pub trait Handle: Sized {
    /// What the sink remembers about the parameter while the function runs.
    type Ticket;

    /// In the source: adds the handle to a call.
    fn attach(&self, mode: Mode, arguments: &mut Arguments<'_>) -> Result<()>;

    /// In the sink: takes what `attach` added off the front of the request.
    ///
    /// # Safety
    /// Unless `mode` is `Move`, the handle may point into the request. It must go to `give_back`
    /// before the run function returns, and until then be lent only as `mode` says.
    unsafe fn receive(mode: Mode, request: &mut Incoming<'_>) -> Result<(Self, Self::Ticket)>;

    /// In the sink: ends a `Read` or a `Write`, also after a panic. An error fails the call.
    fn give_back(self, ticket: Self::Ticket) -> Result<()>;
}

/// A handle that may be a `&mut` parameter.
pub trait WriteHandle: Handle {}

/// A handle that may be a parameter by value.
pub trait MoveHandle: Handle {}
