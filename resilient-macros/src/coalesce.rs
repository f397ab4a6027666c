//! The key of `coalesce`. It is kept in a table that outlives each call, so it owns a copy of each argument.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{GenericArgument, PathArguments, Type};

use crate::attr::Keys;
use crate::errors::Errors;
use crate::function::{bare, last_segment};
use crate::lifetimes::Lifetimes;

/// An owned copy of `place`, which has this type. `None` if the type hides a borrow where we can't reach it.
fn owned(
    place: &TokenStream,
    ty: Option<&Type>,
    blame: Span,
    private: &TokenStream,
) -> Option<TokenStream> {
    let whole = quote_spanned!(blame=> { let __part = #private::KeyPart(&#place); __part.own() });
    let Some(ty) = ty.map(bare).filter(|ty| !Lifetimes::of(ty).is_empty()) else {
        return Some(whole);
    };
    let each = |item| {
        let item = owned(&quote!((*__item)), Some(item), blame, private)?;
        Some(quote!(#place.iter().map(|__item| #item).collect::<::std::vec::Vec<_>>()))
    };
    match ty {
        Type::Reference(to) if Lifetimes::of(&to.elem).is_empty() => Some(whole),
        Type::Reference(to) => owned(&quote!((*#place)), Some(&to.elem), blame, private),
        Type::Slice(slice) => each(&slice.elem),
        Type::Array(array) => each(&array.elem),
        Type::Tuple(tuple) => {
            let parts = tuple.elems.iter().enumerate().map(|(at, part)| {
                let at = syn::Index::from(at);
                owned(&quote!(#place.#at), Some(part), blame, private)
            });
            let parts = parts.collect::<Option<Vec<_>>>()?;
            Some(quote!((#(#parts,)*)))
        }
        _ => match wrapper(ty)? {
            (name, item) if name == "Option" || name == "Vec" => each(item),
            (name, item) => (name == "Cow" && Lifetimes::of(item).is_empty()).then_some(whole),
        },
    }
}

/// The `W` and the `T` of `W<.., T>`.
fn wrapper(ty: &Type) -> Option<(&Ident, &Type)> {
    let segment = last_segment(ty)?;
    let PathArguments::AngleBracketed(generics) = &segment.arguments else { return None };
    match generics.args.last()? {
        GenericArgument::Type(item) => Some((&segment.ident, item)),
        _ => None,
    }
}

/// A statement that adds an argument to `__key`. A name in a pattern has no written type.
pub(crate) fn add_to_key(name: &Ident, ty: Option<&Type>, private: &TokenStream) -> TokenStream {
    let blame = Span::call_site().located_at(name.span());
    let part = owned(&quote!(#name), ty, blame, private);
    quote!(let __key = (__key, { use #private::CloneKeyPart as _; #part });)
}

pub(crate) fn check_arguments(keys: &Keys, arguments: &[(Ident, Type)], errors: &mut Errors) {
    let Some(skipped) = keys.skipped.as_ref().filter(|_| errors.is_empty()) else { return };
    let nothing = TokenStream::new();
    for (name, ty) in arguments.iter().filter(|(name, _)| !skipped.contains(name)) {
        if owned(&nothing, Some(ty), name.span(), &nothing).is_none() {
            errors.at(name, format!("`coalesce` keeps a copy of each argument, but the type of `{name}` borrows; take one that owns its data, or, if it can't change the answer, leave it out with `coalesce(skip({name}))`"));
        }
    }
}

pub(crate) fn check_output(keys: &Keys, output: &Type, errors: &mut Errors) {
    if keys.skipped.is_some() && errors.is_empty() && !Lifetimes::of(output).is_empty() {
        errors.at(output, "`coalesce` gives this result to other callers, so it can't borrow from one's arguments; return an owned value");
    }
}
