//! The name under which the user's crate knows `offload-runtime`.

use std::path::Path;
use std::sync::OnceLock;
use std::{env, fs};

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

const LIBRARY: &str = "offload";

/// The path of the runtime's root.
///
/// An attribute has no `$crate`, but it runs inside the compiler, whose `--extern` arguments pair
/// each name with a library. That also covers renames in a workspace's manifest.
pub(crate) fn path() -> TokenStream {
    static NAME: OnceLock<String> = OnceLock::new();
    let name = NAME.get_or_init(|| name_among(&compiler_arguments()).to_owned());
    let name = Ident::new_raw(name, Span::call_site());
    quote!(::#name)
}

fn compiler_arguments() -> Vec<String> {
    let expand = |argument: String| match argument.strip_prefix('@').map(fs::read_to_string) {
        Some(Ok(file)) => file.lines().map(str::to_owned).collect(),
        _ => vec![argument],
    };
    env::args_os().filter_map(|argument| argument.into_string().ok()).flat_map(expand).collect()
}

fn name_among(arguments: &[String]) -> &str {
    let externs = arguments.iter().enumerate().filter_map(|(at, flag)| match flag.as_str() {
        "--extern" => arguments.get(at + 1).map(String::as_str),
        flag => flag.strip_prefix("--extern="),
    });
    let names: Vec<&str> = externs
        .filter_map(|pair| pair.split_once('='))
        .filter(|(_, file)| library_name(file) == Some(LIBRARY))
        .filter_map(|(name, _)| name.rsplit(':').next())
        .collect();
    match names[..] {
        [only] => only,
        _ => LIBRARY,
    }
}

/// `name`, for a file such as `deps/libname-0123abcd.rlib`.
fn library_name(file: &str) -> Option<&str> {
    Path::new(file).file_stem()?.to_str()?.strip_prefix("lib")?.split('-').next()
}

#[cfg(test)]
mod tests {
    use super::name_among;

    #[test]
    fn the_name_comes_from_the_one_matching_extern() {
        for (arguments, expected) in [
            ("rustc --extern card=/t/liboffload-1a.rmeta", "card"),
            ("rustc --extern=priv:card=/t/liboffload.rlib", "card"),
            ("rustc --extern a=/t/liboffload_tests-1a.rlib --extern b=/t/liboffload-2.rlib", "b"),
            (
                "rustc --extern old=/t/liboffload-1.rlib --extern new=/t/liboffload-2.rlib",
                "offload",
            ),
            ("rustc --extern proc_macro", "offload"),
            ("rust-analyzer-proc-macro-srv", "offload"),
        ] {
            let arguments: Vec<_> = arguments.split(' ').map(str::to_owned).collect();
            assert_eq!(name_among(&arguments), expected, "{arguments:?}");
        }
    }
}
