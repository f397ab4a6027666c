//! The `#[fallback(..)]` lines.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Attribute, Block, Expr, ExprLit, ExprPath, Lit, Meta, Stmt, Token};

use crate::arguments::words;
use crate::attr::{Keys, at_end_of_item, each_item};
use crate::ending::{CAUSES, Cause, Ending};
use crate::errors::{Errors, nearest, refuse, unknown};
use crate::function::is_named;
use crate::key::Key;
use crate::value::ungroup;

const MISSING: &str = "this fallback gives no answer; write `#[fallback(path)]`, `#[fallback(|cause| ..)]` or `#[fallback(Ok(..))]`";

pub(crate) enum Answer {
    Stale {
        cache: Expr,
        key: Expr,
    },
    Path(ExprPath),
    Closure(Expr),
    /// Known not to be a future, so it can be checked against the return type directly.
    Result(Expr),
    Other(Expr),
}

impl Answer {
    /// Whether it may do more than give a value, and so could make a write.
    pub(crate) fn runs_code(&self) -> bool {
        match self {
            Self::Stale { .. } => false,
            Self::Path(_) | Self::Other(_) => true,
            Self::Closure(expr) | Self::Result(expr) => {
                let mut mentioned = HashSet::new();
                words(expr.to_token_stream(), &mut mentioned);
                mentioned.contains("await")
                    || mentioned.contains("async")
                    || !ends_in_a_result(expr)
            }
        }
    }
}

/// Whether its value is written as `Ok(..)` or `Err(..)`, or it never gives one.
fn ends_in_a_result(expr: &Expr) -> bool {
    let block = |block: &Block| matches!(block.stmts.last(), Some(Stmt::Expr(last, None)) if ends_in_a_result(last));
    match ungroup(expr) {
        Expr::Closure(closure) => ends_in_a_result(&closure.body),
        Expr::Block(inner) => block(&inner.block),
        Expr::Match(choice) => choice.arms.iter().all(|arm| ends_in_a_result(&arm.body)),
        Expr::If(choice) => {
            block(&choice.then_branch)
                && choice.else_branch.as_ref().is_some_and(|(_, other)| ends_in_a_result(other))
        }
        other => is_result(other),
    }
}

fn is_result(expr: &Expr) -> bool {
    let ends_in = |path: &syn::Path, names: &[&str]| {
        path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
    };
    match expr {
        Expr::Call(call) => {
            matches!(&*call.func, Expr::Path(f) if ends_in(&f.path, &["Ok", "Err"]))
        }
        Expr::Macro(call) => {
            ends_in(&call.mac.path, &["todo", "unimplemented", "unreachable", "panic"])
        }
        _ => false,
    }
}

pub(crate) struct Fallback {
    pub(crate) answer: Answer,
    pub(crate) on: Vec<Cause>,
    /// As it was written.
    pub(crate) tokens: TokenStream,
}

impl Fallback {
    /// The `fallback` key, and then the lines, which are taken out of `attrs`.
    pub(crate) fn collect(
        keys: &Keys,
        attrs: &mut Vec<Attribute>,
        errors: &mut Errors,
    ) -> Vec<Self> {
        let mut fallbacks = Vec::new();
        if let Some(value) = keys.value(Key::Fallback) {
            let answer = errors.keep(answer_of(value.expr.clone()));
            fallbacks.extend(answer.map(|answer| Self {
                answer,
                on: Vec::new(),
                tokens: value.to_token_stream(),
            }));
        }
        attrs.retain(|attr| {
            let is_ours = is_named(attr, "fallback");
            if is_ours {
                fallbacks.extend(Self::parse(attr, errors));
            }
            !is_ours
        });
        fallbacks
    }

    fn parse(attr: &Attribute, errors: &mut Errors) -> Option<Self> {
        let Meta::List(list) = &attr.meta else {
            return errors.keep(refuse(&attr.meta, MISSING));
        };
        let mut parts = Parts::default();
        let mut mistaken = false;
        each_item(list.tokens.clone(), errors, |input| {
            parts.parse(input).inspect_err(|_| mistaken = true)
        });
        if mistaken {
            return None;
        }
        let answer = match (parts.answer, parts.stale, parts.key) {
            (Some(answer), None, None) => answer_of(answer),
            (None, Some(cache), Some(key)) => Ok(Answer::Stale { cache, key }),
            (None, Some(cache), None) => refuse(
                cache,
                "`stale` needs to know which entry is this call's; add `key = ..`, or `key = ()` if there is only one",
            ),
            (Some(answer), Some(_), _) => refuse(
                answer,
                "one fallback gives one answer; move this to a `#[fallback(..)]` of its own",
            ),
            (_, None, Some(key)) => {
                refuse(key, "`key` picks an entry of a cache; add `stale = ..`, or remove it")
            }
            (None, None, None) => refuse(&attr.meta, MISSING),
        };
        Some(Self {
            answer: errors.keep(answer)?,
            on: parts.on.unwrap_or_default(),
            tokens: list.tokens.clone(),
        })
    }

