//! A call whose arguments are encoded: where the typed half meets the scheduler.

use offload_sink::registry::FunctionId;
use offload_sink::wire::message::Message;

use crate::Result;
use crate::link::Reply;

/// The encoded arguments of one call. They borrow its large shared slices for `'args`.
pub struct Arguments<'args> {
    pub(crate) function: FunctionId,
    pub(crate) message: Message<'args>,
}

/// The `&mut` arguments of one call.
pub trait WriteBack {
    /// Appends the arrays that travel as returning parts, in order.
    fn lend<'s>(&'s self, returning: &mut Vec<&'s [u8]>);

    /// Whether any of them is a plain value, which `enqueue` could not write back.
    fn has_plain(&self) -> bool;
}

/// Decodes a reply whose status is `Done`, and then, only if all of it decodes, writes back.
pub(crate) type Unpack<R> = fn(&Reply, &mut dyn WriteBack) -> Result<R>;

/// What a stub or a sibling hands over.
pub struct Prepared<'args, R, W> {
    /// An error here is that of encoding, and is reported when the call is run.
    pub(crate) arguments: Result<Arguments<'args>>,
    pub(crate) write_back: W,
    pub(crate) unpack: Unpack<R>,
}
