//! Parses the keys of `#[resilient(..)]`.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, Token};

use crate::errors::{Errors, nearest, refuse, unknown};
use crate::key::{Key, Spec};
use crate::value::{self, Value};

/// What people who know other libraries will try.
const SYNONYMS: &[(&str, Key)] = &[
    ("retry", Key::Retries),
    ("attempts", Key::Retries),
    ("max_attempts", Key::Retries),
    ("max_retries", Key::Retries),
    ("times", Key::Retries),
    ("delay", Key::Backoff),
    ("max_delay", Key::MaxBackoff),
    ("circuit_breaker", Key::Breaker),
    ("when", Key::RetryIf),
    ("notify", Key::OnRetry),
    ("factor", Key::BackoffFactor),
    ("multiplier", Key::BackoffFactor),
    ("weight", Key::Cost),
    ("forever", Key::Persist),
    ("single_flight", Key::Coalesce),
    ("singleflight", Key::Coalesce),
    ("dedup", Key::Coalesce),
];

const BREAKER_SETTINGS: &[&str] = &[
    "failure_rate",
    "min_calls",
    "window",
    "window_calls",
    "slow_calls",
    "consecutive_failures",
    "cooldown",
    "max_cooldown",
    "probes",
    "max_concurrent",
    "max_keys",
    "adaptive",
    "max_rate",
    "burst",
    "max_cost",
    "learn_quota",
    "max_wait",
    "shared",
];

pub(crate) struct Given {
    pub(crate) key: Key,
    pub(crate) ident: Ident,
    /// `None` after a mistake. The key still counts as given, so that one mistake is one error.
    pub(crate) value: Option<Value>,
}

#[derive(Default)]
pub(crate) struct Keys {
    pub(crate) given: Vec<Given>,
    pub(crate) borrowed: Vec<Ident>,
    pub(crate) reused: Vec<Ident>,
    /// The arguments that `coalesce` leaves out of its key. `None` without that key, or after a mistake in it.
    pub(crate) skipped: Option<Vec<Ident>>,
}

impl Keys {
    pub(crate) fn parse(tokens: TokenStream, errors: &mut Errors) -> Self {
        let mut keys = Self::default();
        each_item(tokens, errors, |input| keys.parse_key(input));
        keys
    }

    fn parse_key(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        let ident = Ident::parse_any(input).map_err(|error| {
            syn::Error::new(error.span(), "expected a key, as in `timeout = \"1s\"`")
        })?;
        let word = ident.to_string();
        let Some(key) = Key::named(&word) else {
            return Err(self.unknown_key(ident, &word));
        };
        let Spec { name, kind, example, .. } = key.spec();
        // A misspelling of it that came earlier has had its own error.
        if self.given.iter().any(|given| given.ident == name) {
            let fix = if key == Key::Fallback {
                "use a `#[fallback(..)]` line for each"
            } else {
                "remove one"
            };
            return refuse(ident, format!("`{name}` is given twice; {fix}"));
        }
        self.given.push(Given { key, ident: ident.clone(), value: None });

        if let Key::Borrow | Key::Reuse = key {
            let list = if key == Key::Borrow { &mut self.borrowed } else { &mut self.reused };
            list.extend(parse_names(&ident, input)?);
            return Ok(());
        }
        if key == Key::Coalesce {
            self.skipped = Some(parse_skipped(&ident, input)?);
            return Ok(());
        }
        if input.parse::<Option<Token![=]>>()?.is_none() || at_end_of_item(input) {
            return refuse(ident, format!("`{name}` needs a value, as in `{name} = {example}`"));
        }
        let value = value::check(name, kind, input.parse()?)?;
        if key == Key::Crate && !matches!(value::ungroup(&value.expr), Expr::Path(_)) {
            return refuse(value, format!("`crate` must be a path, as in `crate = {example}`"));
        }
        self.given.pop();
        self.given.push(Given { key, ident, value: Some(value) });
        Ok(())
    }

