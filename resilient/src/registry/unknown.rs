//! The names that something has been said of, and that no call has used. They may be misspelt.

use std::collections::BTreeSet;

use super::Registry;
use super::function::Origin;
use crate::breaker::Breaker;
use crate::breaker::state::Mode;
use crate::retry::budget::Budget;
use crate::retry::settings::BudgetConfig;

impl Registry {
    pub(crate) fn unknown_names(&self) -> BTreeSet<String> {
        let (mut names, breakers, budgets) =
            (BTreeSet::new(), self.all_breakers(), self.all_budgets());
        // A breaker or a budget that has only been looked at, or whose entry has left the file, is no mistake.
        let has_orders =
            |it: &Breaker| it.modes().in_force() != Mode::Automatic || it.has_own_settings();
        names.extend(
            breakers
                .iter()
                .filter(|it| it.is_unknown() && has_orders(it))
                .map(|it| it.name().into()),
        );
        let is_set = |it: &Budget| it.config() != BudgetConfig::new();
        names.extend(
            budgets.iter().filter(|it| it.is_unknown() && is_set(it)).map(|it| it.name().into()),
        );
        for (origin, policy) in self.functions.all() {
            if origin == Origin::Policy && policy.is_tuned() && policy.declared.read().is_none() {
                names.insert(policy.name().into());
            }
        }
        #[cfg(feature = "chaos")]
        names.extend(
            self.faults
                .active()
                .iter()
                .filter(|it| it.is_unknown_in(self))
                .map(|it| it.target.clone()),
        );
        names
    }
}
