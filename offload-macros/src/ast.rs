//! The marked item. Only signatures are parsed: a body passes through as it was written.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{
    Attribute, Error, FnArg, GenericParam, ImplItem, ItemImpl, Pat, PatIdent, Receiver,
    ReceiverKind, Result, ReturnType, Safety, Signature, Type, Visibility, parse_quote,
};

use crate::convert::Conversion;
use crate::returned::ReturnedIterator;
use crate::stand_in::StandIn;
use crate::types::{self, Passing};
use crate::{attr, tokens};

pub(crate) enum Item {
    Function(Box<Function>),
    Block(Box<Block>),
}

pub(crate) struct Function {
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) visibility: Visibility,
    pub(crate) signature: Signature,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) iterator: Option<ReturnedIterator>,
    pub(crate) body: Group,
}

pub(crate) struct Parameter {
    /// As it was written.
    pub(crate) syntax: FnArg,
    /// What generated code calls its value.
    pub(crate) name: Ident,
    /// Whether `name` is made up, so that the body needs the pattern bound to it.
    pub(crate) renamed: bool,
    /// Its `#[cfg]` attributes, which go on everything generated for it.
    pub(crate) cfg: TokenStream,
    pub(crate) ty: Type,
    pub(crate) passing: Passing,
    /// The `T` of `passing`.
    pub(crate) target: Type,
    pub(crate) conversion: Option<Conversion>,
    /// Set if it stays in the source. It then counts as passed by value, and nothing of it is encoded.
    pub(crate) stand_in: Option<StandIn>,
}

/// An `impl` block.
pub(crate) struct Block {
    /// The tokens before the braces.
    pub(crate) head: TokenStream,
    /// The same, parsed, as a block with no items.
    pub(crate) header: ItemImpl,
    pub(crate) braces: Span,
    pub(crate) members: Vec<Member>,
}

pub(crate) enum Member {
    Function(Box<Function>),
    Other(TokenStream),
}

impl Item {
    pub(crate) fn parse(item: TokenStream) -> Result<Self> {
        let function = syn::parse2(item.clone()).map(|function| Self::Function(Box::new(function)));
        function.or_else(|error| match Block::parse(item.clone()) {
            Some(block) => block.map(|block| Self::Block(Box::new(block))),
            None if starts_function.parse2(item).unwrap_or(false) => Err(error),
            None => Err(Error::new(
                Span::call_site(),
                "`#[offload]` goes on a function, a method or an `impl` block",
            )),
        })
    }
}

fn starts_function(input: ParseStream) -> Result<bool> {
    input.call(Attribute::parse_outer)?;
    input.parse::<Visibility>()?;
    let is_function = input.parse::<Signature>().is_ok();
    input.parse::<TokenStream>().map(|_| is_function)
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let signature: Signature = input.parse()?;
        let body = input.parse().ok().and_then(braces).ok_or_else(|| {
            let text = "an offloaded function needs a body; put `#[offload]` on the `impl` block \
                        that defines it";
            Error::new_spanned(&signature, text)
        })?;
        let parameter = |(index, syntax)| Parameter::new(index, syntax, &signature, &body);
        let parameters = signature.inputs.iter().enumerate().map(parameter).collect();
        let iterator = ReturnedIterator::of(&signature.output);
        Ok(Self { attributes, visibility, signature, parameters, iterator, body })
    }
}

