//! What the syntax of a type tells. All else about a type is decided in the runtime's `select`.

use syn::punctuated::Punctuated;
use syn::{GenericArgument, Lifetime, PathArguments, Token, Type, TypePath};

use crate::tokens;

/// How a parameter is passed.
pub(crate) enum Passing {
    /// `T`.
    Value,
    /// `&T`.
    Ref,
    /// `&mut T`.
    Mut,
    /// One of ndarray's `ArrayViewMut`s, which may itself be behind a `&mut`.
    View { borrowed: bool },
    /// Any number of `&T` in a container, which may itself be behind a `&`.
    Each { container: Container, borrowed: bool },
}

impl Passing {
    /// Whether the caller's value changes with the callee's.
    pub(crate) fn is_written_back(&self) -> bool {
        matches!(self, Self::Mut | Self::View { .. })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Container {
    Option,
    Array,
    /// A `Vec` or a slice.
    List,
}

/// How a parameter of this type is passed, and the `T` that crosses.
pub(crate) fn classify(ty: &Type) -> (Passing, Type) {
    let mut ty = ty.clone();
    let (passing, target) = match peel(&mut ty) {
        Type::Reference(reference) if reference.mutability.is_some() => {
            let target = peel(&mut reference.elem).clone();
            let is_view = is_of_family(&target, "ArrayViewMut");
            return (if is_view { Passing::View { borrowed: true } } else { Passing::Mut }, target);
        }
        view if is_of_family(view, "ArrayViewMut") => {
            return (Passing::View { borrowed: false }, view.clone());
        }
        Type::Reference(reference) => (Passing::Ref, &mut *reference.elem),
        other => (Passing::Value, other),
    };
    // Serde borrows text by itself, and an `impl Trait` is only known through a value of it.
    if let Some((container, Type::Reference(item))) = item_of(target)
        && item.mutability.is_none()
        && !is_named(peel(&mut item.elem), "str")
        && !tokens::mentions(item, "impl")
    {
        let borrowed = matches!(passing, Passing::Ref);
        return (Passing::Each { container, borrowed }, peel(&mut item.elem).clone());
    }
    (passing, peel(target).clone())
}

/// Gives `lifetime` to the references that a call holds on to.
pub(crate) fn set_lifetime(ty: &mut Type, passing: &Passing, lifetime: &Lifetime) {
    let mut ty = peel(ty);
    if let (Passing::View { borrowed: false }, Some(arguments)) = (passing, arguments_of(ty)) {
        match arguments.first_mut() {
            Some(GenericArgument::Lifetime(own)) => *own = lifetime.clone(),
            _ => arguments.insert(0, GenericArgument::Lifetime(lifetime.clone())),
        }
    }
    if let Type::Reference(reference) = ty {
        reference.lifetime = Some(lifetime.clone());
        ty = &mut reference.elem;
    }
    if let (Passing::Each { .. }, Some((_, Type::Reference(item)))) = (passing, item_of(ty)) {
        item.lifetime = Some(lifetime.clone());
    }
}

/// Looks through parentheses, and through the invisible groups that `macro_rules!` makes.
pub(crate) fn peel(ty: &mut Type) -> &mut Type {
    match ty {
        Type::Group(group) => peel(&mut group.elem),
        Type::Paren(paren) => peel(&mut paren.elem),
        other => other,
    }
}

fn item_of(ty: &mut Type) -> Option<(Container, &mut Type)> {
    let (container, item) = match peel(ty) {
        Type::Slice(slice) => (Container::List, &mut *slice.elem),
        Type::Array(array) => (Container::Array, &mut *array.elem),
        Type::Path(TypePath { qself: None, path, .. }) => {
            let last = path.segments.last_mut()?;
            let container = match last.ident.to_string().as_str() {
                "Option" => Container::Option,
                "Vec" => Container::List,
                _ => return None,
            };
            let PathArguments::AngleBracketed(list) = &mut last.arguments else { return None };
            let GenericArgument::Type(item) = list.args.first_mut()? else { return None };
            (container, item)
        }
        _ => return None,
    };
    Some((container, peel(item)))
}

/// Whether `ty` is a path that ends in `name`.
pub(crate) fn is_named(ty: &Type, name: &str) -> bool {
    matches!(ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == name))
}

/// Whether `ty`, or a type inside it, is named like one of ndarray's views.
pub(crate) fn has_view(ty: &Type) -> bool {
    let families = ["ArrayView", "ArrayViewMut", "ArrayRef", "ArrayBase"];
    find(ty, &|ty| families.iter().find(|family| is_of_family(ty, family))).is_some()
}

/// The element type of `ty`, if that is a view which is written back.
pub(crate) fn element_of_view(ty: &Type) -> Option<Type> {
    arguments(ty)
        .next()
        .filter(|_| is_of_family(ty, "ArrayViewMut") || is_of_family(ty, "ArrayRef"))
}

/// Whether `ty` has arguments, and is named `family`, perhaps with ndarray's suffix for a dimension.
fn is_of_family(ty: &Type, family: &str) -> bool {
    let suffixes = ["", "0", "1", "2", "3", "4", "5", "6", "D"];
    suffixes.iter().any(|suffix| is_named(ty, &format!("{family}{suffix}")))
        && arguments(ty).next().is_some()
}

/// The types among the arguments of a path.
pub(crate) fn arguments(ty: &Type) -> impl Iterator<Item = Type> + use<> {
    arguments_of(&mut ty.clone()).cloned().into_iter().flatten().filter_map(|argument| {
        match argument {
            GenericArgument::Type(ty) => Some(ty),
            _ => None,
        }
    })
}

pub(crate) fn arguments_of(ty: &mut Type) -> Option<&mut Punctuated<GenericArgument, Token![,]>> {
    let Type::Path(ty) = ty else { return None };
    let PathArguments::AngleBracketed(list) = &mut ty.path.segments.last_mut()?.arguments else {
        return None;
    };
    Some(&mut list.args)
}

/// The first answer of `visit` for `ty` and for the types whose values lie inside it.
pub(crate) fn find<R>(ty: &Type, visit: &impl Fn(&Type) -> Option<R>) -> Option<R> {
    visit(ty).or_else(|| match ty {
        Type::Array(array) => find(&array.elem, visit),
        Type::Group(group) => find(&group.elem, visit),
        Type::Paren(paren) => find(&paren.elem, visit),
        Type::Reference(reference) => find(&reference.elem, visit),
        Type::Slice(slice) => find(&slice.elem, visit),
        Type::Tuple(tuple) => tuple.elems.iter().find_map(|ty| find(ty, visit)),
        // These two take any type, since no value of it crosses.
        _ if is_named(ty, "PhantomData") || is_named(ty, "Resident") => None,
        Type::Path(ty) => match &ty.path.segments.last()?.arguments {
            PathArguments::AngleBracketed(list) => list.args.iter().find_map(|argument| {
                if let GenericArgument::Type(ty) = argument { find(ty, visit) } else { None }
            }),
            _ => None,
        },
        _ => None,
    })
}
