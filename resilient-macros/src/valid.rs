//! Mistakes that only show when the keys, the fallbacks and the function are taken together.

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{FnArg, ParenthesizedGenericArguments, Type, TypeReference};

use crate::arguments::{Shape, receiver_type, words};
use crate::attr::{Given, Keys};
use crate::coalesce;
use crate::ending::Ending;
use crate::errors::{Errors, nearest};
use crate::fallback::{Answer, Fallback, needs_arguments_again};
use crate::function::{Function, bare, last_segment};
use crate::key::{Key, Prerequisite};
use crate::lifetimes::Lifetimes;
use crate::receiver::has_self_in_text;
use crate::value::Value;

pub(crate) fn check(keys: &Keys, fallbacks: &[Fallback], function: &Function, errors: &mut Errors) {
    check_keys(keys, function, errors);
    let does_something = keys.repeat_the_body()
        || keys.has_any(&[
            Key::Timeout,
            Key::Deadline,
            Key::Breaker,
            Key::Priority,
            Key::Tenant,
            Key::Coalesce,
        ])
        || keys.is(Key::Idempotent, false);
    if errors.is_empty() && !does_something && fallbacks.is_empty() {
        let message = "`#[resilient]` has nothing to do; add a key, as in `#[resilient(timeout = \"1s\", retries = 3, breaker = \"orders\")]`";
        errors.keep::<()>(Err(syn::Error::new(Span::call_site(), message)));
    }
    check_fallbacks(keys, fallbacks, errors);
    check_named_arguments(keys, function, errors);
    check_mut_arguments(keys, function, errors);
    coalesce::check_arguments(keys, &named_arguments(function), errors);
    if needs_arguments_again(keys, fallbacks) {
        check_self_in_text(function, errors);
    }
    if let Some(output) = check_function(function, errors) {
        check_lending(keys, fallbacks, function, &output, errors);
        coalesce::check_output(keys, &output, errors);
    }
}

/// A replica's own limits take a `cost` too.
fn may_pick_a_replica(function: &Function) -> bool {
    let mut in_body = HashSet::new();
    words(function.body.to_token_stream(), &mut in_body);
    ["acquire", "pick", "pick_for"].iter().any(|word| in_body.contains(*word))
}

fn check_keys(keys: &Keys, function: &Function, errors: &mut Errors) {
    let literal = |key| keys.value(key).and_then(|value| Some((value.duration?, &value.expr)));
    for key in [Key::Timeout, Key::Deadline] {
        if let Some((_, expr)) = literal(key).filter(|(length, _)| length.is_zero()) {
            errors.at(expr, format!("a `{key}` of zero would fail every call; lengthen it, or remove it for no limit"));
        }
    }
    for (short, long) in [(Key::Timeout, Key::Deadline), (Key::Backoff, Key::MaxBackoff)] {
        if let Some(((length, expr), (limit, _))) = literal(short).zip(literal(long)) {
            if length > limit && !(limit.is_zero() && long == Key::Deadline) {
                errors.at(
                    expr,
                    format!("`{short}` is above `{long}` ({limit:?}); lower it, or raise `{long}`"),
                );
            }
        }
    }

    if let Some((delay, expr)) = literal(Key::Hedge) {
        let mut limits = [Key::Timeout, Key::Deadline].into_iter();
        if let Some(key) = limits
            .find(|key| literal(*key).is_some_and(|(limit, _)| delay >= limit && !limit.is_zero()))
        {
            errors.at(expr, format!("this hedge would never start before the `{key}`; shorten it"));
        }
    }

    let is_sound = |given: &&Given| {
        given.value.is_some()
            || (given.key == Key::Reuse && !keys.reused.is_empty())
            || (given.key == Key::Coalesce && keys.skipped.is_some())
    };
    for Given { key, ident, .. } in keys.given.iter().filter(is_sound) {
        let problem = match key.spec().needs {
            Prerequisite::SecondAttempt if keys.has(Key::Hedge) => continue,
            Prerequisite::Retries | Prerequisite::SecondAttempt if !keys.retry() => {
                format!("`{key}` does nothing without retries; add `retries = 3`, or remove it")
            }
            Prerequisite::Breaker if *key == Key::Cost && may_pick_a_replica(function) => continue,
            Prerequisite::Breaker if *key == Key::Cost && !keys.has(Key::Breaker) => {
                "`cost` does nothing without a breaker or a replica; add `breaker = \"name\"`, or call `acquire` in this body".into()
            }
            Prerequisite::Breaker if !keys.has(Key::Breaker) => format!(
                "`{key}` does nothing without a breaker; add `breaker = \"name\"`, or remove it"
            ),
            _ if matches!(key, Key::RetryIf | Key::RecordIf) && keys.has(Key::Classify) => {
                format!("`classify` already gives the whole verdict; remove `{key}`, or `classify`")
            }
            _ if *key == Key::Budget && keys.persist() => "`persist` retries without a budget; remove `budget`".into(),
            _ if *key == Key::RetryNested && keys.persist() => "`persist` always retries past a nested call; remove `retry_nested`".into(),
            _ if *key == Key::Hedge && keys.is(Key::Idempotent, false) => {
                "a hedge runs the body twice at once, which `idempotent = false` forbids; remove `hedge`".into()
            }
            _ if *key == Key::Coalesce && keys.is(Key::Idempotent, false) => {
                "`coalesce` makes one run for several callers, which would lose writes under `idempotent = false`; remove `coalesce`".into()
            }
            _ if *key == Key::Hedge && keys.value(*key).and_then(Value::percentile).is_some() && !keys.has(Key::Breaker) => {
                "a percentile follows a breaker's latency; add `breaker = \"name\"`, or give a time such as \"50ms\"".into()
            }
            _ => continue,
        };
        errors.at(ident, problem);
    }
}

