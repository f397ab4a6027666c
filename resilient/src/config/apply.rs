//! Putting a file into force, and taking the last one back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::setting::{Phase, Setting, Slot};
use super::{Config, check};
use crate::breaker::config::BreakerConfig;
use crate::breaker::state::Mode;
use crate::outcome::config_error::ConfigError;
use crate::registry::function::Origin;
use crate::registry::{Registry, current};

type Settings = BTreeMap<Slot, Setting>;

#[derive(Default)]
struct Reloaded {
    set: Settings,
    /// What each slot held before a reload took it.
    displaced: Settings,
}

/// The last reload in each registry. The lock also lets only one file be applied at a time.
static RELOADED: Mutex<Vec<(Weak<Registry>, Reloaded)>> = Mutex::new(Vec::new());

impl Config {
    /// Configures everything that it names or, if any entry is wrong, nothing.
    ///
    /// A key that is left out goes back to its default. A name that is left out is not touched.
    pub fn apply(&self) -> Result<(), ConfigError> {
        let _alone = RELOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = self.settings()?;
        check::ranges(settings.values())?;
        write(&settings)
    }

    /// Like [`apply`](Self::apply), but it also undoes whatever the last `reload` set and this one
    /// leaves out, and logs each change.
    ///
    /// An entry that is left out goes back to what it was before, unless code has changed it since.
    pub fn reload(&self) -> Result<(), ConfigError> {
        let mut all = RELOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let home = Arc::downgrade(&current());
        all.retain(|(registry, _)| registry.strong_count() > 0);
        let at = all.iter().position(|(registry, _)| registry.ptr_eq(&home)).unwrap_or(all.len());
        if at == all.len() {
            all.push((home, Reloaded::default()));
        }
        let last = &mut all[at].1;

        let set = self.settings()?;
        let stands = |slot: &Slot| {
            last.set.get(slot).is_some_and(|set| set.current().described() == set.described())
        };
        let mut changes = last.displaced.clone();
        changes.retain(|slot, _| stands(slot));
        let mut displaced = changes.clone();
        changes.extend(set.clone());
        check::ranges(changes.values())?;

        let before: Settings =
            changes.iter().map(|(slot, new)| (slot.clone(), new.current())).collect();
        for slot in set.keys() {
            displaced.entry(slot.clone()).or_insert_with(|| before[slot].clone());
        }
        write(&changes)?;
        displaced.retain(|slot, _| set.contains_key(slot));
        *last = Reloaded { set, displaced };
        before.values().zip(changes.values()).for_each(|(old, new)| log_changes(old, new));
        Ok(())
    }

    fn settings(&self) -> Result<Settings, ConfigError> {
        let mut all = Vec::from_iter(self.defaults.clone().map(Setting::Defaults));
        for (name, entry) in &self.breakers {
            all.extend(entry.settings.clone().map(|config| Setting::Breaker(name.clone(), config)));
            all.push(Setting::Mode(name.clone(), entry.mode));
        }
        all.extend(
            self.budgets.iter().map(|(name, config)| Setting::Budget(name.clone(), config.clone())),
        );
        for (name, tuning) in check::functions(&self.functions)? {
            all.push(Setting::Tuning(Origin::Attribute, name, tuning));
        }
        check::policies(&self.policies)?;
        for (name, tuning) in &self.policies {
            all.push(Setting::Tuning(Origin::Policy, name.clone(), *tuning));
        }
        let overridden = self.breakers.iter().filter(|(_, entry)| entry.mode != Mode::Automatic);
        check::warn_of_unknown(overridden.map(|(name, _)| name));
        check::warn_of_names(self.breakers.keys(), self.budgets.keys());
        Ok(all.into_iter().map(|setting| (setting.slot(), setting)).collect())
    }
}

fn write(settings: &Settings) -> Result<(), ConfigError> {
    let mut in_order: Vec<_> = settings.values().collect();
    in_order.sort_by_key(|setting| setting.phase());
    let (first, releases) =
        in_order.split_at(in_order.partition_point(|setting| setting.phase() < Phase::Release));
    first.iter().try_for_each(|setting| setting.write())?;
    for setting in first {
        if let Setting::Defaults(defaults) = setting {
            for breaker in current().all_breakers() {
                breaker.reconfigure(breaker.config().over(defaults).max_keys, BreakerConfig::clone);
            }
        }
    }
    releases.iter().try_for_each(|setting| setting.write())
}

fn log_changes(old: &Setting, new: &Setting) {
    let (section, name, _) = new.slot();
    let [old, new] = [old, new].map(|setting| BTreeMap::from_iter(setting.described()));
    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let [from, to] = [&old, &new].map(|values| values.get(key).map_or("unset", String::as_str));
        if from != to {
            tracing::info!(target: "resilient", section, name, key, from, to, "setting changed");
        }
    }
}
