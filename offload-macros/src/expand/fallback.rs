//! What a refused function expands to, so that its errors are the only ones.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, Signature, parse_quote};

use super::{bare_parameter, with_generated_name};
use crate::ast::Function;
use crate::attr::{self, Options};
use crate::returned::ReturnedIterator;

/// The errors, the function as it was written, and a stand-in for its sibling.
pub(super) fn function(
    function: &Function,
    options: &Options,
    with_sibling: bool,
    error: &Error,
) -> TokenStream {
    let Function { attributes, signature, body, .. } = function;
    let cfg = attr::named(attributes, &["cfg"]);
    let errors = error.into_iter().map(Error::into_compile_error);
    let head = with_generated_name(function, signature);
    let sibling = with_sibling.then(|| sibling(function, options, error));
    quote!(#(#cfg #errors)* #(#attributes)* #head #body #sibling)
}

/// Its body repeats the first error. The compiler prints that once, and finds no fault with the body.
fn sibling(function: &Function, options: &Options, error: &Error) -> TokenStream {
    let first = error.into_iter().next().map(Error::into_compile_error);
    let root = options.root();
    let result = function.iterator.as_ref().map_or_else(
        || function.result(),
        |iterator @ ReturnedIterator { item, .. }| {
            iterator.replaced_by(quote!(#root::Items<#item>))
        },
    );
    let signature = Signature {
        ident: function.sibling_name(),
        constness: None,
        asyncness: None,
        inputs: function.parameters.iter().map(bare_parameter).collect(),
        output: parse_quote!(-> #root::Call<'static, 'static, #result>),
        ..function.signature.clone()
    };
    let attributes = attr::for_sibling(&function.attributes);
    let head = with_generated_name(function, &signature);
    quote!(#[doc(hidden)] #attributes #head { (#first) })
}
