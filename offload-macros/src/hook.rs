//! `#[on_start]` and `#[on_stop]`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Result};

use crate::ast::Function;
use crate::attr::Options;
use crate::{expand, tokens};

/// `when` is a variant of the runtime's `When`.
pub(crate) fn expand(when: &str, options: TokenStream, item: TokenStream) -> TokenStream {
    let registration = register(when, options, item.clone());
    let registration = registration.unwrap_or_else(Error::into_compile_error);
    quote!(#item #registration)
}

fn register(when: &str, written: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut options = Options::default();
    if options.parse(written.clone()).is_err() || options.in_source {
        return Err(Error::new_spanned(written, "a hook's only option is `crate = path`"));
    }
    let function: Function = syn::parse2(item)
        .map_err(|_| Error::new(Span::call_site(), "a hook must be a free function"))?;
    check(&function)?;

    let root = options.root();
    let private = quote!(#root::__private);
    let (ident, name) = (&function.signature.ident, function.name());
    let when = Ident::new(when, Span::call_site());
    let result = function.result();
    let place = tokens::generated(tokens::ends(&result).0);
    let mut callee = ident.clone();
    callee.set_span(place);
    let mut call = quote_spanned!(place=> #callee());
    if function.signature.asyncness.is_some() {
        call = quote!(#private::block_on(#call));
    }
    let outcome = expand::probe(&root, &result, &result);
    let run = quote_spanned!(place=> || #outcome.offload_hook(#call));
    Ok(quote! {
        #private::submit! {
            #private::Hook {
                when: #private::When::#when,
                module: ::core::module_path!(),
                line: ::core::line!(),
                name: #name,
                run: #run,
            }
        }
    })
}

fn check(function: &Function) -> Result<()> {
    let signature = &function.signature;
    let (culprit, text) = if !signature.inputs.is_empty() {
        let text = "a hook takes no parameters; pass settings with `ProcessBuilder::env`";
        (signature.inputs.to_token_stream(), text)
    } else if function.is_generic() {
        let text = "a hook cannot be generic; call this function from one that is not";
        (signature.generics.to_token_stream(), text)
    } else if function.is_unsafe() {
        let text = "a hook cannot be `unsafe`; use an `unsafe` block inside it";
        (signature.safety.to_token_stream(), text)
    } else {
        return Ok(());
    };
    Err(Error::new_spanned(culprit, text))
}
