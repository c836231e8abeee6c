//! Refuses the signatures whose syntax shows that they cannot work.

use proc_macro2::Span;
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{
    Error, Generics, ItemImpl, Result, ReturnType, Token, Type, TypeParamBound, Visibility,
    WherePredicate,
};

use crate::ast::{Function, Parameter};
use crate::attr::Options;
use crate::types::{self, Passing};
use crate::{attr, enclosing, tokens};

const CLOSURE: &str = "a closure or a function pointer cannot cross to another process; pass data \
                       that says what to do, such as an enum, or make the callback an \
                       `#[offload(source)]` function";
const POINTER: &str = "a raw pointer means nothing in another process; pass the data, as a slice or \
                       a `Buffer`, or keep the pointer in the sink, in a `Resident`";
const TRAIT_OBJECT: &str = "a trait object cannot cross to another process; take an enum, or a \
                            type parameter with the bounds `Serialize + DeserializeOwned`";
const NESTED_MUT: &str = "a `&mut` inside another type cannot be written back; make it a parameter \
                          of its own, or put the `&mut` outside, as in `&mut Option<T>`";
const BORROW_IN_MUT: &str = "borrowed data behind a `&mut` cannot be written back; use an owned \
                             type, such as `String` for `&str`";
const STATIC_BORROW: &str = "an argument lives only as long as the call; remove the `'static`, or \
                             take an owned type, such as `String` for `&str`";
const BORROWED_RESULT: &str = "an offloaded function cannot return borrowed data; return an owned \
                               type, such as `String` for `&str` or `Vec<T>` for `&[T]`";
const OPAQUE_RESULT: &str = "the caller must know the type of the result to decode it; name the \
                             type, collect an iterator into a `Vec`, or write `async fn` for a future";
const BOXED_FUTURE: &str = "a future cannot cross to another process; write `async fn`, and return \
                            what the future gives";
const BELOW_ASYNC_TRAIT: &str = "`#[async_trait]` has already turned these methods' results into \
                                 boxed futures; put `#[offload]` on the `impl` block, above \
                                 `#[async_trait]`";
const IN_TRAIT_IMPL: &str = "`#[offload]` cannot go on one method of a trait impl; move it to the \
                             `impl` block, or have this method call an offloaded function";

/// Refuses an attribute that is in the wrong place. The error points at the attribute, so that the
/// compiler prints it once for a whole block.
pub(crate) fn check_place(
    function: &Function,
    options: &Options,
    block: Option<&ItemImpl>,
) -> Result<()> {
    // The fault there is the sibling, which the trait does not declare.
    let is_exposed = block.is_none() && !options.in_source;
    let is_private = matches!(function.visibility, Visibility::Inherited);
    let text = if function.signature.generics.lifetimes().any(|l| l.lifetime.ident == "async_trait")
    {
        BELOW_ASYNC_TRAIT
    } else if is_exposed && is_private && enclosing::is_trait_impl() {
        IN_TRAIT_IMPL
    } else {
        return Ok(());
    };
    Err(Error::new(Span::call_site(), text))
}

/// Reports every fault of the signature, at most one for each type.
pub(crate) fn check(function: &Function) -> Result<()> {
    let generics = &function.signature.generics;
    let parameters = function.parameters.iter().filter_map(|p| check_parameter(p, generics));
    let errors = check_qualifiers(function).into_iter().chain(parameters);
    let all = errors.chain(check_result(&function.signature.output)).reduce(|mut all, error| {
        all.combine(error);
        all
    });
    all.map_or(Ok(()), Err)
}

fn refuse(culprit: impl ToTokens, text: &str) -> Option<Error> {
    Some(Error::new_spanned(culprit, text))
}

fn check_qualifiers(function: &Function) -> Option<Error> {
    let features = function.attributes.iter().find(|a| attr::is_any(a, &["target_feature"]));
    if let Some(keyword) = function.signature.constness {
        refuse(keyword, "an offloaded function cannot run at compile time; remove `const`")
    } else if let Some(variadic) = &function.signature.variadic {
        refuse(variadic, "an offloaded function cannot be variadic; take a slice")
    } else if let Some(features) = features {
        let text = "this would also compile the caller's half for these features; move the body \
                    to a function of its own with this attribute, and call that one";
        refuse(features, text)
    } else {
        None
    }
}

