//! The value of a key. A literal is checked here; an expression is left to the compiler.

use std::time::Duration;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{Expr, ExprLit, ExprUnary, Lit, UnOp};

use crate::errors::refuse;

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

/// humantime panics on a sum near `Duration::MAX`, which this many digits cannot reach.
const MOST_DIGITS: usize = 11;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Duration,
    Count,
    Flag,
    /// A flag that shapes the generated code, and so must be a literal.
    Switch,
    Factor,
    Name,
    /// A name that is needed before any call, and so must be a literal.
    Title,
    /// A name, or `false`.
    Budget,
    /// A duration or a percentile.
    Hedge,
    Priority,
    /// A closure, a path or some other code, which is never a literal.
    Code,
    Anything,
}

pub(crate) struct Value {
    pub(crate) expr: Expr,
    /// What a duration literal says.
    pub(crate) duration: Option<Duration>,
}

impl Value {
    fn literal(&self) -> Option<&Lit> {
        if let Expr::Lit(ExprLit { lit, .. }) = ungroup(&self.expr) { Some(lit) } else { None }
    }

    /// What it says, if it is the literal `true` or `false`.
    pub(crate) fn flag(&self) -> Option<bool> {
        if let Lit::Bool(flag) = self.literal()? { Some(flag.value) } else { None }
    }

    /// The variant of `Hedge` that it names, if it is a percentile.
    pub(crate) fn percentile(&self) -> Option<Ident> {
        let Lit::Str(text) = self.literal()? else { return None };
        is_percentile(&text.value()).then(|| Ident::new(&text.value().to_uppercase(), text.span()))
    }
}

fn is_percentile(text: &str) -> bool {
    ["p90", "p95", "p99"].contains(&text.to_lowercase().as_str())
}

impl ToTokens for Value {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self.duration.map(|duration| duration.as_nanos() as u64) {
            Some(nanos) => tokens.extend(quote!(::core::time::Duration::from_nanos(#nanos))),
            None => self.expr.to_tokens(tokens),
        }
    }
}

/// Looks through the invisible group around a `macro_rules!` fragment.
pub(crate) fn ungroup(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungroup(&group.expr),
        other => other,
    }
}

pub(crate) fn check(key: &str, kind: Kind, expr: Expr) -> syn::Result<Value> {
    let (literal, negated) = match ungroup(&expr) {
        Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) => (ungroup(expr), true),
        other => (other, false),
    };
    let Expr::Lit(ExprLit { lit, .. }) = literal else {
        if kind == Kind::Switch {
            return refuse(
                expr,
                format!(
                    "`{key}` must be the literal `true` or `false`; to choose at run time, use `Policy::{key}`"
                ),
            );
        }
        if kind == Kind::Title {
            return refuse(expr, format!("`{key}` must be a literal, such as \"load_cart\""));
        }
        return Ok(Value { expr, duration: None });
    };
    let text = match lit {
        Lit::Str(text) => text.value(),
        other => other.to_token_stream().to_string(),
    };
    let negative = negated || text.trim_start().starts_with('-');

    let mut duration = None;
    let kind = match kind {
        Kind::Hedge if !text.starts_with(['p', 'P']) => Kind::Duration,
        Kind::Budget if !matches!(lit, Lit::Bool(_)) => Kind::Name,
        Kind::Switch => Kind::Flag,
        other => other,
    };
    let checked = match (kind, lit) {
        (Kind::Hedge, _) if is_percentile(&text) => Ok(()),
        (Kind::Hedge, _) => {
            Err("can be \"p90\", \"p95\", \"p99\" or a time such as \"50ms\"".into())
        }
        (Kind::Budget, Lit::Bool(flag)) if !flag.value => Ok(()),
        (Kind::Budget, _) => {
            Err("is on by default; remove it, give a name, or write `budget = false`".into())
        }
        (Kind::Factor, Lit::Float(_) | Lit::Int(_)) if !negative && is_factor(lit) => Ok(()),
        (Kind::Factor, _) => Err("must be a number from 1 to 10, such as 1.5".into()),
        (Kind::Duration, _) if negative => {
            Err("can't be negative; write a time such as \"500ms\"".into())
        }
        (Kind::Count, _) if negative => Err("can't be negative; use 0 for none".into()),
        (Kind::Duration, Lit::Str(_)) => {
            parse_duration(&text).map(|parsed| duration = Some(parsed))
        }
        (Kind::Duration, _) if parse_duration(&text).is_ok() => {
            Err(format!("is text; write \"{text}\""))
        }
        (Kind::Duration, _) => Err("needs quotes and a unit, such as \"500ms\"".into()),
        (Kind::Count, Lit::Int(count)) if count.base10_parse::<u32>().is_ok() => Ok(()),
        (Kind::Count, Lit::Str(_)) => {
            Err(format!("is a number; remove the quotes, as in `{key} = 3`"))
        }
        (Kind::Count, _) => Err(format!("must be a whole number from 0 to {}", u32::MAX)),
        (Kind::Flag, Lit::Bool(_)) | (Kind::Anything, _) => Ok(()),
        (Kind::Flag | Kind::Switch, _) => Err("must be `true` or `false`, without quotes".into()),
        (Kind::Name | Kind::Title, Lit::Str(_)) if !text.trim().is_empty() => Ok(()),
        (Kind::Title, _) => Err("must be a name in quotes, such as \"load_cart\"".into()),
        (Kind::Name, Lit::Str(_)) => {
            Err("can't be empty; name the dependency, such as \"orders\"".into())
        }
        (Kind::Name, _) => Err("must be a name in quotes, such as \"orders\"".into()),
        (Kind::Priority, _) => {
            Err("must be `resilient::Priority::Low`, `Normal` or `High`, without quotes".into())
        }
        (Kind::Code, Lit::Str(_)) => Err("is code, not text; remove the quotes".into()),
        (Kind::Code, _) => Err("must be a path or a closure, not a literal".into()),
    };
    match checked {
        Ok(()) => Ok(Value { expr, duration }),
        Err(problem) => refuse(expr, format!("`{key}` {problem}")),
    }
}

fn is_factor(literal: &Lit) -> bool {
    let number = match literal {
        Lit::Float(number) => number.base10_parse(),
        Lit::Int(number) => number.base10_parse(),
        _ => return false,
    };
    number.is_ok_and(|factor: f64| (1.0..=10.0).contains(&factor))
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.trim().parse::<f64>().is_ok() {
        return Err("has no unit; add a unit, such as \"500ms\"".into());
    }
    if text.matches(|c: char| c.is_ascii_digit()).count() > MOST_DIGITS {
        return Err("has too many digits; write at most \"24h\", in a larger unit".into());
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("can be at most \"24h\"; shorten it, or give a `Duration` expression".into()),
        Err(_) => Err(
            "is not a duration; write a number and a unit, such as \"500ms\", \"2s\" or \"1m 30s\""
                .into(),
        ),
    }
}