fn check_fallbacks(keys: &Keys, fallbacks: &[Fallback], errors: &mut Errors) {
    let mut covered = Vec::new();
    for fallback in fallbacks {
        let mut is_possible = true;
        for cause in &fallback.on {
            if let Some(key) = cause.missing_key(keys) {
                let word = &cause.word;
                errors.at(word, format!("`{word}` can't happen to this function; add a `{key}` key, or remove `{word}` here"));
                is_possible = false;
            }
        }
        let is_new = |ending: &Ending| ending.can_occur(keys) && !covered.contains(ending);
        if is_possible && !fallback.endings(keys).iter().any(is_new) {
            let message = if fallback.on.is_empty() && keys.is(Key::Idempotent, false) {
                "under `idempotent = false` a fallback means `on = not_applied`, which those above it answer first; say when it is to run, as in `on = timeout | failure`"
            } else {
                "this fallback can never run, because those above it answer first; move it up, or narrow them with `on = ..`"
            };
            errors.at(&fallback.tokens, message);
        }
        covered.extend(fallback.covers(keys));
    }
}

/// Each name that the signature binds, with the type of the argument that it is in.
fn named_arguments(function: &Function) -> Vec<(Ident, Type)> {
    let names = |input: &FnArg| match input {
        FnArg::Receiver(receiver) => {
            vec![(Ident::new("self", receiver.self_token.span), receiver_type(receiver))]
        }
        FnArg::Typed(typed) => {
            let names = Shape::of(&mut typed.pat.clone()).names;
            names.into_iter().map(|name| (name.ident, (*typed.ty).clone())).collect()
        }
    };
    function.sig.inputs.iter().flat_map(names).collect()
}

/// The names in `borrow(..)` that a body is right to treat as references, whatever else is wrong.
pub(crate) fn borrowed_arguments(keys: &Keys, function: &Function) -> Vec<Ident> {
    let is_borrowed = |(name, ty): &(Ident, Type)| {
        keys.borrowed.contains(name) && name != "self" && !matches!(bare(ty), Type::Reference(_))
    };
    let arguments =
        named_arguments(function).into_iter().filter(|_| function.sig.asyncness.is_some());
    arguments.filter(is_borrowed).map(|(name, _)| name).collect()
}

fn check_mut_arguments(keys: &Keys, function: &Function, errors: &mut Errors) {
    /// A `&mut` among the parameters of a function type is lent anew for each call of that function.
    struct FindsMut(bool);

    impl VisitMut for FindsMut {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::Reference(reference) if reference.mutability.is_some() => self.0 = true,
                Type::FnPtr(_) => {}
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }

        fn visit_parenthesized_generic_arguments_mut(
            &mut self,
            _: &mut ParenthesizedGenericArguments,
        ) {
        }
    }

    let has_mut = |ty: &Type| {
        let mut finds = FindsMut(false);
        finds.visit_type_mut(&mut ty.clone());
        finds.0
    };
    let Some((name, _)) = named_arguments(function).into_iter().find(|(_, ty)| has_mut(ty)) else {
        return;
    };
    if keys.has(Key::Hedge) {
        errors.at(&name, format!("two attempts at once can't share the `&mut` in `{name}`; take a `&`, or remove `hedge`"));
    } else if keys.skipped.is_some() {
        errors.at(&name, format!("a call that shares another's run would get no change to the `&mut` in `{name}`; take a `&`, such as a pool in place of a connection, or remove `coalesce`"));
    }
}

/// Each attempt has its own copy of an owned `self`, under another name. A macro that formats `{self}`
/// would show the original, without the attempt's changes.
fn check_self_in_text(function: &Function, errors: &mut Errors) {
    let Some(FnArg::Receiver(receiver)) = function.sig.inputs.first() else { return };
    let is_owned = !matches!(bare(&receiver_type(receiver)), Type::Reference(_));
    if is_owned
        && receiver.mutability.is_some()
        && has_self_in_text(function.body.to_token_stream())
    {
        let message = "each attempt changes its own copy of `self`, which `{self}` in a macro's text would not show; pass `self` as an argument, as in `\"{}\", self`";
        errors.at(receiver.self_token, message);
    }
}