/// The braces that `token` is, also if it came from a `$body:block`.
fn braces(token: TokenTree) -> Option<Group> {
    let TokenTree::Group(group) = token else { return None };
    match group.delimiter() {
        Delimiter::Brace => Some(group),
        Delimiter::None => braces(group.stream().into_iter().next()?),
        _ => None,
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attributes, visibility, signature, body, .. } = self;
        tokens.extend(quote!(#(#attributes)* #visibility #signature #body));
    }
}

impl Function {
    /// One that has the signature of a callback.
    pub(crate) fn of_callback(inputs: &[Type], output: &ReturnType) -> Self {
        parse_quote!(fn callback(#(_: #inputs),*) #output {})
    }

    pub(crate) fn has_stand_ins(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.stand_in.is_some())
    }

    /// The name, without any `r#`.
    pub(crate) fn name(&self) -> String {
        self.signature.ident.unraw().to_string()
    }

    pub(crate) fn sibling_name(&self) -> Ident {
        let span = tokens::generated(self.signature.ident.span());
        Ident::new(&format!("{}_call", self.name()), span)
    }

    pub(crate) fn is_unsafe(&self) -> bool {
        matches!(self.signature.safety, Safety::Unsafe(_))
    }

    /// Whether it is declared to return `!`.
    pub(crate) fn diverges(&self) -> bool {
        let ReturnType::Type(_, ty) = &self.signature.output else { return false };
        matches!(types::peel(&mut ty.clone()), Type::Never(_))
    }

    /// The type of its result, with a stand-in for `!`, which stable Rust cannot name.
    pub(crate) fn result(&self) -> TokenStream {
        match &self.signature.output {
            _ if self.diverges() => quote!(::core::convert::Infallible),
            ReturnType::Type(_, ty) => ty.to_token_stream(),
            ReturnType::Default => quote!(()),
        }
    }

    /// The names of its type and const parameters.
    pub(crate) fn generic_names(&self) -> impl Iterator<Item = &Ident> {
        self.signature.generics.params.iter().filter_map(|parameter| match parameter {
            GenericParam::Type(parameter) => Some(&parameter.ident),
            GenericParam::Const(parameter) => Some(&parameter.ident),
            GenericParam::Lifetime(_) => None,
        })
    }

    /// Whether the type parameter `name` is that of a stand-in, so that it is always the same in a sink.
    pub(crate) fn is_of_stand_in(&self, name: &Ident) -> bool {
        let mut stand_ins = self.parameters.iter().flat_map(|parameter| &parameter.stand_in);
        stand_ins.any(|stand_in| stand_in.replaces.as_ref() == Some(name))
    }

    /// Whether a sink may need more than one instance of it.
    pub(crate) fn is_generic(&self) -> bool {
        let is_opaque = |it: &Parameter| it.stand_in.is_none() && tokens::mentions(&it.ty, "impl");
        self.generic_names().any(|name| !self.is_of_stand_in(name))
            || self.parameters.iter().any(is_opaque)
    }

    /// Whether it shows that it is in an `impl` block. Nothing shows that a function is not.
    pub(crate) fn mentions_self(&self) -> bool {
        self.signature.receiver().is_some()
            || tokens::mentions(&self.signature, "Self")
            || tokens::uses_outer_self(self.body.stream())
    }
}

impl Parameter {
    fn new(index: usize, syntax: &FnArg, signature: &Signature, body: &Group) -> Self {
        let (attributes, ty, (name, renamed)) = match syntax {
            FnArg::Receiver(receiver) => {
                let name = Ident::new("self", receiver.self_token.span);
                (&receiver.attrs, receiver_type(receiver), (name, false))
            }
            FnArg::Typed(typed) => (&typed.attrs, (*typed.ty).clone(), binding(&typed.pat, index)),
        };
        let conversion = Conversion::of(&ty, signature, &body.stream());
        let stand_in = StandIn::of(&ty, signature);
        let (passing, target) = match &conversion {
            _ if stand_in.is_some() => (Passing::Value, parse_quote!(())),
            Some(conversion) => (Passing::Value, conversion.target.clone()),
            None => types::classify(&ty),
        };
        let cfg = attr::named(attributes, &["cfg"]);
        let syntax = syntax.clone();
        Self { syntax, name, renamed, cfg, ty, passing, target, conversion, stand_in }
    }

    /// Whether what crosses has an `impl Trait` in its type.
    pub(crate) fn is_unnamed(&self) -> bool {
        tokens::mentions(&self.target, "impl")
    }
}

fn receiver_type(receiver: &Receiver) -> Type {
    let this = Ident::new("Self", tokens::generated(receiver.self_token.span));
    match &receiver.kind {
        ReceiverKind::Reference(and, lifetime, mutability) => {
            parse_quote!(#and #lifetime #mutability #this)
        }
        ReceiverKind::Typed(_, ty) => (**ty).clone(),
        _ => parse_quote!(#this),
    }
}

/// A name for the whole of a parameter, and whether it had to be made up.
fn binding(pattern: &Pat, index: usize) -> (Ident, bool) {
    match pattern {
        // Lints would report our use of an `_unused` name as the user's.
        Pat::Ident(PatIdent { by_ref: None, subpat: None, ident, .. })
            if !ident.to_string().starts_with('_') =>
        {
            (ident.clone(), false)
        }
        Pat::Ident(PatIdent { ident, .. }) => {
            let mut name = ident.clone();
            name.set_span(ident.span().resolved_at(Span::mixed_site()));
            (name, true)
        }
        _ => (Ident::new(&format!("arg{index}"), Span::mixed_site()), true),
    }
}

impl Block {
    /// `None` if `item` is no `impl` block.
    fn parse(item: TokenStream) -> Option<Result<Self>> {
        let mut tokens: Vec<_> = item.into_iter().collect();
        let content = braces(tokens.pop()?)?;
        let head: TokenStream = tokens.into_iter().collect();
        let header = syn::parse2(quote!(#head {})).ok()?;
        let members = parse_members.parse2(content.stream());
        Some(members.map(|members| Self { head, header, braces: content.span(), members }))
    }
}

fn parse_members(input: ParseStream) -> Result<Vec<Member>> {
    let inner = input.call(Attribute::parse_inner)?;
    let mut members = vec![Member::Other(quote!(#(#inner)*))];
    while !input.is_empty() {
        let ahead = input.fork();
        members.push(match ahead.parse() {
            Ok(function) => {
                input.advance_to(&ahead);
                Member::Function(Box::new(function))
            }
            Err(_) => match input.parse()? {
                ImplItem::Macro(call) => {
                    let text = "`#[offload]` cannot see the functions that a macro defines; move \
                                the `impl` block into the macro, or this call out of the block";
                    return Err(Error::new_spanned(call, text));
                }
                other => Member::Other(other.into_token_stream()),
            },
        });
    }
    Ok(members)
}
