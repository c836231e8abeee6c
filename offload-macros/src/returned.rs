//! A result that is an iterator, which stays in the sink.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{GenericArgument, Lifetime, ReturnType, Signature, Type, TypeParamBound};

use crate::stand_in::{Pointer, StandIn};
use crate::{bounds, tokens, types};

pub(crate) struct ReturnedIterator {
    pub(crate) item: Type,
    /// The whole result, if the iterator is the value of a `Result`.
    result: Option<Type>,
    bounds: Vec<TypeParamBound>,
}

impl ReturnedIterator {
    pub(crate) fn of(output: &ReturnType) -> Option<Self> {
        let ReturnType::Type(_, ty) = output else { return None };
        let ty = types::peel(&mut ty.clone()).clone();
        // Crates name their aliases of it in many ways.
        let is_result = matches!(&ty, Type::Path(ty)
            if ty.path.segments.last()?.ident.to_string().ends_with("Result"));
        let mut value = if is_result { types::arguments(&ty).next()? } else { ty.clone() };
        let Type::ImplTrait(opaque) = types::peel(&mut value) else { return None };
        let bounds = Vec::from_iter(opaque.bounds.iter().cloned());
        let [only] = Vec::from_iter(bounds.iter().filter(|it| !bounds::is_inert(it)))[..] else {
            return None;
        };
        let item = bounds::item(only, &["Iterator"])?;
        Some(Self { item, result: is_result.then_some(ty), bounds })
    }

    pub(crate) fn is_in_result(&self) -> bool {
        self.result.is_some()
    }

    /// The function's result, with `ty` in the iterator's place.
    pub(crate) fn replaced_by(&self, ty: TokenStream) -> TokenStream {
        let Some(mut result) = self.result.clone() else { return ty };
        let arguments = types::arguments_of(&mut result).into_iter().flatten();
        for value in arguments.filter(|it| matches!(it, GenericArgument::Type(_))).take(1) {
            *value = GenericArgument::Type(Type::Verbatim(ty.clone()));
        }
        result.into_token_stream()
    }

    /// False where the bounds show that the body's iterator cannot hold `stand_in`. The one in the source then
    /// must not hold what that stands for.
    pub(crate) fn may_hold(&self, stand_in: &StandIn, signature: &Signature) -> bool {
        let needs = |marker| self.bounds.iter().any(|bound| bounds::is_marker(bound, marker));
        let sendable = if let Pointer::Ref(_) = stand_in.pointer { "Sync" } else { "Send" };
        // With a receiver, the result's `'_` is the receiver's.
        let is_elided =
            |lifetime: &Lifetime| lifetime.ident == "_" && signature.receiver().is_none();
        let fits = |bound: &TypeParamBound| match (bound, &stand_in.pointer) {
            (TypeParamBound::Lifetime(_), Pointer::None) => {
                stand_in.bounds.iter().any(|own| matches!(own, TypeParamBound::Lifetime(_)))
            }
            (TypeParamBound::Lifetime(wanted), Pointer::Ref(own) | Pointer::Mut(own)) => {
                match own {
                    Some(own) if own.ident != "_" => {
                        wanted.ident != "static" || own.ident == "static"
                    }
                    _ => is_elided(wanted),
                }
            }
            (TypeParamBound::PreciseCapture(list), Pointer::Ref(own) | Pointer::Mut(own)) => {
                match own {
                    Some(own) if own.ident != "_" => {
                        own.ident == "static" || tokens::mentions(list, &own.ident.to_string())
                    }
                    _ => tokens::mentions(list, "_") && signature.receiver().is_none(),
                }
            }
            _ => true,
        };
        (!needs("Send") || stand_in.is(sendable))
            && (!needs("Sync") || stand_in.is("Sync"))
            && self.bounds.iter().all(fits)
    }
}