/// The names in `borrow(..)`, `reuse(..)` and `skip(..)`.
fn check_named_arguments(keys: &Keys, function: &Function, errors: &mut Errors) {
    let arguments = named_arguments(function);
    let names: Vec<String> = arguments.iter().map(|(name, _)| name.to_string()).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    for (key, listed, wanted) in [
        ("borrow", &keys.borrowed[..], "an owned"),
        ("reuse", &keys.reused, "a `&mut`"),
        ("skip", keys.skipped.as_deref().unwrap_or_default(), "an"),
    ] {
        for (index, name) in listed.iter().enumerate() {
            let argument = arguments.iter().find(|(argument, _)| argument == name);
            let problem = match argument.map(|(_, ty)| bare(ty)) {
                _ if listed[..index].contains(name) => format!("is in `{key}` twice; remove one"),
                Some(Type::Reference(_)) if key == "borrow" => {
                    "is a reference already; remove it from `borrow`".into()
                }
                Some(Type::Reference(TypeReference { mutability: None, .. })) if key == "reuse" => {
                    "is not a `&mut`; remove it from `reuse`".into()
                }
                Some(_) => continue,
                None => match nearest(&name.to_string(), &names) {
                    Some(meant) => {
                        format!("is not an argument of this function; did you mean `{meant}`?")
                    }
                    None => format!("is not an argument of this function; name {wanted} argument"),
                },
            };
            errors.at(name, format!("`{name}` {problem}"));
        }
    }
}

/// Gives the type that the function's future yields, if all is well.
fn check_function(function: &Function, errors: &mut Errors) -> Option<Type> {
    let sig = &function.sig;
    let output = function.output();
    if function.body.is_none() {
        errors.at(
            &sig.ident,
            "`#[resilient]` needs a body to run; move it to the method's implementation",
        );
        return None;
    }
    if sig.asyncness.is_none() && output.is_none() {
        // The runtime's attributes leave a plain function that blocks on the old body.
        let mut mentioned = HashSet::new();
        words(function.body.to_token_stream(), &mut mentioned);
        let fix = if mentioned.contains("block_on") {
            "write `async fn`, and put this above `#[tokio::main]` or `#[tokio::test]`"
        } else {
            "write `async fn`"
        };
        errors.at(sig.fn_token, format!("`#[resilient]` needs an async function; {fix}"));
        return None;
    }
    if sig.asyncness.is_none() && function.sole_async_block().is_none() {
        let message = "`#[resilient]` can't tell what to repeat here; write `async fn`, or move every statement into one `async move` block";
        errors.at(sig.fn_token, message);
        return None;
    }
    // Any other type may be an alias, and is left to the compiler.
    let is_unit = |ty: &Type| matches!(bare(ty), Type::Tuple(unit) if unit.elems.is_empty());
    let Some(output) = output.filter(|output| !is_unit(output)) else {
        errors.at(
            &sig.ident,
            "`#[resilient]` needs a function that returns a `Result`; add `-> Result<(), E>`",
        );
        return None;
    };
    if matches!(bare(&output), Type::ImplTrait(_))
        || last_segment(&output).is_some_and(|last| last.ident == "Option")
    {
        errors.at(
            &output,
            "`#[resilient]` needs a function that returns a `Result`; wrap this in `Result<.., E>`",
        );
        return None;
    }
    Some(output)
}

/// A result that borrows from `&mut` keeps it borrowed on every path, as far as the compiler can
/// see, so nothing could use it after a failed attempt.
fn check_lending(
    keys: &Keys,
    fallbacks: &[Fallback],
    function: &Function,
    output: &Type,
    errors: &mut Errors,
) {
    let lent = Lifetimes::of(output);
    let mut in_fallbacks = HashSet::new();
    words(
        fallbacks.iter().map(|fallback| fallback.tokens.clone()).collect::<TokenStream>(),
        &mut in_fallbacks,
    );
    let passed_on = fallbacks.iter().any(|fallback| matches!(fallback.answer, Answer::Path(_)));

    let arguments = named_arguments(function);
    let receiver_lends =
        arguments.iter().any(|(name, ty)| name == "self" && matches!(bare(ty), Type::Reference(_)));
    for (name, ty) in &arguments {
        let Type::Reference(TypeReference { mutability: Some(_), lifetime, .. }) = bare(ty) else {
            continue;
        };
        let by_name =
            lifetime.as_ref().is_some_and(|lifetime| lent.named.contains(&lifetime.ident));
        let by_elision = lent.elided && (name == "self" || !receiver_lends);
        let used_again = keys.repeat_the_body()
            || in_fallbacks.contains(&name.to_string())
            || (passed_on && (name != "self" || in_fallbacks.contains("Self")));
        if (by_name || by_elision) && used_again {
            let message = format!(
                "a result that borrows from the `&mut` in `{name}` can't be retried or fall back; return an owned value, or take a `&`"
            );
            return errors.at(output.to_token_stream(), message);
        }
    }
}
