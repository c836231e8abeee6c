//! The options of `#[offload(...)]`, and the other attributes that an expansion must pass on.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::Parser;
use syn::{Attribute, Expr, Meta, Path, Result};

use crate::{manifests, runtime, tokens};

#[derive(Clone, Default)]
pub(crate) struct Options {
    /// `source`: the body runs in the source, when it is called in a sink.
    pub(crate) in_source: bool,
    /// `sandbox`: the body runs only in a confined sink.
    pub(crate) in_sandbox: bool,
    /// `crate = path`: where the runtime is.
    root: Option<Path>,
    /// `on = place`: where calls go that name no place.
    on: Option<Expr>,
    /// `kill_after = limit`.
    kill_after: Option<Expr>,
}

impl Options {
    /// Adds the options in `tokens`, up to the first bad one.
    pub(crate) fn parse(&mut self, tokens: TokenStream) -> Result<()> {
        let parser = syn::meta::parser(|option| {
            if option.path.is_ident("source") {
                self.in_source = true;
            } else if option.path.is_ident("sandbox") {
                self.in_sandbox = true;
            } else if option.path.is_ident("crate") {
                let value = option.value()?;
                let quoted: Option<syn::LitStr> = value.parse()?;
                self.root = Some(quoted.map_or_else(|| value.parse(), |text| text.parse())?);
            } else if option.path.is_ident("on") {
                self.on = Some(option.value()?.parse()?);
            } else if option.path.is_ident("kill_after") {
                self.kill_after = Some(option.value()?.parse()?);
            } else {
                return Err(option.error(
                    "unknown option; the options are `on = place`, `kill_after = limit`, `sandbox`, \
                     `source` and `crate = path`",
                ));
            }
            if self.in_source && (self.on.is_some() || self.kill_after.is_some() || self.in_sandbox)
            {
                return Err(option.error(
                    "a `source` function runs in the source, so it takes no `on`, `kill_after` or `sandbox`",
                ));
            }
            Ok(())
        });
        parser.parse2(tokens)
    }

    /// Statements that give the options to `__call`, the builder of a call.
    pub(crate) fn settings(&self) -> TokenStream {
        let root = self.root();
        let on = self.on.iter().map(|place| {
            let find = tokens::located_at(quote!(.as_offload_place()), tokens::ends(place).1);
            quote!(on(|| { use #root::__private::Declared as _; (#place) #find }))
        });
        let sandbox = self.in_sandbox.then(|| {
            let version = manifests::version();
            quote!(sandbox({
                static __SANDBOX: #root::__private::CrateSandbox = #root::__private::CrateSandbox::new(
                    ::core::module_path!(),
                    #version,
                );
                &__SANDBOX
            }))
        });
        let settings =
            on.chain(sandbox).chain(self.kill_after.iter().map(|limit| quote!(kill_after(#limit))));
        quote_spanned!(Span::mixed_site()=> #(__call.#settings;)*)
    }

    /// Removes `#[offload]` from a function in a marked `impl` block, and adds its options.
    pub(crate) fn take_from(&mut self, attributes: &mut Vec<Attribute>) -> Result<()> {
        let is_ours = |attribute: &mut Attribute| {
            attribute.path().segments.last().is_some_and(|last| last.ident == "offload")
        };
        let ours: Vec<_> = attributes.extract_if(.., is_ours).collect();
        ours.into_iter().try_for_each(|attribute| match attribute.meta {
            Meta::Path(_) => Ok(()),
            meta => self.parse(meta.require_list()?.tokens.clone()),
        })
    }

    /// The path of the runtime's root.
    pub(crate) fn root(&self) -> TokenStream {
        self.root.as_ref().map_or_else(runtime::path, ToTokens::to_token_stream)
    }
}

/// Whether `attribute` has one of these names.
pub(crate) fn is_any(attribute: &Attribute, names: &[&str]) -> bool {
    names.iter().any(|name| attribute.path().is_ident(name))
}

/// The attributes that have one of these names.
pub(crate) fn named(attributes: &[Attribute], names: &[&str]) -> TokenStream {
    let chosen = attributes.iter().filter(|attribute| is_any(attribute, names));
    quote!(#(#chosen)*)
}

/// The attributes of a function that hold for its sibling too.
pub(crate) fn for_sibling(attributes: &[Attribute]) -> TokenStream {
    let convert = |attribute: &Attribute| match &attribute.meta {
        // The sibling may well not meet the expectation.
        Meta::List(list) if list.path.is_ident("expect") => {
            let lints = &list.tokens;
            quote!(#[allow(#lints)])
        }
        Meta::List(list) if list.path.is_ident("doc") && list.tokens.to_string() == "hidden" => {
            quote!(#attribute)
        }
        _ if is_any(attribute, &["deprecated"]) => quote!(#attribute #[allow(deprecated)]),
        _ if is_any(attribute, &["cfg", "allow"]) => quote!(#attribute),
        _ => TokenStream::new(),
    };
    attributes.iter().map(convert).collect()
}