fn check_parameter(parameter: &Parameter, generics: &Generics) -> Option<Error> {
    let written_back = matches!(parameter.passing, Passing::Mut);
    let inside =
        if parameter.passing.is_written_back() { &parameter.target } else { &parameter.ty };
    types::find(inside, &|ty| match ty {
        Type::Reference(reference) if reference.mutability.is_some() => refuse(ty, NESTED_MUT),
        Type::Reference(_) if written_back => refuse(ty, BORROW_IN_MUT),
        Type::Reference(reference) => {
            let lifetime = reference.lifetime.as_ref().filter(|name| name.ident == "static");
            lifetime.and_then(|_| refuse(ty, STATIC_BORROW))
        }
        Type::Path(_) if is_closure_parameter(ty, generics) => refuse(ty, CLOSURE),
        Type::Path(_) if written_back && borrows(ty) => refuse(ty, BORROW_IN_MUT),
        _ => check_anywhere(ty),
    })
    .or_else(|| match (&parameter.passing, &parameter.target) {
        // Behind a pointer type, a crate such as typetag may have given it serde.
        (Passing::Value, _) => None,
        (_, ty @ Type::TraitObject(_)) => refuse(ty, TRAIT_OBJECT),
        _ => None,
    })
}

fn check_result(output: &ReturnType) -> Option<Error> {
    let ReturnType::Type(_, ty) = output else { return None };
    types::find(ty, &|ty| match ty {
        Type::Reference(_) => refuse(ty, BORROWED_RESULT),
        Type::Path(_) if borrows(ty) => refuse(ty, BORROWED_RESULT),
        Type::TraitObject(_) if tokens::mentions(ty, "Future") => refuse(ty, BOXED_FUTURE),
        Type::TraitObject(_) if tokens::has_short_lifetime(ty) => refuse(ty, BORROWED_RESULT),
        Type::ImplTrait(_) => check_anywhere(ty).or_else(|| refuse(ty, OPAQUE_RESULT)),
        _ => check_anywhere(ty),
    })
}

/// The faults that are the same in a parameter and in a result.
fn check_anywhere(ty: &Type) -> Option<Error> {
    match ty {
        Type::Ptr(_) => refuse(ty, POINTER),
        Type::FnPtr(_) => refuse(ty, CLOSURE),
        Type::ImplTrait(opaque) if is_callable(&opaque.bounds) => refuse(ty, CLOSURE),
        Type::TraitObject(object) if is_callable(&object.bounds) => refuse(ty, CLOSURE),
        _ => None,
    }
}

/// Whether a path has a lifetime of its own as an argument, as `Cow<'_, str>` does.
fn borrows(ty: &Type) -> bool {
    let Type::Path(ty) = ty else { return false };
    let Some(syn::PathArguments::AngleBracketed(list)) =
        ty.path.segments.last().map(|last| &last.arguments)
    else {
        return false;
    };
    list.args.iter().any(|a| matches!(a, syn::GenericArgument::Lifetime(l) if l.ident != "static"))
}

fn is_callable(bounds: &Punctuated<TypeParamBound, Token![+]>) -> bool {
    const TRAITS: [&str; 6] = ["Fn", "FnMut", "FnOnce", "AsyncFn", "AsyncFnMut", "AsyncFnOnce"];
    bounds.iter().any(|bound| {
        let TypeParamBound::Trait(bound) = bound else { return false };
        bound.path.segments.last().is_some_and(|last| TRAITS.iter().any(|name| last.ident == name))
    })
}

fn is_closure_parameter(ty: &Type, generics: &Generics) -> bool {
    let is = |ty: &Type, name| matches!(ty, Type::Path(ty) if ty.path.is_ident(name));
    let predicates = || generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    generics.type_params().filter(|parameter| is(ty, &parameter.ident)).any(|parameter| {
        is_callable(&parameter.bounds)
            || predicates().any(|predicate| {
                matches!(predicate, WherePredicate::Type(predicate)
                    if is(&predicate.bounded_ty, &parameter.ident) && is_callable(&predicate.bounds))
            })
    })
}
