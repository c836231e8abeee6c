//! Refuses the signatures whose syntax shows that they cannot work.

use proc_macro2::Span;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{
    Error, Generics, ItemImpl, Result, ReturnType, Token, Type, TypeParamBound, Visibility,
    WherePredicate, parse_quote,
};

use crate::ast::{Function, Parameter};
use crate::attr::Options;
use crate::stand_in::{Kind, StandIn};
use crate::types::{self, Passing};
use crate::{attr, enclosing, tokens};

const CLOSURE: &str = "a closure can only stay in the source, as a parameter of its own; take \
                       `impl Fn`, `impl FnMut`, `impl FnOnce` or `&mut dyn FnMut`, with no further \
                       bounds but `Send`, `Sync` and a lifetime, or pass data that says what to do";
const FUNCTION_POINTER: &str = "a function pointer means nothing in another process; take `impl Fn`, \
                                or pass data that says what to do, such as an enum";
const NOT_IN_SOURCE: &str = "a callback, an iterator or a reader can be given only to a function that \
                             runs in a sink, and only such a function can return an iterator; pass \
                             the data instead, such as a `Vec`";
const BORROWED_ITEM: &str = "an item must own its data to cross to another process; use an owned type, \
                             such as `String` for `&str`, and `cloned` or `map` to make it";
const OPAQUE_ITEM: &str = "both sides must know the type of an item to send it; name the type";
const LASTING_BORROW: &str = "what a callback is given lives only until it returns; remove this \
                              lifetime, or give it an owned type, such as `String` for `&str`";
const BOXED_ITERATOR: &str = "a boxed iterator cannot be returned; return `impl Iterator<Item = T>`, \
                              which the body's `Box` also is";
const POINTER: &str = "a raw pointer means nothing in another process; pass the data, as a slice or \
                       a `Buffer`, or keep the pointer in the sink, in a `Resident`";
const TRAIT_OBJECT: &str = "a trait object cannot cross to another process; take an enum, or a \
                            type parameter with the bounds `Serialize + DeserializeOwned`; only \
                            `Fn`, `FnMut`, `Iterator`, `Read`, `Write` and `Seek` work as `dyn`";
const NESTED_MUT: &str = "a `&mut` inside another type cannot be written back; make it a parameter \
                          of its own, or put the `&mut` outside, as in `&mut Option<T>`";
const BORROW_IN_MUT: &str = "borrowed data behind a `&mut` cannot be written back; use an owned \
                             type, such as `String` for `&str`";
const STATIC_BORROW: &str = "an argument lives only as long as the call; remove the `'static`, or \
                             take an owned type, such as `String` for `&str`";
const BORROWED_RESULT: &str = "an offloaded function cannot return borrowed data; return an owned \
                               type, such as `String` for `&str` or `Vec<T>` for `&[T]`";
const OPAQUE_RESULT: &str = "the caller must know the type of the result to decode it; name the \
                             type, or write `async fn` for a future; an iterator must be `impl \
                             Iterator<Item = T>`, bare or in a `Result`, with no further bounds but \
                             `Send`, `Sync` and a lifetime";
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
pub(crate) fn check(function: &Function, in_source: bool) -> Result<()> {
    let Function { signature, parameters, iterator, .. } = function;
    let parameters = parameters.iter().filter_map(|parameter| match &parameter.stand_in {
        Some(_) if in_source => refuse(&parameter.ty, NOT_IN_SOURCE),
        Some(stand_in) => check_stand_in(stand_in, &signature.generics),
        None => check_parameter(parameter, &signature.generics),
    });
    let result = match (iterator, &signature.output) {
        (Some(_), ReturnType::Type(_, ty)) if in_source => refuse(ty, NOT_IN_SOURCE),
        (Some(iterator), _) => check_item(&iterator.item).or_else(|| {
            let rest = iterator.replaced_by(quote!(()));
            check_result(&parse_quote!(-> #rest))
        }),
        (None, output) => check_result(output),
    };
    let errors = check_qualifiers(function).into_iter().chain(parameters).chain(result);
    let all = errors.reduce(|mut all, error| {
        all.combine(error);
        all
    });
    all.map_or(Ok(()), Err)
}

fn check_stand_in(stand_in: &StandIn, generics: &Generics) -> Option<Error> {
    let (inputs, output) = match &stand_in.kind {
        Kind::Callback { inputs, output, .. } => (inputs, output),
        Kind::Iterator { item } => return check_item(item),
        Kind::Io(_) => return None,
    };
    let outlasts = |input: &&Type| {
        generics.lifetimes().any(|own| tokens::mentions_lifetime(input, &own.lifetime.ident))
    };
    let lasting = inputs.iter().find(outlasts).and_then(|input| refuse(input, LASTING_BORROW));
    lasting.or_else(|| check(&Function::of_callback(inputs, output), true).err())
}

fn check_item(item: &Type) -> Option<Error> {
    types::find(item, &|ty| match ty {
        Type::Reference(_) => refuse(ty, BORROWED_ITEM),
        Type::Path(_) if borrows(ty) => refuse(ty, BORROWED_ITEM),
        Type::ImplTrait(_) => refuse(ty, OPAQUE_ITEM),
        _ => check_anywhere(ty),
    })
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
        Type::Reference(reference) if is_closure(&reference.elem) => refuse(ty, CLOSURE),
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
        Type::TraitObject(_) if tokens::mentions(ty, "Iterator") => refuse(ty, BOXED_ITERATOR),
        Type::TraitObject(_) if tokens::has_short_lifetime(ty) => refuse(ty, BORROWED_RESULT),
        Type::ImplTrait(_) => check_anywhere(ty).or_else(|| refuse(ty, OPAQUE_RESULT)),
        _ => check_anywhere(ty),
    })
}

/// The faults that are the same in a parameter and in a result.
fn check_anywhere(ty: &Type) -> Option<Error> {
    match ty {
        Type::Ptr(_) => refuse(ty, POINTER),
        Type::FnPtr(_) => refuse(ty, FUNCTION_POINTER),
        _ if is_closure(ty) => refuse(ty, CLOSURE),
        _ => None,
    }
}

fn is_closure(ty: &Type) -> bool {
    match ty {
        Type::ImplTrait(opaque) => is_callable(&opaque.bounds),
        Type::TraitObject(object) => is_callable(&object.bounds),
        _ => false,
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