    fn unknown_key(&mut self, ident: Ident, word: &str) -> syn::Error {
        if BREAKER_SETTINGS.contains(&word) {
            let fix =
                format!("resilient::breaker(name).configure(BreakerConfig::new().{word}(..))");
            let message =
                format!("`{word}` belongs to the breaker, which functions share; call `{fix}`");
            return syn::Error::new_spanned(ident, message);
        }
        let names: Vec<_> = Key::ALL.iter().map(|key| key.name()).collect();
        let synonym = SYNONYMS.iter().find(|(other, _)| *other == word).map(|(_, key)| *key);
        let meant = synonym.or_else(|| nearest(word, &names).and_then(Key::named));
        let mut message = unknown("key", word, meant.map(Key::name), &names);
        if synonym.is_some() && word.ends_with("attempts") {
            message.push_str(" It leaves out the first attempt, so subtract 1");
        }
        let error = syn::Error::new_spanned(&ident, message);
        self.given.extend(meant.map(|key| Given { key, ident, value: None }));
        error
    }

    pub(crate) fn has(&self, key: Key) -> bool {
        self.has_any(&[key])
    }

    pub(crate) fn has_any(&self, keys: &[Key]) -> bool {
        self.given.iter().any(|given| keys.contains(&given.key))
    }

    pub(crate) fn value(&self, key: Key) -> Option<&Value> {
        self.given.iter().rfind(|given| given.key == key)?.value.as_ref()
    }

    /// Whether the key is given as this literal.
    pub(crate) fn is(&self, key: Key, flag: bool) -> bool {
        self.value(key).and_then(Value::flag) == Some(flag)
    }

    /// Whether `idempotent` is `false`, or an expression that could be.
    pub(crate) fn may_be_a_write(&self) -> bool {
        self.has(Key::Idempotent) && !self.is(Key::Idempotent, true)
    }

    pub(crate) fn persist(&self) -> bool {
        self.has(Key::Persist) && !self.is(Key::Persist, false)
    }

    pub(crate) fn retry(&self) -> bool {
        self.has(Key::Retries) || self.persist()
    }

    /// Whether the body can run more than once.
    pub(crate) fn repeat_the_body(&self) -> bool {
        self.retry() || self.has(Key::Hedge)
    }

    pub(crate) fn crate_path(&self) -> TokenStream {
        self.value(Key::Crate)
            .map_or(quote!(::resilient), |path| value::ungroup(&path.expr).to_token_stream())
    }
}

fn parse_names(key: &Ident, input: ParseStream<'_>) -> syn::Result<Punctuated<Ident, Token![,]>> {
    let names = |list: ParseStream<'_>| Punctuated::parse_terminated_with(list, Ident::parse_any);
    match input.parse::<proc_macro2::Group>().and_then(|list| names.parse2(list.stream())) {
        Ok(names) if !names.is_empty() => Ok(names),
        _ => refuse(key, format!("`{key}` takes the names of arguments, as in `{key}(request)`")),
    }
}

/// What follows `coalesce`.
fn parse_skipped(key: &Ident, input: ParseStream<'_>) -> syn::Result<Vec<Ident>> {
    if at_end_of_item(input) {
        return Ok(Vec::new());
    }
    let skip = |list: ParseStream<'_>| {
        let word = Ident::parse_any(list)?;
        let names = parse_names(&word, list)?;
        list.parse::<Option<Token![,]>>()?;
        Ok((word == "skip").then_some(names))
    };
    match input.parse::<proc_macro2::Group>().and_then(|list| skip.parse2(list.stream())) {
        Ok(Some(names)) => Ok(names.into_iter().collect()),
        _ => refuse(
            key,
            "write `coalesce` to compare every argument, or leave some out, as in `coalesce(skip(pool))`",
        ),
    }
}

pub(crate) fn at_end_of_item(input: ParseStream<'_>) -> bool {
    input.is_empty() || input.peek(Token![,])
}

/// Parses a list with commas. After a bad item, it goes on with the next.
pub(crate) fn each_item(
    tokens: TokenStream,
    errors: &mut Errors,
    mut item: impl FnMut(ParseStream<'_>) -> syn::Result<()>,
) {
    let list = |input: ParseStream<'_>| {
        while !input.is_empty() {
            let parsed = errors.keep(item(input)).is_some();
            if parsed && !at_end_of_item(input) {
                errors.keep::<()>(Err(input.error("expected a comma before this")));
                if input.peek(Ident::peek_any) && input.peek2(Token![=]) {
                    continue;
                }
            }
            while !at_end_of_item(input) {
                input.parse::<TokenTree>()?;
            }
            input.parse::<Option<Token![,]>>()?;
        }
        Ok(())
    };
    let listed = list.parse2(tokens);
    if errors.is_empty() {
        errors.keep(listed);
    }
}
