//! Under `coalesce`, the attempts are made only if no equal call answers for this one.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};

use super::{Expansion, at, is_still_to_be_inferred};
use crate::function::{name_span, written_error_type};
use crate::key::Key;

impl Expansion<'_> {
    /// An expression of the same type as `attempts`.
    pub(super) fn coalesced(&self, attempts: TokenStream) -> TokenStream {
        if !self.keys.has(Key::Coalesce) {
            return attempts;
        }
        let (private, key, has_come) = (&self.private, &self.arguments.key, self.has_until_come());
        let values = quote_spanned!(at(name_span(&self.output))=> __returns.values());
        let errors = self.errors();
        let mut end = quote!(__share.end(&__call, &__output););
        if self.keys.has(Key::RetryUntil) {
            // The signal is this caller's own, so the waiters must not get a result that it cut short.
            end = quote!(if __until.has_fired() { ::core::mem::drop(__share); } else { #end });
        }
        quote! {{
            let mut __share = {
                let __key = ();
                #key
                #private::Share::new(&__call, || (), __key, #values, #errors)
            };
            if __share.wait(&mut __call, #has_come).await {
                __share.take()
            } else {
                let __output = __share.run(::core::pin::pin!(async { #attempts })).await;
                #end
                __output
            }
        }}
    }

    /// What copies an error, if its type can be cloned.
    fn errors(&self) -> TokenStream {
        if is_still_to_be_inferred(written_error_type(&self.output)) {
            return quote!(::core::option::Option::None);
        }
        let private = &self.private;
        quote!({
            use #private::{ClonesErrors as _, KeepsErrors as _};
            (&__returns).__errors()
        })
    }
}
