//! Writes the new body. It only steps the runtime's executor, and decides nothing itself.
//!
//! ```text
//! let mut __call = Call::new(&__setup);
//! 'fallback: {
//!     let __ended = loop {
//!         next_attempt().await; run(async move { BODY }).await; settle, and perhaps break;
//!     };
//!     if __call.falls_back(on) { break 'fallback }
//!     return __call.finish(__ended, map_err);
//! }
//! return FALLBACK.await;
//! ```
//!
//! Scopes are drawn so that no result is alive across an await. It would take room in the future,
//! and could cost it `Send`.
//!
//! Nothing here writes an `allow`, which is an error under the user's `forbid`. The code is shaped
//! so that no lint fires.

mod attempts;
mod call;
mod callbacks;
mod coalesced;
mod fallbacks;

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Type;
use syn::spanned::Spanned;

use crate::arguments::{Arguments, Needs, words};
use crate::attr::Keys;
use crate::fallback::{Answer, Fallback, needs_arguments_again};
use crate::function::{Function, is_named, judges, name_span, nameable, written_error_type};
use crate::key::Key;
use crate::receiver::{has_self_in_text, rename_self};

/// Shown at the user's token, but resolved and linted as generated code.
fn at(span: Span) -> Span {
    Span::call_site().located_at(span)
}

/// Whether a type has a `_` in it. Asked whether it meets a bound, such a type would be held to that bound.
fn is_still_to_be_inferred(ty: impl ToTokens) -> bool {
    let mut written = HashSet::new();
    words(ty.to_token_stream(), &mut written);
    written.contains("_")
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
    let values = keys.given.iter().map(|given| given.value.to_token_stream());
    words(
        values.chain(fallbacks.iter().map(|fallback| fallback.tokens.clone())).collect(),
        &mut mentioned,
    );
    let needs = Needs {
        repeats: needs_arguments_again(keys, fallbacks),
        passed_on: fallbacks.iter().any(|fallback| matches!(fallback.answer, Answer::Path(_))),
        instrumented: function.attrs.iter().any(|attr| is_named(attr, "instrument")),
        borrowed: &keys.borrowed,
        reused: keys.retry().then_some(&keys.reused),
        skipped: keys.skipped.as_deref(),
        has_self_in_text: has_self_in_text(function.body.to_token_stream()),
        mentioned,
        lends: keys.has_any(&[Key::RetryUntil, Key::Hedge]),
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
    // `#[async_trait]` gives its block the span of a keyword, but the function keeps its braces.
    let braces = match async_block.as_ref().filter(|_| !function.is_from_async_trait()) {
        Some(found) => found.block.brace_token.span.join(),
        None => function.body.span(),
    };
    if arguments.renames_self {
        body = rename_self(body);
    }

    let mut in_output = HashSet::new();
    words(output.to_token_stream(), &mut in_output);
    let is_output_inferred = in_output.contains("impl");
    // An `impl`'s parameters can't be seen from here, but most have a single letter.
    let is_parameter = |word: &Ident| {
        word.to_string().len() == 1
            || function.sig.generics.type_params().any(|it| it.ident == *word)
    };
    // In an alias such as `sdk::Result<T>`, a parameter is taken for the value's.
    let judges = match written_error_type(output) {
        Some(error) => judges(error, &is_parameter, &private),
        None => judges(output, &|_| false, &private),
    };
    let expansion = Expansion {
        judges,
        keys,
        fallbacks,
        arguments,
        output: nameable(output),
        is_output_inferred,
        braces,
        krate,
        private,
    };
    let statements = expansion.statements(&body);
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
    /// It has an `impl Trait`, so nothing can be asked of it yet.
    is_output_inferred: bool,
    /// The imports that say how its error may be judged.
    judges: TokenStream,
    /// The braces around the user's body.
    braces: Span,
    krate: TokenStream,
    private: TokenStream,
}

impl Expansion<'_> {
    fn statements(&self, body: &TokenStream) -> TokenStream {
        let Self { private, output, .. } = self;
        let of = quote_spanned!(at(name_span(output))=> of);
        let returns = quote!(#private::returns::<#output>().#of());
        let prelude = &self.arguments.prelude;
        let mut evaluated_first = TokenStream::new();
        let judge = self.judge(&mut evaluated_first);
        let map_err = self.map_err(&mut evaluated_first);
        let call = self.new_call();
        let attempts = self.attempts(body, &judge, &mut evaluated_first);
        let attempts = self.coalesced(attempts);
        let answered = self.with_fallbacks(&attempts, &map_err, &mut evaluated_first);
        quote! {
            #prelude
            let __returns = #returns;
            #evaluated_first
            #call
            #answered
        }
    }

    /// Binds `__value` to the user's block. The dead branch hides a block that never ends, such as
    /// `{ todo!() }`, from `unreachable_code`, which would blame our code after it.
    fn let_value(&self, block: &TokenStream) -> TokenStream {
        let Self { output, private, .. } = self;
        quote!(let __value: #output = if false { #private::never() } else #block;)
    }
}
