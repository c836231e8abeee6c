//! The callee's half: the closure that the runtime makes a run function of.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};

use super::{Expansion, Home, local};
use crate::stand_in::Pointer;
use crate::tokens;
use crate::types::{Container, Passing};

impl Expansion<'_> {
    /// A closure that decodes the arguments, runs the body and encodes the reply. It captures only
    /// probes, which have no size.
    pub(super) fn serve(&self) -> TokenStream {
        let (private, statements) = (&self.private, self.serve_statements());
        if self.function.iterator.is_none() {
            return quote_spanned!(Span::mixed_site()=> move |__incoming, __reply| { #statements });
        }
        let has_stand_ins = self.function.has_stand_ins();
        quote_spanned! {Span::mixed_site()=>
            move |__incoming, __reply| #private::generate(
                (__incoming, __reply),
                #has_stand_ins,
                move |mut __retained, __outlet| async move {
                    let (__incoming, __reply) = (__retained.request(), &mut #private::Message::default());
                    #statements
                },
            )
        }
    }

    /// Those of that closure.
    pub(super) fn serve_statements(&self) -> TokenStream {
        let private = &self.private;
        let [mut receive, mut arguments, mut end, mut settle] = [const { Vec::new() }; 4];
        for (index, parameter) in self.function.parameters.iter().enumerate() {
            let (cfg, route, held) = (&parameter.cfg, local("route", index), local("held", index));
            if let Some(stand_in) = &parameter.stand_in {
                let (value, name) = (self.stand_in(index, stand_in), local("stand_in", index));
                let (position, reads_ahead) = (index as u32, stand_in.reads_ahead());
                receive.push(quote_spanned! {Span::mixed_site()=>
                    #cfg let #held = __request.stand_in(#position, #reads_ahead)?;
                    #cfg let mut #name = #value;
                });
                arguments.push(match stand_in.pointer {
                    Pointer::Ref(_) => quote!(#cfg &#name),
                    Pointer::Mut(_) => quote!(#cfg &mut #name),
                    Pointer::None | Pointer::Box => quote!(#cfg #name),
                });
                end.push(quote!(#cfg #held.end()?;));
                continue;
            }
            let (pick, (method, argument)) =
                (self.route(index), lend(&parameter.passing, &route, &held));
            receive.push(quote_spanned! {Span::mixed_site()=>
                #cfg let #route = #pick;
                #cfg let mut #held = __request.#method(#route)?;
            });
            arguments.push(quote!(#cfg #argument));
            if !matches!(parameter.passing, Passing::Value) {
                settle.push(
                    quote_spanned!(Span::mixed_site()=> #cfg __answer.#method(#route, #held);),
                );
            }
        }
        let mut call = self.call_body(&arguments);
        if self.function.signature.asyncness.is_some() {
            call = quote!(#private::block_on(#call));
        }
        let route = self.reply_route();
        let answer = match &self.function.iterator {
            Some(iterator) => {
                let item = self.item_route(&iterator.item);
                let split = match iterator.is_in_result() {
                    true => quote!(#private::split(#call)),
                    false => quote!(((), ::core::option::Option::Some(#call))),
                };
                quote_spanned! {Span::mixed_site()=>
                    let mut __answer = __request.finish(__reply)?;
                    __answer.stream((#route, #item), #split, &__outlet).await?;
                    #(#end)*
                    #(#settle)*
                    __answer.end_stream()
                }
            }
            None if self.function.diverges() => {
                quote_spanned!(Span::mixed_site()=> __request.finish(__reply)?; #call)
            }
            None => quote_spanned! {Span::mixed_site()=>
                let mut __answer = __request.finish(__reply)?;
                let __result = #call;
                #(#end)*
                __answer.send(#route, __result);
                #(#settle)*
                __answer.end()
            },
        };
        let check = self.in_sandbox.then(|| quote!(#private::require_sandbox()?;));
        quote_spanned! {Span::mixed_site()=>
            #check
            let __room = #private::Room::default();
            let mut __request = #private::Request::new(__incoming, &__room);
            #(#receive)*
            #answer
        }
    }

    /// The name of the nested function that holds the body.
    pub(super) fn nested_name(&self) -> Ident {
        Ident::new("__offloaded", tokens::generated(self.function.signature.ident.span()))
    }

    /// Calls the function that holds the body.
    pub(super) fn call_body(&self, arguments: &[TokenStream]) -> TokenStream {
        // This hygiene skips a parameter that is named like the function.
        let mut name = self.function.signature.ident.clone();
        name.set_span(name.span().resolved_at(Span::mixed_site()));
        let conversions = || self.function.parameters.iter().flat_map(|p| &p.conversion);
        let generics = self.function.generic_names().map(|name| {
            let replaced = self.function.is_of_stand_in(name)
                || conversions().any(|to| to.replaces.as_ref() == Some(name));
            if replaced { quote!(_) } else { quote!(#name) }
        });
        let private = &self.private;
        let call = match &self.home {
            Home::Callback { is_once: true } => {
                quote_spanned!(Span::mixed_site()=> #private::once(__callback)?(#(#arguments),*))
            }
            Home::Callback { is_once: false } => {
                quote_spanned!(Span::mixed_site()=> __callback(#(#arguments),*))
            }
            Home::Nested => {
                let name = self.nested_name();
                quote!(#name(#(#arguments),*))
            }
            Home::Free => quote!(#name::<#(#generics),*>(#(#arguments),*)),
            Home::Associated(owner) => quote!(#owner::#name::<#(#generics),*>(#(#arguments),*)),
        };
        // The stub and the sibling are `unsafe` too, so their caller has made the promise.
        if self.function.is_unsafe() { quote!(unsafe { #call }) } else { call }
    }
}

/// The method that receives and settles a parameter, and the argument made from what it holds.
fn lend(passing: &Passing, route: &Ident, held: &Ident) -> (TokenStream, TokenStream) {
    match passing {
        Passing::Value => (quote!(by_value), quote!(#held)),
        Passing::Ref => (quote!(by_ref), quote!(#route.lend(&#held))),
        Passing::Mut => (quote!(by_mut), quote!(#route.lend_mut(&mut #held))),
        Passing::View { borrowed: false } => (quote!(by_mut), quote!(#route.lend_view(&mut #held))),
        Passing::View { borrowed: true } => {
            (quote!(by_mut), quote!(&mut *#route.watch_view(&mut #held)))
        }
        Passing::Each { container, borrowed } => {
            let borrow = borrowed.then(|| quote!(&));
            let all = match container {
                Container::Option => quote!(#route.lend_each(&#held).pop()),
                Container::List => quote!(#route.lend_each(&#held)),
                Container::Array => quote!(#route.lend_array(&#held)?),
            };
            (quote!(each), quote!(#borrow #all))
        }
    }
}
