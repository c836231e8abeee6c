//! The two ends of a callback, an iterator or a reader: its host in the source, and its stand-in in the sink.
//!
//! A callback is expanded as a function is, with the sink as its caller.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{FnArg, Signature, TypeParamBound, parse_quote};

use super::{Expansion, Home, local};
use crate::ast::{Function, Parameter};
use crate::bounds;
use crate::stand_in::{Kind, Pointer, StandIn};

impl Expansion<'_> {
    /// An expression that consumes the parameters which `is_wanted`, and gives their hosts.
    pub(super) fn hosts(&self, is_wanted: impl Fn(&StandIn) -> bool) -> TokenStream {
        let private = &self.private;
        let add = |(index, parameter): (u32, &Parameter)| {
            let host =
                self.host(&parameter.name, parameter.stand_in.as_ref().filter(|it| is_wanted(it))?);
            let cfg = &parameter.cfg;
            Some(quote_spanned! {Span::mixed_site()=>
                #cfg let __hosts = (__hosts, #private::hosted(#index, #host));
            })
        };
        let hosts = (0..).zip(&self.function.parameters).filter_map(add);
        quote_spanned!(Span::mixed_site()=> { let __hosts = (); #(#hosts)* __hosts })
    }

    /// An expression that gives each stand-in of the call that is `prepared` a helper thread.
    pub(super) fn with_helpers(&self, prepared: &TokenStream) -> TokenStream {
        let private = &self.private;
        let add = |(index, Parameter { cfg, name, stand_in, .. }): (u32, &Parameter)| {
            let host = self.host(name, stand_in.as_ref()?);
            Some(quote_spanned! {Span::mixed_site()=>
                #cfg let __prepared = __prepared.with_helper(move || #private::hosted(#index, #host));
            })
        };
        let helpers = (0..).zip(&self.function.parameters).filter_map(add);
        quote_spanned!(Span::mixed_site()=> { let __prepared = #prepared; #(#helpers)* __prepared })
    }

    fn host(&self, name: &Ident, stand_in: &StandIn) -> TokenStream {
        let private = &self.private;
        match &stand_in.kind {
            Kind::Callback { inputs, output, is_once } => {
                let function = Function::of_callback(inputs, output);
                let serve = self.of_callback(&function, *is_once).serve_statements();
                let target = if *is_once {
                    quote!(::core::option::Option::Some(#name))
                } else {
                    quote!(#name)
                };
                quote_spanned! {Span::mixed_site()=>
                    #private::callback(#target, |__callback, __incoming, __reply| { #serve })
                }
            }
            Kind::Iterator { item } => {
                let route = self.item_route(item);
                quote!(#private::input(#name, #route))
            }
            Kind::Io(traits) => {
                // An error, such as one for `fmt::Write`, then points at the bound.
                let offer =
                    |name: &Ident| Ident::new(&name.to_string().to_lowercase(), name.span());
                let offers = traits.iter().map(offer);
                quote!(#private::io(#name) #(.#offers())*)
            }
        }
    }

    /// The argument that the body gets for the parameter at `index`, whose presence is held.
    pub(super) fn stand_in(&self, index: usize, stand_in: &StandIn) -> TokenStream {
        let held = local("held", index);
        let value = match &stand_in.kind {
            Kind::Callback { inputs, output, is_once } => {
                let function = Function::of_callback(inputs, output);
                let prepared = self.of_callback(&function, *is_once).prepare(false);
                let names = function.parameters.iter().map(|parameter| &parameter.name);
                let (inputs, output) =
                    (Vec::from_iter(inputs.iter().map(|it| self.erased(it))), self.erased(output));
                let mut call = quote_spanned!(Span::mixed_site()=> __remote.call(#prepared));
                if function.diverges() {
                    call = quote!(match #call {});
                }
                // With the closure's own type, a generic stub would have instances without end.
                quote_spanned! {Span::mixed_site()=> {
                    let __remote = #held.remote();
                    let __boxed: ::std::boxed::Box<
                        dyn ::core::ops::Fn(#(#inputs),*) #output + ::core::marker::Send + ::core::marker::Sync + '_,
                    > = ::std::boxed::Box::new(move |#(#names: #inputs),*| #call);
                    __boxed
                }}
            }
            Kind::Iterator { item } => {
                let (route, reads_ahead) = (self.item_route(item), stand_in.reads_ahead());
                quote!(#held.remote().iterator(#route, #reads_ahead)?)
            }
            Kind::Io(_) => quote!(#held.remote().io()),
        };
        match stand_in.pointer {
            Pointer::Box => quote!(::std::boxed::Box::new(#value)),
            _ => value,
        }
    }

    fn of_callback<'f>(&self, function: &'f Function, is_once: bool) -> Expansion<'f> {
        let Self { in_source, root, private, borrowing_self, serial, signature, .. } = self;
        Expansion {
            function,
            in_source: *in_source,
            in_sandbox: false,
            settings: TokenStream::new(),
            home: Home::Callback { is_once },
            root: root.clone(),
            private: private.clone(),
            borrowing_self: borrowing_self.clone(),
            serial: *serial,
            signature: *signature,
        }
    }
}

/// The parameter of a sibling, whose helper thread must own it. A reference that lives for ever is such a value.
pub(super) fn sendable(
    parameter: &Parameter,
    stand_in: &StandIn,
    sibling: &mut Signature,
) -> FnArg {
    let Parameter { cfg, name, .. } = parameter;
    let is_kept =
        |bound: &&TypeParamBound| !bounds::is_inert(bound) || bounds::is_marker(bound, "Sync");
    let bounds = stand_in.bounds.iter().filter(is_kept);
    let bounds = quote!(#(#bounds +)* ::core::marker::Send + 'static);
    let ty = match (&stand_in.replaces, &stand_in.pointer) {
        (Some(generic), _) => {
            let bound =
                parse_quote!(#generic: ::core::marker::Sized + ::core::marker::Send + 'static);
            sibling.generics.make_where_clause().predicates.push(bound);
            generic.to_token_stream()
        }
        (None, Pointer::Box) => quote!(::std::boxed::Box<dyn #bounds>),
        (None, _) => quote!(impl #bounds),
    };
    parse_quote!(#cfg #name: #ty)
}
