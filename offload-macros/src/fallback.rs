//! What a refused function expands to, so that its errors are the only ones.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, ReturnType, parse_quote};

use crate::ast::Function;
use crate::{attr, expand, tokens};

/// The errors, the function as it was written, and a stand-in for its sibling.
pub(crate) fn function(function: &Function, with_sibling: bool, error: &Error) -> TokenStream {
    let cfg = attr::named(&function.attributes, &["cfg"]);
    let errors = error.into_iter().map(|error| error.to_compile_error());
    let sibling = with_sibling.then(|| sibling(function, error));
    let written = expand::with_generated_name(function, &function.signature);
    let Function { attributes, body, .. } = function;
    quote!(#(#cfg #errors)* #(#attributes)* #written #body #sibling)
}

/// Its result type repeats the first error. The compiler prints that once, and then accepts
/// whatever a caller does with the result.
fn sibling(function: &Function, error: &Error) -> TokenStream {
    let first = error.into_iter().next().map(|error| error.to_compile_error());
    let mut signature = function.signature.clone();
    signature.ident = function.sibling_name();
    signature.constness = None;
    signature.asyncness = None;
    signature.inputs = function.parameters.iter().map(expand::bare_parameter).collect();
    signature.output = ReturnType::Type(Default::default(), parse_quote!(#first));
    let attributes = attr::for_sibling(&function.attributes);
    let visibility = tokens::as_generated(&function.visibility);
    quote!(#[doc(hidden)] #attributes #visibility #signature { loop {} })
}
