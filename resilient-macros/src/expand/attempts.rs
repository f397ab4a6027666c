//! The loop that runs the body.

use proc_macro2::{Delimiter, Group, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::{Expansion, at};
use crate::arguments::Arguments;
use crate::key::Key;
use crate::value::Value;

impl Expansion<'_> {
    /// An expression of type `Output<T, E>`.
    pub(super) fn attempts(
        &self,
        body: &TokenStream,
        judge: &TokenStream,
        evaluated_first: &mut TokenStream,
    ) -> TokenStream {
        let Self { keys, private, .. } = self;
        let until = keys.value(Key::RetryUntil);
        let next = until.map_or(quote!(next_attempt()), |until| {
            let new = quote_spanned!(at(until.expr.span())=> #private::Until::new(#until));
            evaluated_first.extend(quote!(let mut __until = ::core::pin::pin!(#new);));
            quote!(next_attempt_until(__until.as_mut()))
        });
        let notify = self.callable(Key::OnRetry, &quote!(observer), evaluated_first);
        let notify =
            notify.map(|on_retry| quote!(__returns.notify(&__call, &__output, #on_retry);));
        let describe = self.describe();
        let judge = &quote!(#judge, #describe);
        let attempt = match keys.value(Key::Hedge) {
            Some(hedge) => self.hedged(hedge, body, judge, evaluated_first),
            None => self.run(body, judge),
        };
        if !keys.retry() {
            return quote!(loop {
                if !__call.#next.await {
                    break ::core::option::Option::None;
                }
                #attempt
                break __output;
            });
        }
        let keeper = self.keeper();
        // A fallback answers at once, and so does better than a wait.
        let may_wait =
            self.fallbacks.is_empty().then(|| quote!(__returns.may_wait(&mut __call, &__kept);));
        let keep = quote!(__returns.keep(&mut __kept, __output););
        let always_keep = until.map(|_| &keep);
        // `on_retry` hears of a retry that was held only once it goes ahead.
        let released = match &notify {
            Some(notify) => quote! {
                if let ::core::option::Option::Some(__output) = __returns.take(&mut __kept).filter(|_| __call.is_held()) {
                    #notify
                }
            },
            None => quote!(__returns.take(&mut __kept);),
        };
        quote! {{
            let mut __kept = #keeper;
            #may_wait
            loop {
                if !__call.#next.await {
                    break __call.last_result(__returns.take(&mut __kept));
                }
                #released
                #attempt
                if !__will_retry {
                    break __output;
                } else if __call.is_held() {
                    #keep
                } else {
                    #notify
                    #always_keep
                }
            }
        }}
    }

    /// Where the last result is kept during a wait.
    fn keeper(&self) -> TokenStream {
        let private = &self.private;
        if self.keys.has(Key::RetryUntil) {
            quote!(#private::KeepAll::default())
        } else if self.is_output_inferred || !self.fallbacks.is_empty() {
            quote!(#private::KeepNothing)
        } else {
            quote!({
                use #private::{IsSend as _, MayNotBeSend as _};
                (&__returns).__keeper()
            })
        }
    }

    /// Binds `__output` and `__will_retry`.
    fn run(&self, body: &TokenStream, judge: &TokenStream) -> TokenStream {
        let (give, block) = (&self.arguments.give, self.block(body));
        let capture = (!self.arguments.borrows_self).then(|| quote!(move));
        let begin_reads = self.begin_stale_reads();
        quote! {
            #begin_reads
            #give
            let __body = async #capture #block;
            // Never taken. Holding the bare future across an await makes the compiler look at it
            // before its `Option`, which would cost each nested call a level of `recursion_limit`.
            if false {
                let __bare = __body;
                ::core::future::pending::<()>().await;
                break ::core::option::Option::None;
            }
            let __output = __call.run(::core::pin::pin!(::core::option::Option::Some(__body))).await;
            let mut __output = __returns.output(__output);
            let __will_retry = __call.settle(&mut __output, #judge);
        }
    }

    /// Binds the same as `run`.
    fn hedged(
        &self,
        hedge: &Value,
        body: &TokenStream,
        judge: &TokenStream,
        evaluated_first: &mut TokenStream,
    ) -> TokenStream {
        let (krate, give, block) = (&self.krate, &self.arguments.give, self.block(body));
        evaluated_first.extend(match hedge.percentile() {
            Some(percentile) => quote!(let __hedge = #krate::Hedge::#percentile;),
            None => {
                quote_spanned!(at(hedge.expr.span())=> let __hedge = #krate::Hedge::from(#hedge);)
            }
        });
        let begin_reads = self.begin_stale_reads();
        let is_too_late = self.has_until_come();
        quote! {
            let (__output, __will_retry) =
                __call.hedged(__hedge, || { #begin_reads #give async move #block }, #judge, #is_too_late).await;
        }
    }

    /// A closure that says whether `retry_until` has fired.
    pub(super) fn has_until_come(&self) -> TokenStream {
        if self.keys.has(Key::RetryUntil) {
            quote!(|__cx| __until.as_mut().has_come(__cx))
        } else {
            quote!(|_| false)
        }
    }

    /// The block of one attempt. It has the user's braces, since coverage counts only the code that
    /// lies between a block's braces.
    fn block(&self, body: &TokenStream) -> Group {
        let Self { output, private, arguments: Arguments { take, .. }, .. } = self;
        let let_value = self.let_value(body);
        let statements = quote! {
            // Never taken. It fixes the return type for `?` and for coercions.
            if false {
                return #private::never::<#output>();
            }
            #take
            #let_value
            __value
        };
        let mut block = Group::new(Delimiter::Brace, statements);
        block.set_span(self.braces);
        block
    }
}
