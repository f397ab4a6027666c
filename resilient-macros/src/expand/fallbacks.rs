//! What follows the last attempt: choosing a fallback and running it, or else returning.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Lifetime;
use syn::spanned::Spanned;

use super::{Expansion, at};
use crate::arguments::Arguments;
use crate::fallback::{Answer, Fallback};

fn stale(index: usize) -> Ident {
    format_ident!("__stale{index}")
}

impl Expansion<'_> {
    /// Tells each cache that an attempt is starting, which puts its result in order with other reads.
    pub(super) fn begin_stale_reads(&self) -> TokenStream {
        let all = self.fallbacks.iter().enumerate();
        let reads = all
            .filter(|(_, it)| matches!(it.answer, Answer::Stale { .. }))
            .map(|(at, _)| stale(at));
        quote!(#(#reads.begin_attempt();)*)
    }

    pub(super) fn with_fallbacks(
        &self,
        attempts: &TokenStream,
        map_err: &TokenStream,
        evaluated_first: &mut TokenStream,
    ) -> TokenStream {
        let (mut updates, mut choices) = (TokenStream::new(), TokenStream::new());
        // For each block to break out of, its label and what follows it.
        let mut exits = Vec::new();
        for (index, fallback) in self.fallbacks.iter().enumerate() {
            let on = self.on(fallback);
            let label = Lifetime::new(&format!("'__fallback{index}"), Span::call_site());
            let (chosen, afterwards) = match &fallback.answer {
                Answer::Stale { cache, key } => {
                    let stale = stale(index);
                    let owned = quote_spanned!(at(key.span())=> (#key).to_owned());
                    evaluated_first.extend(quote_spanned! {at(cache.span())=>
                        let mut #stale = __returns.stale(&(#cache), #owned);
                    });
                    updates.extend(quote!(let #stale = #stale.update(&__call, &__ended);));
                    choices.extend(quote! {
                        let __on = #on;
                        if let ::core::option::Option::Some(__value) = #stale.and_then(|__stale| __stale.answer(&mut __call, __on)) {
                            return __returns.result(::core::result::Result::Ok(__value));
                        }
                    });
                    continue;
                }
                Answer::Closure(closure) => {
                    // The braces keep clippy from calling `|cause| explain(cause)` redundant. It is
                    // not: `explain` alone would get the arguments.
                    let later = self.now_or_later(
                        &quote!(__returns.with_cause(&__call, __ended, { #closure })),
                        closure.span(),
                    );
                    (quote!(break #label #later), quote!(__later.await))
                }
                Answer::Result(result) => {
                    let let_value = self.let_value(&quote!({ #result }));
                    (quote!(break #label), quote!({ #let_value __value }))
                }
                Answer::Other(expr) => {
                    let later = self.now_or_later(&quote!(#expr), expr.span());
                    (quote!(break #label), quote!(#later.await))
                }
                Answer::Path(path) => {
                    let Arguments { receiver, list, .. } = &self.arguments;
                    let is_method = path.qself.is_none() && path.path.segments[0].ident == "Self";
                    let receiver = receiver.iter().filter(|_| is_method);
                    let span =
                        path.path.segments.last().map_or(path.span(), |last| last.ident.span());
                    let later = self.now_or_later(
                        &quote_spanned!(at(span)=> #path(#(#receiver,)* #(#list),*)),
                        span,
                    );
                    (quote!(break #label), quote!(#later.await))
                }
            };
            let as_write = (self.keys.may_be_a_write() && fallback.answer.runs_code())
                .then(|| quote!(__call.run_fallback_code();));
            choices.extend(quote!(if __call.falls_back(#on) { #as_write #chosen; }));
            exits.push((label, afterwards));
        }

        let innermost = quote! {
            let __ended = #attempts;
            #updates
            #choices
            return __returns.result(__call.finish(__ended, #map_err));
        };
        exits.into_iter().fold(innermost, |inner, (label, afterwards)| {
            quote! {
                let __later = #label: { #inner };
                let __answer = #afterwards;
                return __returns.answered(&mut __call, __answer);
            }
        })
    }

    /// An expression of type `&[OutcomeKind]`.
    fn on(&self, fallback: &Fallback) -> TokenStream {
        let (private, endings) = (&self.private, fallback.endings(self.keys));
        if !fallback.on.is_empty() {
            quote!(&[#(#private::OutcomeKind::#endings),*])
        } else if fallback.answer.runs_code() {
            let can_return_our_error = self.can_return_our_error();
            quote!(__call.on_for_code(#can_return_our_error))
        } else {
            quote!(__call.on_for_value())
        }
    }

    /// Returns an answer that is a `Result`, and gives one that is a future. The `match` keeps the
    /// answer's temporaries alive for the future to borrow.
    fn now_or_later(&self, answer: &TokenStream, blame: Span) -> TokenStream {
        let private = &self.private;
        let split = quote_spanned!(at(blame)=> __returns.answer(__answer));
        quote! {
            match #answer {
                __answer => {
                    let __answer = #split;
                    match __answer {
                        #private::Answer::Now(__result) => return __returns.answered(&mut __call, __result),
                        #private::Answer::Later(__future) => __future,
                    }
                }
            }
        }
    }
}
