//! Searches and rewrites that need no syntax tree.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;

/// Every token but the groups, whose contents take their place.
fn leaves(tokens: TokenStream) -> Vec<TokenTree> {
    let flatten = |token| match token {
        TokenTree::Group(group) => leaves(group.stream()),
        leaf => vec![leaf],
    };
    tokens.into_iter().flat_map(flatten).collect()
}

fn is_punct(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

/// Whether `word` occurs anywhere in `tokens`.
pub(crate) fn mentions(tokens: &impl ToTokens, word: &str) -> bool {
    count(tokens, word) > 0
}

/// How often `word` occurs in `tokens`.
pub(crate) fn count(tokens: &impl ToTokens, word: &str) -> usize {
    let is_word = |token: &&TokenTree| matches!(token, TokenTree::Ident(ident) if ident == word);
    leaves(tokens.to_token_stream()).iter().filter(is_word).count()
}

/// What the `use<..>` bounds in `tokens` list.
pub(crate) fn captures(tokens: &impl ToTokens) -> TokenStream {
    let mut is_inside = false;
    let is_listed = |token: &TokenTree| {
        is_inside = matches!(token, TokenTree::Ident(word) if word == "use")
            || (is_inside && !is_punct(token, '>'));
        is_inside
    };
    leaves(tokens.to_token_stream()).into_iter().filter(is_listed).collect()
}

/// Whether a body uses the `Self` of the `impl` block around it, rather than that of an item in it.
pub(crate) fn uses_outer_self(body: TokenStream) -> bool {
    let mut in_item = false;
    body.into_iter().any(|token| {
        match &token {
            TokenTree::Group(group) if in_item => in_item = group.delimiter() != Delimiter::Brace,
            TokenTree::Group(group) => return uses_outer_self(group.stream()),
            TokenTree::Ident(ident) if ident == "Self" => return !in_item,
            TokenTree::Ident(ident) => {
                in_item |= ["impl", "trait", "struct", "enum"].iter().any(|word| ident == word);
            }
            _ => in_item &= !is_punct(&token, ';'),
        }
        false
    })
}

/// Whether `tokens` hold a lifetime other than `'static`.
pub(crate) fn has_short_lifetime(tokens: &impl ToTokens) -> bool {
    let leaves = leaves(tokens.to_token_stream());
    leaves.windows(2).any(|pair| is_punct(&pair[0], '\'') && pair[1].to_string() != "static")
}

/// Whether `tokens` hold the lifetime of this name.
pub(crate) fn mentions_lifetime(tokens: &impl ToTokens, name: &Ident) -> bool {
    let leaves = leaves(tokens.to_token_stream());
    leaves.windows(2).any(|pair| is_punct(&pair[0], '\'') && *name == pair[1].to_string())
}

/// The commonest types, which are known to have no lifetime and not to be a `Result`.
const COMMON: &str = "Box Option String Vec bool char str f32 f64 \
                      i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize";

fn is_common(name: &Ident) -> bool {
    let name = name.to_string();
    COMMON.split(' ').any(|common| name == common)
}

/// Whether a type is made only of the commonest ones, with no reference. Less is emitted for those.
pub(crate) fn is_plainly_owned(ty: &impl ToTokens) -> bool {
    leaves(ty.to_token_stream()).iter().all(|leaf| match leaf {
        TokenTree::Ident(name) => is_common(name),
        other => !is_punct(other, '&'),
    })
}

/// Whether a type names any but the commonest ones, which are known to have no lifetime.
pub(crate) fn may_hide_lifetime(ty: &impl ToTokens) -> bool {
    let is_unknown = |name: &Ident| !(is_common(name) || name == "Self" || name == "Result");
    let leaves = leaves(ty.to_token_stream());
    leaves.iter().any(|leaf| matches!(leaf, TokenTree::Ident(ident) if is_unknown(ident)))
}

/// Replaces each identifier by what `replace` makes of it and of the tokens on either side.
fn map_idents(
    tokens: TokenStream,
    replace: &impl Fn(Option<&TokenTree>, &Ident, Option<&TokenTree>) -> Option<TokenStream>,
) -> TokenStream {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let map = |(index, token): (usize, &TokenTree)| match token {
        TokenTree::Group(group) => {
            regroup(group, map_idents(group.stream(), replace), group.span())
        }
        TokenTree::Ident(ident) => replace(tokens[..index].last(), ident, tokens.get(index + 1))
            .unwrap_or_else(|| ident.to_token_stream()),
        other => other.to_token_stream(),
    };
    tokens.iter().enumerate().map(map).collect()
}

fn regroup(group: &Group, content: TokenStream, span: Span) -> TokenStream {
    let mut group = Group::new(group.delimiter(), content);
    group.set_span(span);
    group.into_token_stream()
}

/// Turns every lifetime but `'static` into `'_`.
pub(crate) fn erase_lifetimes(tokens: &impl ToTokens) -> TokenStream {
    map_idents(tokens.to_token_stream(), &|before, ident, _| {
        let erased = before.is_some_and(|token| is_punct(token, '\'')) && ident != "static";
        erased.then(|| Ident::new("_", ident.span()).into_token_stream())
    })
}

/// Replaces `word` wherever it does not start a path.
pub(crate) fn replace_word(tokens: &impl ToTokens, word: &str, by: &TokenStream) -> TokenStream {
    map_idents(tokens.to_token_stream(), &|_, ident, after| {
        let starts_path = word == "Self" && after.is_some_and(|token| is_punct(token, ':'));
        (ident == word && !starts_path).then(|| by.clone())
    })
}

/// The same place as `span`, but marked as generated, which keeps the user's lints away.
pub(crate) fn generated(span: Span) -> Span {
    span.resolved_at(Span::call_site())
}

/// Marks `tokens` as [`generated`].
pub(crate) fn as_generated(tokens: &impl ToTokens) -> TokenStream {
    let mark = |mut token: TokenTree| {
        let span = generated(token.span());
        if let TokenTree::Group(group) = &token {
            return regroup(group, as_generated(&group.stream()), span);
        }
        token.set_span(span);
        token.into()
    };
    tokens.to_token_stream().into_iter().map(mark).collect()
}

/// Tokens that mean the same, and are reported at `place`.
pub(crate) fn located_at(tokens: TokenStream, place: Span) -> TokenStream {
    let relocate = |mut token: TokenTree| {
        token.set_span(token.span().located_at(place));
        token
    };
    tokens.into_iter().map(relocate).collect()
}

/// The spans of the first and of the last token. Stable Rust cannot join them into one.
pub(crate) fn ends(tokens: &impl ToTokens) -> (Span, Span) {
    let tokens: Vec<_> = tokens.to_token_stream().into_iter().collect();
    match &tokens[..] {
        [] => (Span::call_site(), Span::call_site()),
        [TokenTree::Group(only)] if only.delimiter() == Delimiter::None => ends(&only.stream()),
        [first, ..] => (first.span(), tokens[tokens.len() - 1].span()),
    }
}

/// The FNV-1a hash of `text` without its white space, which compilers print in different ways.
pub(crate) fn hash(text: &str) -> u64 {
    let bytes = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}
