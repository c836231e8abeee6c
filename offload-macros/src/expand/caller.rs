//! The caller's half, which the stub and the sibling share: encoding the arguments.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;

use super::{Expansion, Home, local};
use crate::ast::Parameter;
use crate::tokens;
use crate::types::{Container, Passing};

impl Expansion<'_> {
    /// An expression that consumes the parameters and gives a `Prepared`. If it `keeps` the spent
    /// arguments, it gives them too, in a pair; otherwise it drops them.
    pub(super) fn prepare(&self, keeps: bool) -> TokenStream {
        let Self { private, settings, .. } = self;
        let parameters = || {
            let all = self.function.parameters.iter().enumerate();
            all.filter(|(_, parameter)| parameter.stand_in.is_none())
        };
        let witnesses = parameters().map(|(index, parameter)| self.witness(index, parameter));
        let arguments = parameters().map(|(index, parameter)| self.send(index, parameter, keeps));
        let builder = match self.home {
            Home::Callback { .. } => quote!(#private::Builder::for_callback()),
            _ => {
                let id = self.id();
                quote!(#private::Builder::new(#id))
            }
        };
        let result = self.result_route();
        let mut prepared =
            quote_spanned!(Span::mixed_site()=> __call.finish(#result, __write_back));
        let spent = keeps.then(|| {
            prepared = quote_spanned!(Span::mixed_site()=> (#prepared, __spent));
            quote_spanned!(Span::mixed_site()=> let __spent = ();)
        });
        quote_spanned! {Span::mixed_site()=>
            {
                #(#witnesses)*
                let mut __call = #builder;
                #settings
                let __write_back = ();
                #spent
                #(#arguments)*
                #prepared
            }
        }
    }

    /// Takes the probe of an `impl Trait` from the argument.
    fn witness(&self, index: usize, parameter: &Parameter) -> Option<TokenStream> {
        let Parameter { cfg, name, .. } = parameter;
        let (private, witness) = (&self.private, local("witness", index));
        let deref =
            (!matches!(parameter.passing, Passing::Value | Passing::View { borrowed: false }))
                .then(|| quote!(*));
        parameter
            .is_unnamed()
            .then(|| quote!(#cfg let #witness = #private::probe_of(&#deref #name);))
    }

    fn send(&self, index: usize, parameter: &Parameter, keeps: bool) -> TokenStream {
        let Parameter { cfg, name, .. } = parameter;
        let (label, route) = (name.unraw().to_string(), self.route(index));
        let (method, value) = match parameter.passing {
            Passing::Value => {
                let converted = parameter.conversion.as_ref().map(|to| to.apply(name));
                (quote!(by_value), converted.unwrap_or_else(|| quote!(#name)))
            }
            Passing::Ref => (quote!(by_ref), quote!(#name)),
            Passing::Each { container: Container::Option, .. } => {
                (quote!(each), quote!(#name.as_slice()))
            }
            Passing::Each { .. } => (quote!(each), quote!(&#name[..])),
            Passing::Mut => (quote!(by_mut), quote!(#name)),
            Passing::View { borrowed: false } => (quote!(by_view), quote!(#name)),
            Passing::View { borrowed: true } => (quote!(by_mut), quote!(&mut **#name)),
        };
        if parameter.passing.is_written_back() {
            return quote_spanned! {Span::mixed_site()=>
                #cfg let __write_back = (__write_back, __call.#method(#label, #route, #value));
            };
        }
        // A type that may borrow is probed once more, for the lifetime of a rehearsal.
        let route = if parameter.is_unnamed() || tokens::is_plainly_owned(&parameter.target) {
            quote!(#route.owned())
        } else {
            quote_spanned!(Span::mixed_site()=> (#route, |__rehearsal| #route.rehearse(__rehearsal)))
        };
        let sent = quote_spanned!(Span::mixed_site()=> __call.#method(#label, #route, #value));
        if keeps && matches!(parameter.passing, Passing::Value) {
            quote_spanned!(Span::mixed_site()=> #cfg let __spent = (__spent, #sent);)
        } else {
            quote!(#cfg #sent;)
        }
    }

    /// An expression that gives the function's id. For a body in the stub, it also registers.
    fn id(&self) -> TokenStream {
        let Self { private, signature, in_source, .. } = self;
        if let Home::Nested = self.home {
            let (path, serial) = (self.path(), self.serial);
            return quote!({
                static __LOOKUP: #private::Lookup = #private::Lookup::at(#path, ::core::line!(), #serial);
                __LOOKUP.id()
            });
        }
        let (serve, generics) = (self.serve(), self.other_generics());
        quote! {
            #private::instance::<
                _, (#(::core::marker::PhantomData<#generics>,)*), { ::core::line!() }, { ::core::column!() }, #signature, #in_source,
            >(#serve)
        }
    }

    /// For a function that has stand-ins: the types, beside theirs, that tell its instances apart.
    fn other_generics(&self) -> Vec<TokenStream> {
        let function = self.function;
        let names = function.signature.generics.type_params().map(|parameter| &parameter.ident);
        let names = names.filter(|name| !function.is_of_stand_in(name)).map(|name| quote!(#name));
        let owner = if let Home::Associated(_) = self.home { quote!(Self) } else { quote!(()) };
        names.chain([owner]).filter(|_| function.has_stand_ins()).collect()
    }
}
