//! The sibling: `name_call`, which returns a `Call` instead of making it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{FnArg, Lifetime, ReceiverKind, Signature, Type, WherePredicate, parse_quote};

use super::{Expansion, bare_parameter, stand_ins, with_generated_name};
use crate::ast::Parameter;
use crate::types::{self, Passing};
use crate::{attr, tokens};

impl Expansion<'_> {
    pub(super) fn sibling(&self) -> TokenStream {
        let Self { function, root, .. } = self;
        let mut signature = Signature {
            ident: function.sibling_name(),
            asyncness: None,
            abi: None,
            ..function.signature.clone()
        };
        let out = self.declare(&mut signature, "'call_out", Passing::is_written_back);
        let args = self.declare(&mut signature, "'call_args", |passing| {
            matches!(passing, Passing::Ref | Passing::Each { .. })
        });
        signature.inputs.clear();
        for parameter in &function.parameters {
            if let Some(stand_in) = &parameter.stand_in {
                let input = stand_ins::sendable(parameter, stand_in, &mut signature);
                signature.inputs.push(input);
                continue;
            }
            let written_back = parameter.passing.is_written_back();
            signature
                .inputs
                .push(with_lifetime(parameter, if written_back { &out } else { &args }));
            // A reference would imply this, but a view does not for its dimension.
            if let Passing::View { .. } = parameter.passing {
                let named =
                    types::arguments(&parameter.target).filter(|ty| !tokens::mentions(ty, "impl"));
                let bounds = named.map(|ty| -> WherePredicate { parse_quote!(#ty: #out) });
                signature
                    .generics
                    .make_where_clause()
                    .predicates
                    .extend(bounds.filter(|_| parameter.cfg.is_empty()));
            }
            // With a binder, a bound that is false is an error only where the sibling is used.
            if written_back && !parameter.is_unnamed() && parameter.cfg.is_empty() {
                let element = types::element_of_view(&parameter.target);
                let (private, mut target) = (
                    &self.private,
                    element.as_ref().unwrap_or(&parameter.target).to_token_stream(),
                );
                // Written directly, a type that hides a lifetime would get a second error here.
                if tokens::may_hide_lifetime(&target) {
                    let pointer = quote!(fn(&'static ()) -> ::core::marker::PhantomData<#target>);
                    target = quote!(<#pointer as #private::Returns>::Type);
                }
                let bound = parse_quote!(for<'call> #target: ::core::marker::Send);
                signature.generics.make_where_clause().predicates.push(bound);
            }
        }
        let result = self.result();
        signature.output = parse_quote!(-> #root::Call<#args, #out, #result>);

        let mut docs = format!(
            "Prepares a call of `{}`, which can be placed, ordered, limited in time, or run \
             without waiting.",
            function.name()
        );
        if function.is_unsafe() {
            docs += &format!("\n\n# Safety\n\nAs for `{}`.", function.name());
        }
        let attributes = attr::for_sibling(&function.attributes);
        let (head, mut prepared) = (with_generated_name(function, &signature), self.prepare(false));
        if function.has_stand_ins() {
            prepared = self.with_helpers(&prepared);
        }
        if function.iterator.is_some() {
            prepared = quote!(#prepared.with_iterator());
        }
        quote! {
            #[doc = #docs]
            #[allow(clippy::multiple_bound_locations)]
            #attributes #head { #root::Call::__new(#prepared) }
        }
    }

    /// Adds a lifetime to `signature` if a parameter needs it, and otherwise returns `'static`.
    fn declare(
        &self,
        signature: &mut Signature,
        name: &str,
        needs: fn(&Passing) -> bool,
    ) -> Lifetime {
        if !self.function.parameters.iter().any(|parameter| needs(&parameter.passing)) {
            return Lifetime::new("'static", Span::call_site());
        }
        let lifetime = Lifetime::new(name, Span::call_site());
        signature.generics.params.insert(0, parse_quote!(#lifetime));
        lifetime
    }
}

fn with_lifetime(parameter: &Parameter, lifetime: &Lifetime) -> FnArg {
    let mut bare = bare_parameter(parameter);
    let ty = match &mut bare {
        FnArg::Typed(typed) => &mut typed.ty,
        FnArg::Receiver(receiver) => match &mut receiver.kind {
            ReceiverKind::Typed(_, ty) => ty,
            ReceiverKind::Reference(_, slot, _) => {
                *slot = Some(lifetime.clone());
                return bare;
            }
            _ => return bare,
        },
    };
    types::set_lifetime(ty, &parameter.passing, lifetime);
    // A `where` clause cannot name an `impl Trait`.
    if let (Passing::Mut, Type::Reference(reference)) = (&parameter.passing, types::peel(ty))
        && parameter.is_unnamed()
    {
        let sendable = quote! { impl ::core::marker::Send + };
        let target = tokens::replace_word(&parameter.target, "impl", &sendable);
        *reference.elem = parse_quote!((#target));
    }
    bare
}
