//! The attribute's compile-time checks, carried on to the file.

use std::collections::BTreeMap;

use crate::base::spelling::nearest;
use crate::call::site::{Listed, Site};
use crate::outcome::config_error::ConfigError;
use crate::registry::current;
use crate::registry::function::{Origin, ends, ends_with};
use crate::registry::tuning::{Declared, Given, Tuning};

/// Gives each entry under its function's whole name.
pub(super) fn functions(
    entries: &BTreeMap<String, Tuning>,
) -> Result<BTreeMap<String, Tuning>, ConfigError> {
    let named = |Listed(site): &Listed| Some((site.name()?.1.into_owned(), *site));
    let mut sites: Vec<_> = inventory::iter::<Listed>().filter_map(named).collect();
    sites.sort_by(|a, b| a.0.cmp(&b.0));
    let mut tunings = BTreeMap::new();
    for (end, tuning) in entries {
        let refuse = |problem| ConfigError::new(problem).of("function", end);
        let (name, site) = find(end, &sites).map_err(refuse)?;
        fits(tuning, &site.declared).map_err(refuse)?;
        if tunings.insert(name.clone(), *tuning).is_some() {
            return Err(refuse(format!("another entry is for {name:?} too; merge the two")));
        }
    }
    Ok(tunings)
}

fn find<'a>(
    end: &str,
    sites: &'a [(String, &'static Site)],
) -> Result<&'a (String, &'static Site), String> {
    let mut found: Vec<_> = sites.iter().filter(|(name, _)| ends_with(name, end)).collect();
    if found.iter().any(|(name, _)| name == end) {
        found.retain(|(name, _)| name == end);
    }
    match found[..] {
        [only] => Ok(only),
        [] => Err(match nearest(end, sites.iter().flat_map(|(name, _)| ends(name))) {
            Some(meant) => format!("no function has this name; did you mean {meant:?}?"),
            None => "no function has this name; write it as the logs do, or any end of that".into(),
        }),
        _ => {
            let all: Vec<_> =
                found.iter().map(|(name, site)| format!("{name:?} at {}", site.location)).collect();
            Err(format!(
                "it matches {}; write more of the name, or give one a `name`",
                all.join(" and ")
            ))
        }
    }
}

/// A policy is made at run time, often after the file is loaded, so an unknown one is not refused.
pub(super) fn policies(entries: &BTreeMap<String, Tuning>) -> Result<(), ConfigError> {
    let all = current().functions.all().into_iter().filter(|(origin, _)| *origin == Origin::Policy);
    let policies: Vec<_> = all.map(|(_, policy)| policy).collect();
    let known: BTreeMap<_, _> = policies
        .iter()
        .filter_map(|policy| Some((policy.name(), (*policy.declared.read())?)))
        .collect();
    // An entry that was taken before its policy was built must not block a later, urgent change.
    let in_force: BTreeMap<_, _> =
        policies.iter().map(|policy| (policy.name(), policy.tuning())).collect();
    for (name, tuning) in entries {
        if *tuning != Tuning::default() && in_force.get(name.as_str()) == Some(tuning) {
            continue;
        }
        let refuse = |problem| ConfigError::new(problem).of("policy", name);
        if let Some(declared) = known.get(name.as_str()) {
            fits(tuning, declared).map_err(refuse)?;
        } else {
            tuning
                .over(&Declared { breaker: Given::Yes, ..Declared::NOTHING })
                .check()
                .map_err(refuse)?;
            let similar = nearest(name, known.keys().copied());
            tracing::warn!(target: "resilient", name, similar, "no policy has this name yet, so its entry can't be checked: is it misspelt, or is the policy built later?");
        }
    }
    Ok(())
}

fn fits(tuning: &Tuning, code: &Declared) -> Result<(), String> {
    if let Some((key, needed)) = tuning.beyond(code) {
        let lacks = needed.key();
        return Err(format!(
            "its code has no `{lacks}`, and a file can't add one; remove `{key}`, or add `{lacks}` to the code"
        ));
    }
    // What the code alone gets wrong is not the file's to mend, and must not block an urgent change.
    tuning
        .over(code)
        .check()
        .or_else(|problem| if code.check() == Err(problem.clone()) { Ok(()) } else { Err(problem) })
}

pub(super) fn warn_of_names<'a>(
    breakers: impl Iterator<Item = &'a String>,
    budgets: impl Iterator<Item = &'a String>,
) {
    let (known_breakers, known_budgets) = (current().all_breakers(), current().all_budgets());
    let breakers = breakers.inspect(|name| {
        if ["default", "defaults"].contains(&name.to_lowercase().as_str()) {
            tracing::warn!(target: "resilient", name, "this is one breaker's name, and sets no defaults: move its keys to `[defaults]`");
        }
    });
    warn_of_twins("breaker", known_breakers.iter().map(|known| known.name()), breakers);
    warn_of_twins("budget", known_budgets.iter().map(|known| known.name()), budgets);
}

fn warn_of_twins<'a, 'b: 'a>(
    kind: &str,
    known: impl Iterator<Item = &'a str>,
    named: impl Iterator<Item = &'b String>,
) {
    let mut by_letters = BTreeMap::new();
    for name in known {
        by_letters.entry(super::value::letters(name)).or_insert(name);
    }
    for name in named {
        let twin = *by_letters.entry(super::value::letters(name)).or_insert(name);
        if twin != name {
            tracing::warn!(target: "resilient", name, twin, "these names are two {kind}s: if they are meant as one, spell both alike");
        }
    }
}
