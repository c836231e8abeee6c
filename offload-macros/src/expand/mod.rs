//! The expansion of `#[offload]`: a stub, a run function and a sibling, with the body emitted once.
//!
//! Generated locals have mixed-site hygiene, so that they never meet the user's.

mod callee;
mod caller;
mod fallback;
mod sibling;
mod stand_ins;
mod stub;

use std::env;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{FnArg, ItemImpl, ReceiverKind, Result, Signature, parse_quote};

use crate::ast::{Block, Function, Item, Member, Parameter};
use crate::attr::Options;
use crate::types::{self, Passing};
use crate::{manifests, tokens, valid};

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
    if let Err(error) = valid::check_place(function, options, block) {
        return fallback::function(function, options, false, &error);
    }
    let has_sibling = !options.in_source && block.is_none_or(|block| block.trait_.is_none());
    if let Err(error) = parsed.and_then(|()| valid::check(function, options.in_source)) {
        return fallback::function(function, options, has_sibling, &error);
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
    /// In a closure of the caller's.
    Callback { is_once: bool },
}

/// What the parts of one function's expansion share.
struct Expansion<'a> {
    function: &'a Function,
    in_source: bool,
    in_sandbox: bool,
    /// The statements that give a call its attribute's options.
    settings: TokenStream,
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
        let version = manifests::version();
        let content = tokens::hash(&format!("{folder}:{version}:{signature}:{}", function.body));
        let serial = count << 40 | content >> 24;
        let (root, in_source) = (options.root(), options.in_source);
        let private = quote!(#root::__private);
        let settings = options.settings();
        Self {
            function,
            in_source,
            in_sandbox: options.in_sandbox,
            settings,
            home,
            root,
            private,
            borrowing_self,
            serial,
            signature,
        }
    }

    /// `ty`, with its lifetimes left to inference.
    fn erased(&self, ty: &impl ToTokens) -> TokenStream {
        let erased = tokens::erase_lifetimes(ty);
        match &self.borrowing_self {
            Some(this) => tokens::replace_word(&erased, "Self", this),
            None => erased,
        }
    }

    fn probe(&self, ty: &impl ToTokens) -> TokenStream {
        probe(&self.root, &self.erased(ty), ty)
    }

    /// The probe of a type that comes back, which refuses it if it hides a lifetime.
    fn owned_probe(&self, ty: &impl ToTokens) -> TokenStream {
        let own = self.probe(ty);
        // `valid` has judged the lifetimes that show.
        if tokens::has_short_lifetime(ty) || !tokens::may_hide_lifetime(ty) {
            return own;
        }
        let pointer = probe(&self.root, &quote!(*mut fn(::core::marker::PhantomData<#ty>)), ty);
        self.checked(quote!(owned), &pointer, quote!(.offload_owned(#own)), ty)
    }

    /// The route of the parameter at `index`.
    fn route(&self, index: usize) -> TokenStream {
        let parameter = &self.function.parameters[index];
        let (pick, check) = match parameter.passing {
            Passing::Value => (quote!(offload_value), quote!(argument)),
            Passing::Mut | Passing::View { .. } if self.function.iterator.is_some() => {
                let probe = self.probe(&parameter.target);
                let (check, pick) = (quote!(handle_argument), quote!(.offload_handle()));
                return self.checked(check, &probe, pick, &parameter.target);
            }
            Passing::Mut => (quote!(offload_mut), quote!(mutable_argument)),
            Passing::View { .. } => (quote!(offload_view), quote!(view_argument)),
            Passing::Ref | Passing::Each { .. } => (quote!(offload_ref), quote!(argument)),
        };
        let check = if types::has_view(&parameter.target) { quote!(view_argument) } else { check };
        let probe = if parameter.is_unnamed() {
            let witness = local("witness", index);
            let first = tokens::generated(tokens::ends(&parameter.target).0);
            quote_spanned!(first=> (#witness))
        } else if let Passing::Mut = parameter.passing {
            self.owned_probe(&parameter.target)
        } else {
            self.probe(&parameter.target)
        };
        self.checked(check, &probe, quote!(.#pick()), &parameter.target)
    }

    /// The type that a call gives its caller.
    fn result(&self) -> TokenStream {
        let Some(iterator) = &self.function.iterator else { return self.function.result() };
        let (root, item) = (&self.root, &iterator.item);
        iterator.replaced_by(quote!(#root::Items<#item>))
    }

    /// The route of the reply, as the callee sends it. In the place of an iterator, it has nothing.
    fn reply_route(&self) -> TokenStream {
        let nothing = self.function.iterator.as_ref().map(|it| it.replaced_by(quote!(())));
        self.returned_route(
            &nothing.unwrap_or_else(|| self.function.result()),
            quote!(return_value),
            None,
        )
    }

    /// The same, as the caller receives it.
    fn result_route(&self) -> TokenStream {
        let Some(iterator) = &self.function.iterator else { return self.reply_route() };
        let (private, item) = (&self.private, self.item_route(&iterator.item));
        let opened = quote!(#private::opened(#item));
        self.returned_route(&iterator.replaced_by(quote!(())), quote!(return_value), Some(opened))
    }

    fn item_route(&self, item: &impl ToTokens) -> TokenStream {
        self.returned_route(&item.to_token_stream(), quote!(item), None)
    }

    /// The route of a value that comes back, which must pass `check` unless it has the route `ok`.
    fn returned_route(
        &self,
        result: &TokenStream,
        check: TokenStream,
        ok: Option<TokenStream>,
    ) -> TokenStream {
        if ok.is_none() && result.to_string() == "()" {
            let private = &self.private;
            return quote!(#private::NOTHING);
        }
        let probe = self.probe(result);
        if ok.is_none() && tokens::is_plainly_owned(result) {
            return self.checked(check, &probe, quote!(.offload_result()), result);
        }
        // A `Cow` arrives owned, whatever its lifetime.
        let is_exempt = tokens::mentions(result, "Cow");
        let owned = if is_exempt { probe.clone() } else { self.owned_probe(result) };
        let side = |check, pick| self.checked(check, &owned, pick, result);
        let ok = ok.unwrap_or_else(|| side(check, quote!(.offload_ok().offload_result())));
        let err = side(quote!(returned_error), quote!(.offload_err().offload_error()));
        quote!(#probe.offload_join(#ok, #err))
    }

    /// `check(probe pick)`. The argument spans `written`, because a refusal is reported there.
    fn checked(
        &self,
        check: TokenStream,
        probe: &TokenStream,
        pick: TokenStream,
        written: &impl ToTokens,
    ) -> TokenStream {
        let (first, last) = tokens::ends(written);
        let module = tokens::located_at(self.private.clone(), first);
        let [check, pick] = [check, pick].map(|part| tokens::located_at(part, last));
        quote_spanned!(tokens::generated(last)=> #module::#check(#probe #pick))
    }

    /// The `Origin` and the serial, by which a nested body is registered and found.
    fn identity(&self) -> TokenStream {
        let Self { private, serial, signature, .. } = self;
        let (path, version) = (self.path(), manifests::version());
        quote! {
            #private::Origin {
                path: #path,
                version: #version,
                line: ::core::line!(),
                column: ::core::column!(),
                signature: #signature,
            },
            #serial
        }
    }

    /// The function's path, as a string literal.
    fn path(&self) -> TokenStream {
        let name = format!("::{}", self.function.name());
        quote!(::core::concat!(::core::module_path!(), #name))
    }
}

/// The probe of `ty`, which starts where `written` does.
pub(crate) fn probe(root: &TokenStream, ty: &TokenStream, written: &impl ToTokens) -> TokenStream {
    let first = tokens::generated(tokens::ends(written).0);
    let root = tokens::located_at(root.clone(), first);
    quote_spanned!(first=> #root::__private::probe::<#ty>())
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
