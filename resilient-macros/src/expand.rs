//! Writes the new body. It only steps the runtime's executor, and decides nothing itself.
//!
//! ```text
//! let mut __call = Call::new(&SITE, plan, breaker, budget);
//! 'fallback: {
//!     let __ended = loop {
//!         admit().await; run(async move { BODY }).await; settle, and perhaps break;
//!     };
//!     if __call.falls_back(on) { break 'fallback }
//!     return __call.finish(__ended, map_err);
//! }
//! return FALLBACK.await;
//! ```
//!
//! Scopes are drawn so that no result is alive across an await. It would take room in the future,
//! and could cost it `Send`.

use std::collections::HashSet;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Lifetime, Type};

use crate::arguments::{Arguments, Needs, words};
use crate::attr::Keys;
use crate::fallback::{Answer, Fallback, can_occur};
use crate::function::{Function, is_named, name_span, nameable, written_error_type};
use crate::receiver::rename_self;
use crate::value::ungroup;

const PLAN_KEYS: &[&str] = &[
    "timeout",
    "deadline",
    "retries",
    "backoff",
    "max_backoff",
    "jitter",
    "idempotent",
    "retry_nested",
];

/// Shown at the user's token, but resolved and linted as generated code.
fn at(span: Span) -> Span {
    Span::call_site().located_at(span)
}

