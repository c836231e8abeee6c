//! Whether the marked function is in a trait impl.
//!
//! An attribute is given only its own item, so this looks at the source file. It serves only to word
//! the error for code that cannot compile, and the answer is no wherever the file is not at hand.

use std::fs;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::quote;
use syn::ItemImpl;

/// Put before the attribute, because tokens that are parsed from text have no position.
const MARKER: &str = "__offload_attribute";

pub(crate) fn is_trait_impl() -> bool {
    marked_source().and_then(|file| search(file, &[])).unwrap_or(false)
}

/// The tokens of the file, with [`MARKER`], unless its text rules out a trait impl.
fn marked_source() -> Option<TokenStream> {
    let attribute = proc_macro::Span::call_site();
    // Lexing a file takes milliseconds, so functions that are not indented are spared it.
    let file = attribute.local_file().filter(|_| attribute.column() > 1)?;
    let text =
        fs::read_to_string(&file).ok().filter(|_| file.extension() == Some("rs".as_ref()))?;
    let line: usize = text.split_inclusive('\n').take(attribute.line() - 1).map(str::len).sum();
    let (column, _) = text[line..].char_indices().nth(attribute.column() - 1)?;
    let (before, after) = text.split_at(line + column);
    let mut heads = before.split("impl").skip(1).filter_map(|rest| rest.split_once('{'));
    let possible = heads.any(|(head, _)| head.split_whitespace().any(|word| word == "for"));
    if !possible || text.starts_with("#!/") || !after.starts_with(&attribute.source_text()?) {
        return None;
    }
    format!("{before} {MARKER} {after}").parse().ok()
}

/// Looks for the marker in the content of a group that follows `head`.
fn search(content: TokenStream, head: &[TokenTree]) -> Option<bool> {
    let tokens: Vec<_> = content.into_iter().collect();
    let mut start = 0;
    tokens.iter().enumerate().find_map(|(at, token)| match token {
        TokenTree::Ident(word) if word == MARKER => Some(opens_trait_impl(head)),
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
            search(group.stream(), &tokens[std::mem::replace(&mut start, at + 1)..at])
        }
        _ => None,
    })
}

/// Whether `head` ends with the header of a trait impl.
fn opens_trait_impl(head: &[TokenTree]) -> bool {
    let is_impl = |token: &TokenTree| matches!(token, TokenTree::Ident(word) if word == "impl");
    let header = &head[head.iter().rposition(is_impl).unwrap_or(0)..];
    syn::parse2::<ItemImpl>(quote!(#(#header)* {})).is_ok_and(|block| block.trait_.is_some())
}
