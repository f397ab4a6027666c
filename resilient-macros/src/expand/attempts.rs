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
        let none = quote!(::core::option::Option::None);
        let (before, next, refused, keep) = match keys.value(Key::RetryUntil) {
            None => (None, quote!(next_attempt()), none.clone(), None),
            Some(until) => {
                let new = quote_spanned!(at(until.expr.span())=> #private::Until::new(#until));
                evaluated_first.extend(quote!(let mut __until = ::core::pin::pin!(#new);));
                let next = quote!(next_attempt_until(__until.as_mut(), &mut __last));
                (
                    Some(quote!(let mut __last = #none;)),
                    next,
                    quote!(__last),
                    Some(quote!(__last = __output;)),
                )
            }
        };
        let notify = self.callable(Key::OnRetry, &quote!(observer), evaluated_first);
        let notify =
            notify.map(|on_retry| quote!(__returns.notify(&__call, &__output, #on_retry);));
        let (run, settled) = match keys.value(Key::Hedge) {
            Some(hedge) => (None, self.hedged(hedge, body, judge, evaluated_first)),
            None => {
                (Some(self.run(body)), quote!(__call.settle(__returns.output(__output), #judge)))
            }
        };
        let step = if !keys.retry() {
            quote!(break #settled.output();)
        } else if notify.is_none() && keep.is_none() {
            quote!(if let #private::Step::Done(__output) = #settled { break __output; })
        } else {
            quote! {
                match #settled {
                    #private::Step::Done(__output) => break __output,
                    #private::Step::Retry(__output) => { #notify #keep }
                }
            }
        };
        quote! {{
            #before
            loop {
                if !__call.#next.await {
                    break #refused;
                }
                #run
                #step
            }
        }}
    }

    /// Binds `__output`.
    fn run(&self, body: &TokenStream) -> TokenStream {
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
        }
    }

    /// An expression of type `Step<T, E>`.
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
        quote!(__call.hedged(__hedge, || { #begin_reads #give async move #block }, #judge).await)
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