/// The function must have passed `valid::check`.
pub(crate) fn function(
    keys: &Keys,
    fallbacks: &[Fallback],
    mut function: Function,
    output: &Type,
) -> TokenStream {
    let krate = keys.crate_path();
    let private = quote!(#krate::__private);
    let mut mentioned = HashSet::new();
    let values = keys.given.iter().map(|key| key.value.to_token_stream());
    words(
        values.chain(fallbacks.iter().map(|fallback| fallback.tokens.clone())).collect(),
        &mut mentioned,
    );
    let needs = Needs {
        repeats: keys.has("retries") || !fallbacks.is_empty(),
        passed_on: fallbacks.iter().any(|fallback| matches!(fallback.answer, Answer::Path(_))),
        instrumented: function.attrs.iter().any(|attr| is_named(attr, "instrument")),
        borrowed: &keys.borrowed,
        mentioned,
        private: &private,
    };

    let mut async_block =
        function.sig.asyncness.is_none().then(|| function.sole_async_block()).flatten();
    let rebinding = async_block
        .as_mut()
        .filter(|_| function.is_from_async_trait())
        .map(|found| &mut found.block);
    let arguments = Arguments::rewrite(&mut function.sig, rebinding, &needs);
    let mut body = match &async_block {
        Some(found) => found.block.to_token_stream(),
        None => function.body.to_token_stream(),
    };
    if arguments.renames_self {
        body = rename_self(body);
    }

    let expansion =
        Expansion { keys, fallbacks, arguments, output: nameable(output), krate, private };
    let statements = expansion.statements(&function.sig.ident.to_string(), &body);
    function.with_statements(match async_block.map(|found| found.pin) {
        None => statements,
        Some(None) => quote!(async move { #statements }),
        Some(Some(pin)) => quote!(#pin(async move { #statements })),
    })
}

struct Expansion<'a> {
    keys: &'a Keys,
    fallbacks: &'a [Fallback],
    arguments: Arguments,
    output: Type,
    krate: TokenStream,
    private: TokenStream,
}

impl Expansion<'_> {
    fn statements(&self, name: &str, body: &TokenStream) -> TokenStream {
        let Self { private, output, .. } = self;
        let of = quote_spanned!(at(name_span(output))=> of);
        let returns = quote!(#private::returns::<#output>().#of());
        let prelude = &self.arguments.prelude;
        let mut evaluated_first = TokenStream::new();
        let judge = self.judge(&mut evaluated_first);
        let map_err = self.map_err(&mut evaluated_first);
        let call = self.new_call(name);
        let attempts = self.attempts(body, &judge);
        let answered = self.with_fallbacks(&attempts, &map_err, &mut evaluated_first);
        quote! {
            #prelude
            let __returns = #returns;
            #evaluated_first
            #call
            #answered
        }
    }

    fn new_call(&self, name: &str) -> TokenStream {
        let Self { keys, private, krate, .. } = self;
        let plan = keys.given.iter().filter(|key| PLAN_KEYS.contains(&key.name)).map(|key| {
            let (method, value) = (format_ident!("{}", key.name), &key.value);
            quote!(.#method(#value))
        });
        let option = |value: Option<TokenStream>| match value {
            Some(value) => quote!(::core::option::Option::Some(#value)),
            None => quote!(::core::option::Option::None),
        };
        let breaker = option(keys.value("breaker").map(|breaker| {
            let breaker = quote_spanned!(at(breaker.expr.span())=> &(#breaker));
            quote!(#krate::AsBreaker::choice(#breaker))
        }));
        let budget = option(keys.value("budget").map(ToTokens::to_token_stream));
        let key = keys.value("key").map(|key| {
            let key = quote_spanned!(at(key.expr.span())=> &(#key));
            quote!(__setup.use_key(#key);)
        });
        quote! {
            let __site = {
                static SITE: #private::Site = #private::Site::new(::core::concat!(::core::module_path!(), "::", #name));
                &SITE
            };
            let mut __setup = #private::Setup::new(__site, #private::Plan::NOTHING #(#plan)*, #breaker, #budget);
            #key
            let mut __call = #private::Call::new(&__setup);
        }
    }

    /// An expression of type `Output<T, E>`.
    fn attempts(&self, body: &TokenStream, judge: &TokenStream) -> TokenStream {
        let Self { output, private, arguments: Arguments { give, take, .. }, .. } = self;
        let settled = quote!(__call.settle(&mut __attempt, __returns.output(__output), #judge));
        let step = if self.keys.has("retries") {
            quote!(if let #private::Step::Done(__output) = #settled { break __output; })
        } else {
            quote!(break #settled.output();)
        };
        quote! {
            loop {
                let mut __attempt = __call.attempt();
                let #private::Admitted::Yes = __call.admit(&mut __attempt).await else {
                    break ::core::option::Option::None;
                };
                #give
                let __output = __attempt.run(::core::pin::pin!(::core::option::Option::Some(async move {
                    // Never taken. It fixes the return type for `?` and for coercions.
                    if let ::core::option::Option::Some(__value) = ::core::option::Option::None::<#output> {
                        return __value;
                    }
                    #take
                    let __value: #output = #body;
                    #[allow(unreachable_code)]
                    __value
                }))).await;
                #step
            }
        }
    }

    /// A key whose value is a function. A closure or a path is written where it is called, so that
    /// it is not held across an await. Anything else may have effects, and is evaluated once, first.
    fn callable(
        &self,
        key: &str,
        typed_by: &str,
        evaluated_first: &mut TokenStream,
    ) -> Option<TokenStream> {
        let value = &self.keys.value(key)?.expr;
        let typed_by = format_ident!("{typed_by}");
        Some(match ungroup(value) {
            Expr::Closure(_) | Expr::Path(_) => quote!(__returns.#typed_by(#value)),
            _ => {
                let local = format_ident!("__{key}");
                evaluated_first.extend(quote!(let #local = __returns.#typed_by(#value);));
                quote!(#local)
            }
        })
    }

    fn judge(&self, evaluated_first: &mut TokenStream) -> TokenStream {
        let Self { private, krate, .. } = self;
        if let Some(classify) = self.callable("classify", "classifier", evaluated_first) {
            return quote!(|__result| #private::classified(#classify(__result)));
        }
        let overrides = ["retry_if", "record_if"].map(|key| {
            let predicate = self.callable(key, "predicate", evaluated_first)?;
            let key = format_ident!("{key}");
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

    fn map_err(&self, evaluated_first: &mut TokenStream) -> TokenStream {
        if let Some(map_err) = self.callable("map_err", "mapper", evaluated_first) {
            return map_err;
        }
        let covered: Vec<_> = self.fallbacks.iter().flat_map(Fallback::covers).collect();
        let reaches_caller =
            |ending: &&str| can_occur(ending, self.keys) && !covered.contains(ending);
        if !["Timeout", "Deadline", "Open", "Busy"].iter().any(reaches_caller) {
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

    fn with_fallbacks(
        &self,
        attempts: &TokenStream,
        map_err: &TokenStream,
        evaluated_first: &mut TokenStream,
    ) -> TokenStream {
        let private = &self.private;
        let (mut updates, mut choices) = (TokenStream::new(), TokenStream::new());
        // For each block to break out of, its label and what follows it.
        let mut exits = Vec::new();
        for (index, fallback) in self.fallbacks.iter().enumerate() {
            let on = fallback.on_tokens(private);
            let label = Lifetime::new(&format!("'__fallback{index}"), Span::call_site());
            let (chosen, afterwards) = match &fallback.answer {
                Answer::Stale { cache, key } => {
                    let stale = format_ident!("__stale{index}");
                    evaluated_first
                        .extend(quote_spanned!(at(key.span())=> let #stale = (#key).to_owned();));
                    let key = format_ident!("__stale{index}", span = at(key.span()));
                    updates.extend(quote_spanned! {at(cache.span())=>
                        let __cache = &(#cache);
                        let #stale = __returns.update_stale(__cache, #key, &__call, &__ended);
                    });
                    choices.extend(quote! {
                        if let ::core::option::Option::Some(__value) = #stale.and_then(|__stale| __stale.answer(&mut __call, #on)) {
                            return __returns.answered(&mut __call, __returns.result(::core::result::Result::Ok(__value)));
                        }
                    });
                    continue;
                }
                Answer::Closure(closure) => {
                    let later = self.now_or_later(
                        &quote!(__returns.with_cause(&__call, __ended, #closure)),
                        closure.span(),
                    );
                    (quote!(break #label #later), quote!(__later.await))
                }
                Answer::Result(result) => {
                    let output = &self.output;
                    (quote!(break #label), quote!({ let __answer: #output = #result; __answer }))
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
            // `|cause| explain(cause)` is not redundant here: `explain` alone would get the arguments.
            choices.extend(
                quote!(#[allow(clippy::redundant_closure)] if __call.falls_back(#on) { #chosen; }),
            );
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
                #[allow(clippy::used_underscore_binding)]
                let __answer = #afterwards;
                #[allow(unreachable_code)]
                return __returns.answered(&mut __call, __answer);
            }
        })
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
