//! `#[derive(Classify)]`.

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{
    Attribute, Data, DeriveInput, Field, Fields, Generics, Member, Path, Token, parse_quote,
};

use crate::arguments::words;
use crate::attr::each_item;
use crate::errors::{Errors, nearest, refuse, unknown};
use crate::function::{judges, name_span};
use crate::value::{self, Kind};

const WORDS: &[&str] = &[
    "healthy",
    "failure",
    "ignored",
    "throttled",
    "delegate",
    "retry",
    "retry_after",
    "free",
    "not_applied",
    "crate",
];

#[derive(Default)]
struct Label {
    /// `healthy`, `failure`, `ignored`, `throttled` or `delegate`.
    base: Option<Ident>,
    /// Calls to make on the verdict, with the word that asked for each.
    refinements: Vec<(Ident, TokenStream)>,
    krate: Option<Path>,
    mistaken: bool,
}

impl Label {
    fn of(attrs: &[Attribute], errors: &mut Errors) -> Self {
        let mut label = Self::default();
        for attr in attrs.iter().filter(|attr| attr.path().is_ident("classify")) {
            let Some(list) = errors.keep(attr.meta.require_list()) else {
                label.mistaken = true;
                continue;
            };
            each_item(list.tokens.clone(), errors, |input| {
                label.parse_word(input).inspect_err(|_| label.mistaken = true)
            });
        }
        if let (None, Some((word, _)), false) =
            (&label.base, label.refinements.first(), label.mistaken)
        {
            errors.at(
                word,
                "also say what it means for the breaker: add `healthy`, `failure` or `ignored`",
            );
            label.mistaken = true;
        }
        label
    }

    fn parse_word(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        let ident = Ident::parse_any(input)?;
        let word = ident.to_string();
        match (word.as_str(), &self.base) {
            ("healthy" | "failure" | "ignored" | "throttled" | "delegate", None) => {
                self.base = Some(ident)
            }
            ("healthy" | "failure" | "ignored" | "throttled" | "delegate", Some(base)) => {
                return refuse(ident, format!("this is `{base}` already; keep one of the two"));
            }
            ("retry" | "free" | "not_applied", _) => {
                self.refinements.push((ident, TokenStream::new()))
            }
            ("retry_after", _) => {
                input.parse::<Token![=]>()?;
                let wait = value::check(&word, Kind::Duration, input.parse()?)?;
                self.refinements.push((ident, wait.into_token_stream()));
            }
            ("crate", _) => {
                input.parse::<Token![=]>()?;
                self.krate = Some(input.parse()?);
            }
            _ => return refuse(ident, unknown("label", &word, nearest(&word, WORDS), WORDS)),
        }
        Ok(())
    }
}

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let default = Label::of(&input.attrs, &mut errors);
    let krate = default.krate.clone().unwrap_or_else(|| parse_quote!(::resilient));
    let mut generics = input.generics.clone();

    let cases: Vec<_> = match &input.data {
        Data::Enum(data) => data
            .variants
            .iter()
            .map(|variant| {
                let name = &variant.ident;
                (name, quote!(Self::#name), &variant.fields, Label::of(&variant.attrs, &mut errors))
            })
            .collect(),
        Data::Struct(data) => vec![(&input.ident, quote!(Self), &data.fields, Label::default())],
        Data::Union(data) => {
            errors.at(
                data.union_token,
                "`Classify` can be derived for an enum or a struct; implement it by hand",
            );
            Vec::new()
        }
    };
    let mut arms = TokenStream::new();
    for (name, path, fields, own) in &cases {
        let label = if own.base.is_some() || own.mistaken { own } else { &default };
        if !label.mistaken {
            arms.extend(errors.keep(arm(name, path, fields, label, &krate, &mut generics)));
        }
    }

    // After a mistake there is still an implementation, so that its users get no errors of their own.
    let body = if errors.is_empty() {
        quote!(match *self { #arms })
    } else {
        quote!(::core::unreachable!())
    };
    let known = input.generics.params.is_empty().then(|| known_in_chains(&input.ident, &krate));
    let as_std_error = known.is_some().then(|| as_std_error(&krate));
    let (name, errors) = (&input.ident, errors.into_tokens());
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        #errors
        #[automatically_derived]
        impl #parameters #krate::Classify for #name #arguments #bounds {
            fn classify(&self) -> #krate::Verdict {
                #body
            }

            fn log_text(&self) -> ::core::option::Option<::std::string::String> {
                use #krate::__private::texts::*;
                (&&&&&#krate::__private::Text(self)).text()
            }

            #as_std_error
        }
        #known
    }
}

fn as_std_error(krate: &Path) -> TokenStream {
    quote! {
        fn as_std_error(&self) -> ::core::option::Option<&(dyn ::core::error::Error + 'static)> {
            use #krate::__private::{IsError as _, IsNoError as _};
            (&#krate::__private::Labelled::<Self>::TYPE).as_link(self)
        }
    }
}

/// Lists the type, so that it is recognized inside anyhow and the like. A generic type can't be listed.
fn known_in_chains(name: &Ident, krate: &Path) -> TokenStream {
    let labelled = quote!(#krate::__private::Labelled::<#name>);
    let in_chain = quote!(|__error| {
        use #krate::__private::{IsError as _, IsNoError as _};
        (&#labelled::TYPE).find(__error)
    });
    quote!(#krate::__private::submit! { #krate::__private::Known(#in_chain, #labelled::find_value) })
}

fn arm(
    name: &Ident,
    path: &TokenStream,
    fields: &Fields,
    label: &Label,
    krate: &Path,
    generics: &mut Generics,
) -> syn::Result<TokenStream> {
    let refinements =
        label.refinements.iter().map(|(method, argument)| quote!(.#method(#argument)));
    let Some(base) = &label.base else {
        let fix = "add `#[classify(healthy)]`, `#[classify(failure, retry)]` or the like, or put a default on the type";
        return refuse(name, format!("`{name}` has no verdict; {fix}"));
    };
    if base != "delegate" {
        return Ok(quote!(#path { .. } => #krate::Verdict::#base() #(#refinements)*,));
    }

    let Some((member, field)) = inner_error(fields) else {
        return refuse(
            name,
            format!(
                "`delegate` needs one field of `{name}` to ask: its only one, or one named `source` or marked `#[source]`"
            ),
        );
    };
    let ty = &field.ty;
    let mut in_type = HashSet::new();
    words(ty.to_token_stream(), &mut in_type);
    if generics.type_params().any(|parameter| in_type.contains(&parameter.ident.to_string())) {
        generics.make_where_clause().predicates.push(parse_quote!(#ty: #krate::Classify));
    }
    let is_parameter = |word: &syn::Ident| generics.type_params().any(|it| it.ident == *word);
    let judges = judges(ty, &is_parameter, &quote!(#krate::__private));
    let blame = name_span(ty);
    let delegated = quote_spanned!(Span::call_site().located_at(blame)=> delegated());
    Ok(quote! {
        #path { #member: ref __inner, .. } => {
            #judges
            (&&&&&#krate::__private::Judge(__inner)).#delegated #(#refinements)*
        }
    })
}

fn inner_error(fields: &Fields) -> Option<(Member, &Field)> {
    fields.members().zip(fields).find(|(_, field)| {
        fields.len() == 1
            || field.ident.as_ref().is_some_and(|name| name == "source")
            || field
                .attrs
                .iter()
                .any(|attr| attr.path().is_ident("source") || attr.path().is_ident("from"))
    })
}
