//! The attributes of offload. Use them through `offload-runtime`, which documents them.
//!
//! `ast` parses an item, `valid` refuses what cannot work, and `expand` writes the code. A refused
//! item goes to `expand::fallback`, which keeps its callers compiling.

mod ast;
mod attr;
mod bounds;
mod convert;
mod enclosing;
mod expand;
mod hook;
mod manifests;
mod returned;
mod runtime;
mod stand_in;
mod tokens;
mod types;
mod valid;

use proc_macro::TokenStream;

/// This attribute is defined in `offload-macros`, and used through `offload-runtime`.
#[proc_macro_attribute]
pub fn offload(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::item(options.into(), item.into()).into()
}

/// This attribute is defined in `offload-macros`, and used through `offload-runtime`.
#[proc_macro_attribute]
pub fn on_start(options: TokenStream, item: TokenStream) -> TokenStream {
    hook::expand("Start", options.into(), item.into()).into()
}

/// This attribute is defined in `offload-macros`, and used through `offload-runtime`.
#[proc_macro_attribute]
pub fn on_stop(options: TokenStream, item: TokenStream) -> TokenStream {
    hook::expand("Stop", options.into(), item.into()).into()
}