    /// What it may answer.
    pub(crate) fn endings(&self, keys: &Keys) -> Vec<Ending> {
        if self.on.is_empty() {
            let is_write = keys.is(Key::Idempotent, false);
            return if is_write { vec![Ending::NotApplied] } else { Ending::UNHEALTHY.to_vec() };
        }
        self.on.iter().flat_map(|cause| cause.endings).copied().collect()
    }

    /// What it is sure to answer. A cache can miss.
    pub(crate) fn covers(&self, keys: &Keys) -> Vec<Ending> {
        match self.answer {
            Answer::Stale { .. } => Vec::new(),
            _ if self.on.is_empty() && keys.may_be_a_write() => vec![Ending::NotApplied],
            _ => self.endings(keys),
        }
    }
}

#[derive(Default)]
struct Parts {
    answer: Option<Expr>,
    stale: Option<Expr>,
    key: Option<Expr>,
    on: Option<Vec<Cause>>,
}

impl Parts {
    fn parse(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        if !(input.peek(syn::Ident) && input.peek2(Token![=]) && !input.peek2(Token![==])) {
            let answer: Expr = input.parse()?;
            return match (&self.answer, &self.on) {
                (None, _) => {
                    self.answer = Some(answer);
                    Ok(())
                }
                (Some(_), Some(_)) => {
                    refuse(answer, "separate the causes with `|`, as in `on = open | busy`")
                }
                (Some(_), None) => refuse(
                    answer,
                    "one fallback gives one answer; move this to a `#[fallback(..)]` of its own",
                ),
            };
        }
        let key: Ident = input.parse()?;
        input.parse::<Token![=]>()?;
        let known = ["on", "stale", "key"];
        let word = key.to_string();
        let repeated = match word.as_str() {
            _ if at_end_of_item(input) => {
                return refuse(key, format!("`{word}` needs a value after the `=`"));
            }
            "on" => self.on.replace(parse_on(input)?).is_some(),
            "stale" => self.stale.replace(unquoted(input.parse()?)?).is_some(),
            "key" => self.key.replace(input.parse()?).is_some(),
            _ => return refuse(key, unknown("key", &word, nearest(&word, &known), &known)),
        };
        if repeated { refuse(key, format!("`{word}` is given twice; remove one")) } else { Ok(()) }
    }
}

fn parse_on(input: ParseStream<'_>) -> syn::Result<Vec<Cause>> {
    let known: Vec<_> = CAUSES.iter().map(|(word, _)| *word).collect();
    let words =
        Punctuated::<Ident, Token![|]>::parse_separated_nonempty(input).map_err(|error| {
            syn::Error::new(
                error.span(),
                "`on` takes causes without quotes, as in `on = open | busy`",
            )
        })?;
    let cause = |word: Ident| {
        let text = word.to_string();
        match CAUSES.iter().find(|(known, _)| *known == text) {
            Some((_, endings)) => Ok(Cause { word, endings }),
            None => refuse(word, unknown("cause", &text, nearest(&text, &known), &known)),
        }
    };
    words.into_iter().map(cause).collect()
}

fn unquoted(expr: Expr) -> syn::Result<Expr> {
    match ungroup(&expr) {
        Expr::Lit(ExprLit { lit: Lit::Str(_), .. }) => refuse(
            expr,
            "a fallback is code, not text; remove the quotes, or write `Ok(..)` to answer with a value",
        ),
        _ => Ok(expr),
    }
}

fn answer_of(expr: Expr) -> syn::Result<Answer> {
    let expr = unquoted(expr)?;
    Ok(match ungroup(&expr) {
        Expr::Lit(value) => {
            let fix = quote!(Ok(#value));
            return refuse(
                &expr,
                format!("a fallback gives the function's `Result`; write `{fix}`"),
            );
        }
        Expr::Path(path) => Answer::Path(path.clone()),
        Expr::Closure(_) => Answer::Closure(expr),
        other if is_result(other) => Answer::Result(expr),
        _ => Answer::Other(expr),
    })
}

/// Whether a later attempt or a fallback may need the arguments, so that no attempt can take them.
pub(crate) fn needs_arguments_again(keys: &Keys, fallbacks: &[Fallback]) -> bool {
    keys.repeat_the_body() || !fallbacks.is_empty()
}
