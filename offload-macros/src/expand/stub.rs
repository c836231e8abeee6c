//! The stub: the function under the user's own name and signature.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{FnArg, Pat, PatType, Signature, parse_quote};

use super::{Expansion, Home, bare_parameter, with_generated_name};
use crate::ast::{Function, Parameter};
use crate::{attr, manifests, tokens};

impl Expansion<'_> {
    pub(super) fn stub(&self) -> TokenStream {
        match self.home {
            Home::Nested => self.stub_with_nested_body(),
            _ => self.stub_with_own_body(),
        }
    }

    fn stub_with_nested_body(&self) -> TokenStream {
        let Function { attributes, visibility, signature, parameters, body, .. } = self.function;
        let private = &self.private;
        let outer = self.signature_with(bare_parameter);
        // The sibling does not use the stub, so a stub may be unused in a program that is right.
        let (outer, braces) = if self.in_source {
            (quote!(#visibility #outer), body.span())
        } else {
            (with_generated_name(self.function, &outer), tokens::generated(body.span()))
        };
        let mut nested = Signature { ident: self.nested_name(), abi: None, ..signature.clone() };
        // An `async` body that awaits nothing is no mistake here: the stub does the awaiting.
        if let Some(keyword) = &mut nested.asyncness {
            keyword.span = tokens::generated(keyword.span);
        }
        let hints = attr::named(attributes, &["inline", "cold", "track_caller"]);
        let side = if self.in_source { quote!(Source) } else { quote!(Sink) };
        let (identity, serve, leave) = (self.identity(), self.serve(), self.leave());
        let arguments: Vec<_> =
            parameters.iter().map(|Parameter { cfg, name, .. }| quote!(#cfg #name)).collect();
        let call = self.call_body(&arguments);
        let wait = signature.asyncness.map(|_| quote!(.await));
        let result = self.in_sink(quote!((#call) #wait));
        let statements = quote! {
            #[allow(clippy::missing_const_for_fn)] #hints #nested #body
            #private::submit! { #private::Function::new(#identity, #private::Side::#side, #serve) }
            #leave
            #result
        };
        quote_spanned!(braces=> #(#attributes)* #outer { #statements })
    }

    fn stub_with_own_body(&self) -> TokenStream {
        let Function { attributes, visibility, parameters, body, .. } = self.function;
        let signature = self.signature_with(|parameter| {
            if parameter.renamed { bare_parameter(parameter) } else { parameter.syntax.clone() }
        });
        let patterns = parameters.iter().filter_map(|parameter| {
            let (PatType { attrs, pat, .. }, name) = (renamed(parameter)?, &parameter.name);
            // In a tuple, an `_unused` pattern is not taken for a binding with no effect.
            Some(quote!(#(#attrs)* let (#pat,) = (#name,);))
        });
        let (marker, check) = matches!(self.home, Home::Free).then(|| self.free_check()).unzip();
        let leave = self.leave();
        // The label keeps the braces from being reported as unnecessary.
        let mut result = quote_spanned!(Span::mixed_site()=> '__body: #body);
        if let Some(iterator) = &self.function.iterator {
            // A `return` in the body must not leave the stub.
            let (private, ty) = (&self.private, iterator.replaced_by(quote!(_)));
            result = self.in_sink(match self.function.signature.asyncness {
                None => quote!(#private::run_body::<#ty>(move || #result)),
                Some(_) => quote!(#private::await_body::<#ty, _>(async move { #result }).await),
            });
        }
        let statements = quote!(#check #leave #(#patterns)* #result);
        quote_spanned!(body.span()=> #(#attributes)* #visibility #signature { #statements } #marker)
    }

    /// What the stub returns in a sink, for the body's `result`.
    fn in_sink(&self, result: TokenStream) -> TokenStream {
        let private = &self.private;
        match &self.function.iterator {
            Some(iterator) if iterator.is_in_result() => quote!(#result.map(#private::in_sink)),
            Some(_) => quote!(#private::in_sink(#result)),
            None => result,
        }
    }

    /// The user's signature with other parameters. Documentation still shows the user's patterns.
    fn signature_with(&self, convert: impl Fn(&Parameter) -> FnArg) -> Signature {
        let mut signature = self.function.signature.clone();
        signature.inputs.clear();
        for parameter in &self.function.parameters {
            let converted = convert(parameter);
            if let Some(PatType { pat, ty, .. }) = documented_pattern(parameter) {
                let (cfg, pat) = (&parameter.cfg, tokens::as_generated(pat));
                signature.inputs.push(parse_quote!(#[cfg(doc)] #cfg #pat: #ty));
                signature.inputs.push(parse_quote!(#[cfg(not(doc))] #converted));
            } else {
                signature.inputs.push(converted);
            }
        }
        signature
    }

    /// A statement that, on the caller's side, makes the call and returns.
    fn leave(&self) -> TokenStream {
        let Self { root, private, function, .. } = self;
        let undocumented = function.parameters.iter().filter(|p| documented_pattern(p).is_some());
        let undocumented = undocumented.map(|Parameter { cfg, name, ty, .. }| {
            quote!(#[cfg(doc)] #cfg let #name: #ty = ::core::unreachable!();)
        });
        let is_caller = match (self.in_source, self.in_sandbox) {
            (true, _) => quote!(#root::is_sink()),
            (_, true) => quote!(!#private::is_confined()),
            _ => quote!(!#root::is_sink()),
        };
        let outcome = self.outcome();
        let (probe, manifests) = (self.probe(&self.result()), manifests::track());
        let exit = match &function.iterator {
            Some(iterator) => {
                let item = self.probe(&iterator.item);
                let lift = quote_spanned! {Span::mixed_site()=>
                    |__error| #item.offload_return(::core::result::Result::Err(__error))
                };
                match iterator.is_in_result() {
                    true => quote_spanned! {Span::mixed_site()=>
                        return #probe.offload_return(__outcome.0).map(|__items| {
                            __outcome.1.into_iterator(::core::result::Result::Ok(__items), #lift)
                        })
                    },
                    false => quote_spanned! {Span::mixed_site()=>
                        return __outcome.1.into_iterator(__outcome.0, #lift)
                    },
                }
            }
            None if function.diverges() => {
                quote_spanned!(Span::mixed_site()=> #private::diverge(__outcome))
            }
            None => quote_spanned!(Span::mixed_site()=> return #probe.offload_return(__outcome)),
        };
        quote_spanned! {Span::mixed_site()=>
            #(#undocumented)*
            if #is_caller {
                #manifests
                let __outcome = #outcome;
                #exit;
            }
        }
    }

    /// An expression that makes the call.
    fn outcome(&self) -> TokenStream {
        let Self { private, function, in_source, .. } = self;
        let is_async = function.signature.asyncness.is_some();
        let (run, hosts) = match &function.iterator {
            _ if *in_source => {
                let prepared = self.prepare(false);
                return quote!(#private::run_in_source(#prepared));
            }
            Some(iterator) => {
                let is_kept = |stand_in: &_| iterator.may_hold(stand_in, &function.signature);
                let (early, kept) =
                    (self.hosts(|stand_in| !is_kept(stand_in)), self.hosts(is_kept));
                ("open", Some(quote!((#early, #kept))))
            }
            None if function.has_stand_ins() => ("run_hosting", Some(self.hosts(|_| true))),
            None => ("run", None),
        };
        let prepared = self.prepare(hosts.is_none() && !is_async);
        let (suffix, wait) = if is_async { ("_async", quote!(.await)) } else { ("", quote!()) };
        let run = Ident::new(&format!("{run}{suffix}"), Span::call_site());
        quote!(#private::#run(#prepared, #hosts) #wait)
    }

    /// An item, and statements that compile only if that item is free and not associated.
    ///
    /// In an `impl` block, the function's bare name could reach another function. There the pattern
    /// binds a variable instead of naming the constant, and the number falls back to `i32`.
    fn free_check(&self) -> (TokenStream, TokenStream) {
        let private = &self.private;
        let marker = Ident::new(&format!("__offload_free_{:x}", self.serial), Span::call_site());
        let place = self.function.signature.ident.span().resolved_at(Span::mixed_site());
        let check = quote_spanned! {place=>
            let __number = 0;
            if let #marker = __number {}
            #private::free_function(__number);
        };
        (quote!(const #marker: u8 = 0;), check)
    }
}

/// The parameter as it was written, if the stub has another name for it.
fn renamed(parameter: &Parameter) -> Option<&PatType> {
    match &parameter.syntax {
        FnArg::Typed(typed) if parameter.renamed => Some(typed),
        _ => None,
    }
}

/// The same, if documentation would show that other name.
fn documented_pattern(parameter: &Parameter) -> Option<&PatType> {
    renamed(parameter).filter(|typed| {
        !matches!(*typed.pat, Pat::Ident(_)) && !tokens::mentions(&typed.ty, "impl")
    })
}
