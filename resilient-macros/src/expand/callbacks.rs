//! The functions that the executor is handed: to judge a result, to describe it, and to convert our error.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::Expr;

use super::{Expansion, at, is_still_to_be_inferred};
use crate::ending::Ending;
use crate::function::{name_span, written_error_type};
use crate::key::Key;
use crate::value::ungroup;

impl Expansion<'_> {
    /// A key whose value is a function. A closure or a path is written where it is called, so that
    /// it is not held across an await. Anything else may have effects, and is evaluated once, first.
    pub(super) fn callable(
        &self,
        key: Key,
        typed_by: &TokenStream,
        evaluated_first: &mut TokenStream,
    ) -> Option<TokenStream> {
        let value = &self.keys.value(key)?.expr;
        Some(match ungroup(value) {
            Expr::Closure(_) | Expr::Path(_) => quote!(__returns.#typed_by(#value)),
            _ => {
                let local = format_ident!("__{}", key.name());
                // Only `on_retry` may change its own state.
                let mutable = (key == Key::OnRetry).then(|| quote!(mut));
                evaluated_first.extend(quote!(let #mutable #local = __returns.#typed_by(#value);));
                match key {
                    Key::OnRetry => quote!(&mut #local),
                    _ => quote!(#local),
                }
            }
        })
    }

    pub(super) fn judge(&self, evaluated_first: &mut TokenStream) -> TokenStream {
        let Self { private, krate, judges, .. } = self;
        if let Some(classify) = self.callable(Key::Classify, &quote!(classifier), evaluated_first) {
            return quote!(|__result| #classify(__result));
        }
        let overrides = [Key::RetryIf, Key::RecordIf].map(|key| {
            let predicate = self.callable(key, &quote!(predicate), evaluated_first)?;
            let key = format_ident!("{}", key.name());
            Some(quote!(let __verdict = #private::#key(__verdict, #predicate(__error));))
        });
        quote! {
            |__result| match __result {
                ::core::result::Result::Ok(_) => #krate::Verdict::healthy(),
                ::core::result::Result::Err(__error) => {
                    #judges
                    let __verdict = (&&&&&#private::Judge(__error)).verdict();
                    #(#overrides)*
                    __verdict
                }
            }
        }
    }

    /// A closure that gives a result's text, for the log.
    pub(super) fn describe(&self) -> TokenStream {
        let private = &self.private;
        quote! {
            |__result| {
                use #private::texts::*;
                let ::core::result::Result::Err(__error) = __result else { return ::core::option::Option::None };
                let __text = #private::Text(__error);
                match (&&__text).own_text() {
                    ::core::option::Option::None => (&&&&&__text).text(),
                    __own => __own,
                }
            }
        }
    }

    fn is_answered(&self, ending: Ending) -> bool {
        self.fallbacks
            .iter()
            .flat_map(|fallback| fallback.covers(self.keys))
            .any(|covered| covered == ending)
    }

    /// Whether its keys can end a call in a way that no fallback answers.
    fn returns_our_error(&self) -> bool {
        Ending::STOPS.iter().any(|ending| ending.can_occur(self.keys) && !self.is_answered(*ending))
    }

    /// An expression that says whether the function's error type can hold ours.
    pub(super) fn can_return_our_error(&self) -> TokenStream {
        if self.keys.has(Key::MapErr) || self.returns_our_error() {
            return quote!(true);
        }
        self.if_possible(&quote!(is_possible()))
    }

    /// An injected failure needs a fallback or a conversion, which not every function has.
    pub(super) fn tell_whether_it_can_fail(&self) -> Option<TokenStream> {
        let can = self.can_return_our_error();
        (!self.is_answered(Ending::Failure)).then(|| quote!(__setup.can_return_our_error(#can);))
    }

    /// Calls a method of `Converts` if the error is `From<Error>`, and else of `DoesNotConvert`.
    fn if_possible(&self, method: &TokenStream) -> TokenStream {
        let Self { private, output, .. } = self;
        let output = if is_still_to_be_inferred(output) { quote!(()) } else { quote!(#output) };
        quote!({
            use #private::{Converts as _, DoesNotConvert as _};
            (&&#private::Conversion::<#output>::OF).#method
        })
    }

    pub(super) fn map_err(&self, evaluated_first: &mut TokenStream) -> TokenStream {
        if let Some(map_err) = self.callable(Key::MapErr, &quote!(mapper), evaluated_first) {
            return map_err;
        }
        if !self.returns_our_error() {
            let convert = self.if_possible(&quote!(convert(__error)));
            return quote!(|__error| #convert);
        }
        let private = &self.private;
        match written_error_type(&self.output) {
            Some(error) => quote!(|__error| <#error as #private::TakesError>::take(__error)),
            None => {
                quote_spanned!(at(name_span(&self.output))=> |__error| __returns.convert(__error))
            }
        }
    }
}
