//! What the expansion of `#[offload]` calls. None of it is public API.

pub use inventory::submit;
pub use offload_sink::registry::{Function, Lookup, Origin, Side, instance};

pub use crate::api::call::{run, run_async, run_in_source};
pub use crate::api::place::Declared;
pub use crate::codec::{
    Builder, Request, Room, argument, block_on, diverge, mutable_argument, owned, probe, probe_of,
    return_value, returned_error, view_argument,
};
pub use crate::link::image::tool as cards;
pub use crate::sink_side::hooks::{Hook, When};

/// The version of the user's crate, which a build without Cargo does not know.
pub const fn version(from_cargo: Option<&'static str>) -> &'static str {
    match from_cargo {
        Some(version) => version,
        None => "",
    }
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
