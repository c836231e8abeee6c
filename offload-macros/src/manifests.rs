//! Has Cargo count the package's manifests and lock file among the sources of the user's crate.
//!
//! The runtime refuses a card that is older than one of its sources. Cargo lists no file of a
//! dependency from a registry or from git, and leaves those to `Cargo.lock`. With that among the
//! sources, any change to it also makes the next `cargo build` renew the executable.

use std::env;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use proc_macro2::TokenStream;
use quote::quote;

/// Items that include the files, and add nothing to the executable. Once in a crate is enough.
pub(crate) fn track() -> TokenStream {
    static TRACKED: AtomicBool = AtomicBool::new(false);
    let package = env::var_os("CARGO_MANIFEST_DIR").filter(|_| !TRACKED.swap(true, Relaxed));
    let package = package.map(PathBuf::from).filter(|folder| folder.is_absolute());
    // No variable names the workspace, which may be any folder above.
    let folders = package.iter().flat_map(|package| package.ancestors());
    let files =
        folders.flat_map(|folder| ["Cargo.toml", "Cargo.lock"].map(|name| folder.join(name)));
    let readable = files.filter(|file| file.is_file() && File::open(file).is_ok());
    let paths = readable.filter_map(|file| file.into_os_string().into_string().ok());
    quote!(#(const _: &[::core::primitive::u8] = ::core::include_bytes!(#paths);)*)
}

/// The version of the user's crate, which a build without Cargo does not know.
pub(crate) fn version() -> String {
    env::var("CARGO_PKG_VERSION").unwrap_or_default()
}
