//! Putting a file's layers in place of the last one's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Config, check};
use crate::breaker::Breaker;
use crate::breaker::layers::FileLayers;
use crate::breaker::settings::Layer;
use crate::breaker::state::{Holder, Mode};
use crate::outcome::config_error::ConfigError;
use crate::registry::function::Origin;
use crate::registry::{Registry, current};

impl Config {
    /// Puts it into force in place of the last file or, if any entry is wrong, changes nothing. It logs
    /// each change.
    ///
    /// A key that it leaves out goes back to what code has set, or else to its default. A file with no
    /// section at all is refused if the last one had any, since that is how a half-saved file looks. A
    /// bare `[defaults]` clears everything.
    pub fn reload(&self) -> Result<(), ConfigError> {
        let registry = current();
        let mut had_sections = registry.file_had_sections.lock();
        if self.sections == Sections::NoneInFile && *had_sections {
            let problem = "the file has no section, and may be half saved; to clear the last one's settings, write a bare `[defaults]`";
            return Err(ConfigError::new(problem.into()));
        }
        let functions = check::functions(&self.functions)?;
        check::policies(&self.policies)?;
        for (name, config) in &self.budgets {
            config.validate().map_err(|error| error.of("budget", name))?;
        }
        check::warn_of_names(self.breakers.keys(), self.budgets.keys());

        let (environment, layers) = (&registry.environment, self.layers());
        let changing = environment.changing.lock();
        check_breakers(&layers, &registry)?;
        for name in self.budgets.keys() {
            environment.budgets.configured.insert(registry.budget(name).name());
        }
        for (name, entry) in &self.breakers {
            let breaker = registry.breaker(name);
            if entry.settings.given != Layer::EMPTY {
                environment.configured.insert(breaker.name());
            }
        }
        let before = describe(&registry);
        registry.change_details(|| *environment.file.write() = Arc::new(layers));
        drop(changing);

        // A breaker is forced open first and let go last, so that no call gets through with half of the change.
        let breakers = registry.all_breakers();
        let (forced, others): (Vec<_>, _) =
            breakers.iter().partition(|breaker| self.mode_of(breaker) == Mode::ForcedOpen);
        forced.into_iter().for_each(|breaker| self.set_mode(breaker));
        breakers.iter().for_each(Breaker::refresh);
        for budget in registry.all_budgets() {
            let entry = self.budgets.get(budget.name()).cloned();
            budget.ledger().set_file_layer(entry.unwrap_or_default());
        }
        for (origin, entries) in [(Origin::Attribute, &functions), (Origin::Policy, &self.policies)]
        {
            entries.keys().for_each(|name| drop(registry.functions.get_or_create(origin, name)));
            for (_, function) in registry.functions.all().iter().filter(|it| it.0 == origin) {
                function.tune(entries.get(function.name()).copied().unwrap_or_default());
            }
        }
        others.into_iter().for_each(|breaker| self.set_mode(breaker));

        *had_sections = self.sections == Sections::Some;
        log_changes(&before, &describe(&registry));
        Ok(())
    }

    /// The breakers, budgets and policies that it names, and that no code in this process has used yet. After start-up,
    /// such a name is probably misspelt, so call this after [`reload`](Self::reload) and show them.
    pub fn unknown_names(&self) -> Vec<&str> {
        let unknown = current().unknown_names();
        let named = self.breakers.keys().chain(self.budgets.keys()).chain(self.policies.keys());
        BTreeSet::from_iter(named.map(String::as_str).filter(|name| unknown.contains(*name)))
            .into_iter()
            .collect()
    }

    fn layers(&self) -> FileLayers {
        let entries =
            self.breakers.iter().map(|(name, entry)| (name.clone(), entry.settings.given));
        FileLayers {
            defaults: self.defaults.given,
            entries: entries.collect(),
            log_details: self.log_details,
        }
    }

    fn mode_of(&self, breaker: &Breaker) -> Mode {
        self.breakers.get(breaker.name()).map_or(Mode::Automatic, |entry| entry.mode)
    }

    fn set_mode(&self, breaker: &Breaker) {
        let mode = self.mode_of(breaker);
        if breaker.modes()[Holder::File] != mode {
            breaker.hold_mode(Holder::File, mode);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Sections {
    /// It was not read from a file.
    #[default]
    NoneInCode,
    NoneInFile,
    Some,
}

/// Every breaker must be valid under the new layers, whether the file names it or not.
fn check_breakers(layers: &FileLayers, registry: &Registry) -> Result<(), ConfigError> {
    layers.defaults.check().map_err(|error| ConfigError::new(format!("`defaults`: {error}")))?;
    let known = registry.all_breakers();
    known.iter().try_for_each(|breaker| breaker.check_under(layers))?;
    let known = BTreeSet::from_iter(known.iter().map(Breaker::name));
    let mut new = layers.entries.keys().filter(|name| !known.contains(name.as_str()));
    new.try_for_each(|name| layers.check(name, &Layer::EMPTY))
}

/// By section, name and key.
type Values = BTreeMap<(&'static str, String, &'static str), String>;

/// Every value that a file can change.
fn describe(registry: &Registry) -> Values {
    let (mut values, file) = (Values::new(), registry.environment.file.read().clone());
    let mut add = |section, name: &str, keys: Vec<_>| {
        values.extend(keys.into_iter().map(|(key, value)| ((section, name.into(), key), value)));
    };
    add("", "", vec![("log_details", registry.environment.logs_details().to_string())]);
    add("defaults", "", file.defaults.described());
    for breaker in registry.all_breakers() {
        let entry = file.entries.get(breaker.name()).unwrap_or(&Layer::EMPTY);
        add("breakers", breaker.name(), entry.over(&breaker.config().given).described());
        add("breakers", breaker.name(), vec![("mode", breaker.modes()[Holder::File].to_string())]);
    }
    for budget in registry.all_budgets() {
        add("budgets", budget.name(), budget.config().described());
    }
    for (origin, function) in registry.functions.all() {
        let section = if origin == Origin::Attribute { "functions" } else { "policies" };
        add(section, function.name(), function.tuning().described());
    }
    values
}

fn log_changes(before: &Values, after: &Values) {
    for setting @ (section, name, key) in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        let [from, to] = [before, after].map(|it| it.get(setting).map_or("unset", String::as_str));
        if from != to {
            tracing::info!(target: "resilient", section, name, key, from, to, "setting changed");
        }
    }
}
