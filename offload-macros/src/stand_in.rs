//! Callbacks, iterators and readers, which stay in the source. The function gets a *stand-in* for each.

use proc_macro2::Ident;
use syn::{Lifetime, PathArguments, ReturnType, Signature, Type, TypeParamBound};

use crate::{bounds, types};

pub(crate) struct StandIn {
    pub(crate) kind: Kind,
    pub(crate) pointer: Pointer,
    pub(crate) bounds: Vec<TypeParamBound>,
    /// The type parameter that it is, unless that is an `impl Trait` or a `dyn Trait`.
    pub(crate) replaces: Option<Ident>,
}

pub(crate) enum Kind {
    Callback {
        inputs: Vec<Type>,
        output: ReturnType,
        is_once: bool,
    },
    Iterator {
        item: Box<Type>,
    },
    /// With the names of its traits.
    Io(Vec<Ident>),
}

/// What it is behind.
pub(crate) enum Pointer {
    None,
    Ref(Option<Lifetime>),
    Mut(Option<Lifetime>),
    Box,
}

impl StandIn {
    /// That for a parameter of type `ty`, if its bounds allow one.
    pub(crate) fn of(ty: &Type, signature: &Signature) -> Option<Self> {
        let (pointer, mut target) = match types::peel(&mut ty.clone()) {
            Type::Reference(to) if to.mutability.is_some() => {
                (Pointer::Mut(to.lifetime.clone()), (*to.elem).clone())
            }
            Type::Reference(to) => (Pointer::Ref(to.lifetime.clone()), (*to.elem).clone()),
            boxed if types::is_named(boxed, "Box") => {
                (Pointer::Box, types::arguments(boxed).next()?)
            }
            other => (Pointer::None, other.clone()),
        };
        let (bounds, replaces): (Vec<_>, _) = match (types::peel(&mut target), &pointer) {
            (Type::TraitObject(_), Pointer::None) => return None,
            (Type::TraitObject(object), _) => (object.bounds.iter().cloned().collect(), None),
            (_, Pointer::Box) => return None,
            (Type::ImplTrait(opaque), _) => (opaque.bounds.iter().cloned().collect(), None),
            (Type::Path(ty), _) => {
                let name = ty.path.get_ident()?;
                (bounds::of_parameter(name, signature)?, Some(name.clone()))
            }
            _ => return None,
        };
        let traits: Vec<_> = bounds.iter().filter(|bound| !bounds::is_inert(bound)).collect();
        let kind = match traits[..] {
            [] => None,
            [only] => callback(only, &pointer).or_else(|| iterator(only, &pointer)),
            _ => None,
        };
        Some(Self { kind: kind.or_else(|| io(&traits, &pointer))?, pointer, bounds, replaces })
    }

    /// Whether it is an iterator whose caller could not miss the items that the function leaves.
    pub(crate) fn reads_ahead(&self) -> bool {
        matches!(self.kind, Kind::Iterator { .. }) && !matches!(self.pointer, Pointer::Mut(_))
    }

    /// Whether it has this marker trait among its bounds.
    pub(crate) fn is(&self, marker: &str) -> bool {
        self.bounds.iter().any(|bound| bounds::is_marker(bound, marker))
    }
}

fn callback(bound: &TypeParamBound, pointer: &Pointer) -> Option<Kind> {
    let last = bounds::standard(bound, "ops")?;
    let PathArguments::Parenthesized(list) = &last.arguments else { return None };
    let is_once = match (last.ident.to_string().as_str(), pointer) {
        ("Fn", _) | ("FnMut", Pointer::None | Pointer::Mut(_) | Pointer::Box) => false,
        ("FnOnce", Pointer::None | Pointer::Box) => true,
        _ => return None,
    };
    let inputs = list.inputs.iter().map(|input| input.ty.clone()).collect();
    Some(Kind::Callback { inputs, output: list.output.clone(), is_once })
}

fn iterator(bound: &TypeParamBound, pointer: &Pointer) -> Option<Kind> {
    let traits: &[_] = match pointer {
        Pointer::None => &["Iterator", "IntoIterator"],
        Pointer::Mut(_) | Pointer::Box => &["Iterator"],
        Pointer::Ref(_) => &[],
    };
    bounds::item(bound, traits).map(|item| Kind::Iterator { item: Box::new(item) })
}

fn io(traits: &[&TypeParamBound], pointer: &Pointer) -> Option<Kind> {
    let name = |bound: &&TypeParamBound| {
        let last = bounds::standard(bound, "io").filter(|last| last.arguments.is_none())?;
        ["Read", "Write", "Seek"].iter().any(|name| last.ident == name).then(|| last.ident.clone())
    };
    let is_usable = !traits.is_empty() && !matches!(pointer, Pointer::Ref(_));
    traits.iter().map(name).collect::<Option<_>>().filter(|_| is_usable).map(Kind::Io)
}
