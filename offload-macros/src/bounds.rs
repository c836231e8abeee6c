//! The bounds of an `impl Trait`, a `dyn Trait` or a type parameter.

use proc_macro2::Ident;
use quote::quote;
use syn::{
    GenericArgument, PathArguments, PathSegment, Signature, Type, TypeParamBound, WherePredicate,
};

use crate::tokens;

/// The bounds of the type parameter `name`, if only one parameter uses it, and the signature nothing else.
pub(crate) fn of_parameter(name: &Ident, signature: &Signature) -> Option<Vec<TypeParamBound>> {
    let declared = signature.generics.type_params().find(|parameter| parameter.ident == *name)?;
    let mut bounds: Vec<_> = declared.bounds.iter().cloned().collect();
    // Its declaration, the parameter, and the `use<..>` that must list it.
    let mut uses = 2 + tokens::count(&tokens::captures(&signature.output), &name.to_string());
    for predicate in signature.generics.where_clause.iter().flat_map(|clause| &clause.predicates) {
        if let WherePredicate::Type(predicate) = predicate
            && matches!(&predicate.bounded_ty, Type::Path(ty) if ty.path.is_ident(name))
        {
            bounds.extend(predicate.bounds.iter().cloned());
            uses += 1;
        }
    }
    (tokens::count(&quote!(#signature), &name.to_string()) == uses).then_some(bounds)
}

/// The last segment of a bound, if that may be a trait of the standard library's `module`.
pub(crate) fn standard<'a>(bound: &'a TypeParamBound, module: &str) -> Option<&'a PathSegment> {
    let TypeParamBound::Trait(bound) = bound else { return None };
    let mut segments = bound.path.segments.iter().rev();
    let last = segments.next()?;
    let is_standard = segments.next().is_none_or(|parent| parent.ident == module)
        && segments.next().is_none_or(|root| root.ident == "std" || root.ident == "core");
    is_standard.then_some(last)
}

/// Whether `bound` is the marker trait of this name.
pub(crate) fn is_marker(bound: &TypeParamBound, name: &str) -> bool {
    standard(bound, "marker").is_some_and(|last| last.ident == name)
}

/// Whether `bound` gives a type nothing that it could do.
pub(crate) fn is_inert(bound: &TypeParamBound) -> bool {
    matches!(bound, TypeParamBound::Lifetime(_) | TypeParamBound::PreciseCapture(_))
        || ["Send", "Sync", "Sized"].iter().any(|name| is_marker(bound, name))
}

/// The `T` of a bound such as `Iterator<Item = T>`, which is one of these `traits`.
pub(crate) fn item(bound: &TypeParamBound, traits: &[&str]) -> Option<Type> {
    let last =
        standard(bound, "iter").filter(|last| traits.iter().any(|name| last.ident == name))?;
    let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
    match Vec::from_iter(&list.args)[..] {
        [GenericArgument::AssocType(item)] if item.ident == "Item" => Some(item.ty.clone()),
        _ => None,
    }
}
