//! Parameters such as `impl AsRef<Path>` and `impl Into<String>`, which cross as what they stand for.
//!
//! Their own types need not have serde. The body can only convert them, so it cannot tell that it
//! got the converted value instead.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{GenericArgument, PathArguments, Signature, Type, TypeParamBound, parse_quote};

use crate::{bounds, tokens, types};

pub(crate) struct Conversion {
    /// The type that crosses.
    pub(crate) target: Type,
    /// The type parameter that it replaces, unless that is an `impl Trait`.
    pub(crate) replaces: Option<Ident>,
    /// The `T` of an `AsRef<T>`.
    borrowed: Option<Type>,
}

impl Conversion {
    /// The conversion for a parameter of type `ty`, if its only bound is one.
    pub(crate) fn of(ty: &Type, signature: &Signature, body: &TokenStream) -> Option<Self> {
        let (bounds, replaces) = match types::peel(&mut ty.clone()) {
            Type::ImplTrait(opaque) => (opaque.bounds.iter().cloned().collect(), None),
            Type::Path(ty) => {
                let name = ty.path.get_ident()?;
                let is_free = !tokens::mentions(body, &name.to_string());
                (bounds::of_parameter(name, signature).filter(|_| is_free)?, Some(name.clone()))
            }
            _ => return None,
        };
        let [TypeParamBound::Trait(bound)] = &bounds[..] else { return None };
        let last = bound.path.segments.last()?;
        let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
        let GenericArgument::Type(argument) = list.args.first()? else { return None };
        let mut argument = argument.clone();
        if last.ident == "Into" {
            Some(Self { target: argument, replaces, borrowed: None })
        } else if last.ident == "AsRef" {
            Some(Self { target: owner(&mut argument)?, replaces, borrowed: Some(argument) })
        } else {
            None
        }
    }

    /// The expression that converts the parameter `name`.
    pub(crate) fn apply(&self, name: &Ident) -> TokenStream {
        match &self.borrowed {
            Some(ty) => quote!(<#ty as ::std::borrow::ToOwned>::to_owned(#name.as_ref())),
            None => quote!(::core::convert::Into::into(#name)),
        }
    }
}

/// The owned type that is `AsRef<ty>`.
fn owner(ty: &mut Type) -> Option<Type> {
    let ty = types::peel(ty);
    let known = matches!(ty, Type::Slice(_))
        || ["str", "Path", "OsStr", "CStr"].iter().any(|name| types::is_named(ty, name));
    known.then(|| parse_quote!(<#ty as ::std::borrow::ToOwned>::Owned))
}
