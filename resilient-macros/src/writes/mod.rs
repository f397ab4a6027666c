//! Finds a write in a body that would be repeated, and that says nothing of its writes.
//!
//! It is a net with holes. A sign belongs in it only if no read looks the same.

mod chains;
mod sql;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::{Expr, ExprLit, Lit};

use self::chains::{Body, Chain, Step};
use crate::attr::Keys;
use crate::errors::Errors;
use crate::function::Function;
use crate::key::Key;

struct Sign {
    what: &'static str,
    calls: &'static str,
    arguments: RangeInclusive<usize>,
    /// What tells it from another crate's call of that name.
    only_if: fn(&Site<'_>) -> bool,
}

const REDIS: &str = "this Redis command";

/// The commit is first, since in a transaction that is the step to wrap.
const SIGNS: &[Sign] = &[
    Sign {
        what: "this commit",
        calls: "commit",
        arguments: 0..=0,
        only_if: |site| site.next_is("await") && !site.is_read_only(),
    },
    // diesel
    Sign {
        what: "this insert",
        calls: "insert_into insert_or_ignore_into replace_into",
        arguments: 1..=1,
        only_if: |_| true,
    },
    // sea-orm
    Sign {
        what: "this insert",
        calls: "insert insert_many",
        arguments: 1..=1,
        only_if: |site| {
            site.leads_to(|step| step.name.to_string().starts_with("exec"))
                || (site.next_is("await")
                    && site.mentions(&["ActiveModel", "into_active_model", "Set"]))
        },
    },
    // MongoDB
    Sign {
        what: "this insert",
        calls: "insert_one insert_many",
        arguments: 1..=2,
        only_if: |site| site.leads_to(|step| step.name == "await"),
    },
    Sign {
        what: REDIS,
        calls: "hincr zincr lpush rpush lpush_exists rpush_exists lpop rpop blpop brpop rpoplpush lmove blmove \
                spop zpopmin zpopmax xadd xadd_map xadd_maxlen xadd_maxlen_map set_nx hset_nx mset_nx getset get_del",
        arguments: 1..=5,
        only_if: |site| site.step().is_method || site.step().is_in("Cmd"),
    },
    Sign {
        what: REDIS,
        calls: "incr decr publish",
        arguments: 2..=2,
        only_if: |site| site.leads_to(|step| step.name == "await") || site.is_in_a_pipeline(),
    },
    Sign {
        what: REDIS,
        calls: "cmd",
        arguments: 1..=1,
        only_if: is_a_command_whose_repeat_differs,
    },
    Sign {
        what: "this request",
        calls: "post patch",
        arguments: 1..=1,
        only_if: |site| {
            site.leads_to(|step| {
                step.name == "send" && step.arguments().is_some_and(|it| it.is_empty())
            })
        },
    },
];

const COMMANDS: &str = "INCR INCRBY INCRBYFLOAT DECR DECRBY HINCRBY HINCRBYFLOAT ZINCRBY APPEND LPUSH RPUSH LPUSHX \
    RPUSHX LPOP RPOP BLPOP BRPOP RPOPLPUSH LMOVE BLMOVE SPOP ZPOPMIN ZPOPMAX XADD SETNX HSETNX MSETNX GETSET GETDEL PUBLISH";

fn is_a_command_whose_repeat_differs(site: &Site<'_>) -> bool {
    let word = |step: &Step| match step.arguments()?.first()? {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value().to_uppercase()),
        _ => None,
    };
    word(site.step()).is_some_and(|command| {
        COMMANDS.split_whitespace().any(|it| it == command)
            || (command == "SET" && site.leads_to(|step| word(step).as_deref() == Some("NX")))
    })
}

/// One step, in its chain and its body.
struct Site<'a> {
    body: &'a Body,
    chain: &'a Chain,
    at: usize,
}

impl Site<'_> {
    fn step(&self) -> &Step {
        &self.chain[self.at]
    }

    fn next_is(&self, name: &str) -> bool {
        self.chain.get(self.at + 1).is_some_and(|step| step.name == name)
    }

    /// Whether such a step comes later, up to the first `await`.
    fn leads_to(&self, is_wanted: impl Fn(&Step) -> bool) -> bool {
        let mut parts = self.chain[self.at + 1..].split_inclusive(|step| step.name == "await");
        parts.next().is_some_and(|part| part.iter().any(|step| is_wanted(step)))
    }

    fn is_in_a_pipeline(&self) -> bool {
        self.chain[..self.at].iter().any(|step| step.name == "pipe" || step.is_in("Pipeline"))
    }

    fn mentions(&self, names: &[&str]) -> bool {
        let words = steps(self.body).flat_map(|step| step.module.iter().chain([&step.name]));
        words.into_iter().any(|word| names.iter().any(|name| word == name))
    }

    fn is_read_only(&self) -> bool {
        self.mentions(&["ReadOnly"])
            || steps(self.body).any(|step| step.name == "read_only" && step.arguments().is_some())
            || self.body.texts.iter().any(|text| text.value().to_lowercase().contains("read only"))
    }
}

fn steps(body: &Body) -> impl Iterator<Item = &Step> {
    body.chains.iter().flatten().map(|step| &**step)
}

/// A lock's `write` is a method, and a file's has two arguments.
fn is_our_write(step: &Step) -> bool {
    let is_ours = || match step.arguments() {
        Some(arguments) => arguments.len() == 1 && !step.is_in("RwLock"),
        None => step.is_in("resilient"),
    };
    (step.name == "write" && !step.is_method && is_ours())
        || (step.name == "commit" && step.is_in("diesel_2"))
}

/// What the write is, and where.
fn unmarked_write(body: TokenStream) -> Option<(&'static str, Span)> {
    let body = &Body::of(body);
    if steps(body).any(is_our_write) {
        return None;
    }
    let sites = || {
        body.chains
            .iter()
            .flat_map(|chain| (0..chain.len()).map(move |at| Site { body, chain, at }))
    };
    let by_call = SIGNS.iter().find_map(|sign| {
        let is_it = |site: &Site<'_>| {
            sign.calls.split_whitespace().any(|call| site.step().name == call)
                && site.step().arguments().is_some_and(|it| sign.arguments.contains(&it.len()))
                && (sign.only_if)(site)
        };
        sites().find(is_it).map(|site| (sign.what, site.step().name.span()))
    });
    let sql = || body.texts.iter().find(|text| sql::changes_rows(&text.value()));
    by_call.or_else(|| sql().map(|text| ("this SQL", text.span())))
}

pub(crate) fn check(keys: &Keys, function: &Function, errors: &mut Errors) {
    if !keys.repeat_the_body() || keys.has(Key::Idempotent) {
        return;
    }
    if let Some((what, span)) = unmarked_write(function.body.to_token_stream()) {
        let again = if keys.retry() { "a retry" } else { "a hedge" };
        let first = if keys.has(Key::Hedge) { "remove `hedge` and " } else { "" };
        let message = format!(
            "{what} is a write, which {again} could make twice; wrap its step in `resilient::write(..)`, or {first}add \
             `idempotent = false` if the whole body is one write, or add `idempotent = true` if a repeat does no harm"
        );
        errors.keep::<()>(Err(syn::Error::new(span, message)));
    }
}
