//! The functions that the executor is handed: one to judge a result, and one to convert our error.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::Expr;

use super::{Expansion, at};
use crate::ending::Ending;
use crate::fallback::Fallback;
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
        let Self { private, krate, .. } = self;
        if let Some(classify) = self.callable(Key::Classify, &quote!(classifier), evaluated_first) {
            return quote!(|__result| #private::classified(#classify(__result)));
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
                    use #private::{ByClassify as _, ByDefault as _, ByDeref as _};
                    let __verdict = (&&&#private::Judge(__error)).verdict();
                    #(#overrides)*
                    __verdict
                }
            }
        }
    }

    pub(super) fn map_err(&self, evaluated_first: &mut TokenStream) -> TokenStream {
        if let Some(map_err) = self.callable(Key::MapErr, &quote!(mapper), evaluated_first) {
            return map_err;
        }
        let covered: Vec<_> = self.fallbacks.iter().flat_map(Fallback::covers).collect();
        let reaches_caller =
            |ending: &Ending| ending.can_occur(self.keys) && !covered.contains(ending);
        if !Ending::STOPS.iter().any(reaches_caller) {
            return quote!(__returns.never_stopped());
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
