//! The expansion of `#[offload]`: a stub, a run function and a sibling, with the body emitted once.
//!
//! Generated locals have mixed-site hygiene, so that they never meet the user's.

mod callee;
mod caller;
mod sibling;
mod stub;

use std::env;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{FnArg, ItemImpl, ReceiverKind, Result, Signature, parse_quote};

use crate::ast::{Block, Function, Item, Member, Parameter};
use crate::attr::Options;
use crate::types::Passing;
use crate::{fallback, tokens, valid};

pub(crate) fn item(option_tokens: TokenStream, tokens: TokenStream) -> TokenStream {
    let mut options = Options::default();
    let parsed = options.parse(option_tokens);
    match Item::parse(tokens.clone()) {
        Ok(Item::Function(marked)) => function(&marked, &options, None, parsed),
        Ok(Item::Block(marked)) => block(*marked, &options, &parsed),
        Err(error) => [error.into_compile_error(), tokens].into_iter().collect(),
    }
}

fn block(block: Block, options: &Options, parsed: &Result<()>) -> TokenStream {
    let Block { head, header, braces, members } = block;
    let members = members.into_iter().map(|member| match member {
        Member::Function(mut member) => {
            let mut options = options.clone();
            let own = options.take_from(&mut member.attributes);
            function(&member, &options, Some(&header), parsed.clone().and(own))
        }
        Member::Other(tokens) => tokens,
    });
    quote_spanned!(braces=> #head { #(#members)* })
}

fn function(
    function: &Function,
    options: &Options,
    block: Option<&ItemImpl>,
    parsed: Result<()>,
) -> TokenStream {
    let has_sibling = !options.in_source && block.is_none_or(|block| block.trait_.is_none());
    if let Err(error) = parsed.and_then(|()| valid::check(function)) {
        return fallback::function(function, has_sibling, &error);
    }
    let expansion = Expansion::new(function, options, block);
    let stub = expansion.stub();
    let sibling = has_sibling.then(|| expansion.sibling());
    quote!(#stub #sibling)
}

/// Where the body goes, and so how the run function reaches it.
enum Home {
    /// In a function nested in the stub, which a `static` can name and register.
    Nested,
    /// In the stub, which is a generic free function.
    Free,
    /// In the stub, which is a function of this type, or of this type as a trait.
    Associated(TokenStream),
}

/// What the parts of one function's expansion share.
struct Expansion<'a> {
    function: &'a Function,
    in_source: bool,
    home: Home,
    /// The path of the runtime's root.
    root: TokenStream,
    /// The path of its `__private` module.
    private: TokenStream,
    /// What to write for a `Self` that has lifetimes, since those of a request are shorter.
    borrowing_self: Option<TokenStream>,
    /// Tells this expansion from all others in an executable.
    serial: u64,
    /// A hash of the types in the signature.
    signature: u64,
}

impl<'a> Expansion<'a> {
    fn new(function: &'a Function, options: &Options, block: Option<&ItemImpl>) -> Self {
        static EXPANSIONS: AtomicU64 = AtomicU64::new(0);
        let self_type = block.map(|block| &block.self_ty);
        let borrowing_self =
            self_type.filter(tokens::has_short_lifetime).map(tokens::erase_lifetimes);
        let this = borrowing_self.clone().unwrap_or_else(|| quote!(Self));
        let home = match block.and_then(|block| block.trait_.as_ref()) {
            Some((path, _)) => {
                let path = tokens::erase_lifetimes(path);
                Home::Associated(quote!(<#this as #path>))
            }
            None if block.is_some() || function.mentions_self() => {
                Home::Associated(quote!(<#this>))
            }
            None if function.is_generic() => Home::Free,
            None => Home::Nested,
        };
        let types = function.parameters.iter().map(|parameter| &parameter.ty);
        let result = function.result();
        let signature = tokens::hash(&quote!(#(#types,)* -> #result).to_string());
        // Two copies of one crate, from a registry and from a path, differ only in their folders.
        let folder = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
        let count = EXPANSIONS.fetch_add(1, Relaxed);
        let serial = tokens::hash(&format!("{count}:{folder}:{}", function.body));
        let (root, in_source) = (options.root(), options.in_source);
        let private = quote!(#root::__private);
        Self { function, in_source, home, root, private, borrowing_self, serial, signature }
    }

    /// The probe of `ty`, with its lifetimes left to inference.
    fn probe(&self, ty: &impl ToTokens) -> TokenStream {
        let mut erased = tokens::erase_lifetimes(ty);
        if let Some(this) = &self.borrowing_self {
            erased = tokens::replace_word(&erased, "Self", this);
        }
        probe(&self.root, &erased, ty)
    }

    /// The route of the parameter at `index`.
    fn route(&self, index: usize) -> TokenStream {
        let parameter = &self.function.parameters[index];
        let method = match parameter.passing {
            Passing::Value => quote!(offload_value),
            Passing::Mut => quote!(offload_mut),
            Passing::Ref | Passing::Each { .. } => quote!(offload_ref),
        };
        let probe = if parameter.is_unnamed() {
            let (witness, (first, last)) =
                (local("witness", index), tokens::ends(&parameter.target));
            let star = quote_spanned!(tokens::generated(first)=> &);
            let mut witness = witness;
            witness.set_span(last.resolved_at(Span::mixed_site()));
            quote!((#star #witness))
        } else {
            self.probe(&parameter.target)
        };
        quote!(#probe.#method())
    }

    /// The route of the result.
    fn result_route(&self) -> TokenStream {
        let result = self.function.result();
        let probe = self.probe(&result);
        let span = tokens::generated(tokens::ends(&result).1);
        let ok = quote_spanned!(span=> #probe.offload_ok());
        let err = quote_spanned!(span=> #probe.offload_err());
        quote!(#probe.offload_join(#ok.offload_result(), #err.offload_error()))
    }

    /// The `Origin` and the serial, by which a nested body is registered and found.
    fn identity(&self) -> TokenStream {
        let Self { private, serial, signature, .. } = self;
        let name = format!("::{}", self.function.name());
        quote! {
            #private::Origin {
                path: ::core::concat!(::core::module_path!(), #name),
                version: #private::version(::core::option_env!("CARGO_PKG_VERSION")),
                line: ::core::line!(),
                column: ::core::column!(),
                signature: #signature,
            },
            #serial
        }
    }
}

/// The probe of `ty`. It spans `written`, because that is where the compiler reports a refusal.
pub(crate) fn probe(root: &TokenStream, ty: &TokenStream, written: &impl ToTokens) -> TokenStream {
    let (first, last) = tokens::ends(written);
    let root = root.clone().into_iter().map(|mut token| {
        token.set_span(token.span().located_at(first));
        token
    });
    let call = quote_spanned!(tokens::generated(last)=> ());
    quote!(#(#root)*::__private::probe::<#ty> #call)
}

/// A generated local variable that belongs to the parameter at `index`.
fn local(role: &str, index: usize) -> Ident {
    Ident::new(&format!("__{role}{index}"), Span::mixed_site())
}

/// The parameter with a plain name for its pattern, and no attributes but `cfg`.
pub(crate) fn bare_parameter(parameter: &Parameter) -> FnArg {
    let Parameter { cfg, name, ty, .. } = parameter;
    match &parameter.syntax {
        FnArg::Receiver(receiver) if !matches!(receiver.kind, ReceiverKind::Typed(..)) => {
            let mut receiver = receiver.clone();
            receiver.mutability = None;
            FnArg::Receiver(receiver)
        }
        _ => parse_quote!(#cfg #name: #ty),
    }
}

/// The visibility and `signature`, marked so that the function is never reported as unused. A
/// user's `forbid` would reject `allow(dead_code)`.
pub(crate) fn with_generated_name(function: &Function, signature: &Signature) -> TokenStream {
    let mut signature = signature.clone();
    signature.fn_token.span = tokens::generated(signature.fn_token.span);
    let visibility = tokens::as_generated(&function.visibility);
    let qualifiers = [
        signature.constness.take().to_token_stream(),
        signature.asyncness.take().to_token_stream(),
        std::mem::replace(&mut signature.safety, syn::Safety::Default).to_token_stream(),
        signature.abi.take().to_token_stream(),
    ];
    let qualifiers = qualifiers.iter().map(tokens::as_generated);
    quote!(#visibility #(#qualifiers)* #signature)
}
