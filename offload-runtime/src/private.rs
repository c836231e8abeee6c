//! What the expansion of `#[offload]` calls. None of it is public API.

pub use inventory::submit;
pub use offload_sink::process::is_confined;
pub use offload_sink::registry::{Function, Lookup, Origin, Side, instance};
pub use offload_sink::wire::message::Message;

pub use crate::api::call::{run, run_async, run_in_source};
pub use crate::api::hosted::{in_sink, open, open_async, run_hosting, run_hosting_async};
pub use crate::api::items::opened;
pub use crate::api::place::Declared;
pub use crate::codec::hosts::{callback, hosted, input, io, once};
pub use crate::codec::{
    Builder, NOTHING, Request, Room, argument, block_on, diverge, handle_argument, item,
    mutable_argument, owned, probe, probe_of, return_value, returned_error, split, view_argument,
};
pub use crate::link::image::tool as cards;
pub use crate::schedule::automatic::CrateSandbox;
pub use crate::sink_side::control::require_sandbox;
pub use crate::sink_side::generators::generate;
pub use crate::sink_side::hooks::{Hook, When};

/// Runs a body whose result its stub must wrap. The bound lets that borrow from what the body captures.
#[inline]
pub fn run_body<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Likewise for an `async fn`, whose body needs the type of its result for `?`.
#[inline]
pub fn await_body<R, F: Future<Output = R>>(body: F) -> F {
    body
}

/// Names `T` in a `where` clause, where only a function's result may hide a lifetime.
pub trait Returns {
    /// The `T` of `fn(A) -> PhantomData<T>`.
    type Type: ?Sized;
}

impl<A, T: ?Sized> Returns for fn(A) -> std::marker::PhantomData<T> {
    type Type = T;
}

/// The type that a number has in a free function, and not in an associated one.
#[diagnostic::on_unimplemented(
    message = "a generic function that mentions neither `self` nor `Self` needs `#[offload]` on its `impl` block",
    label = "move `#[offload]` from this function to the block"
)]
pub trait FreeFunction {}

#[diagnostic::do_not_recommend]
impl FreeFunction for u8 {}

// With only one implementation, inference would pick it.
#[diagnostic::do_not_recommend]
impl FreeFunction for u16 {}

/// Compiles only in a free function.
#[inline]
pub fn free_function(_: impl FreeFunction) {}
