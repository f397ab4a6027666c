//! Every breaker, budget and function at one moment.

use std::collections::{BTreeMap, BTreeSet};

use super::function_stats::FunctionStats;
use super::overrides::Override;
use super::quotas::QuotaStats;
use crate::breaker::stats::Stats;
use crate::registry;
use crate::replicas::stats::ReplicaStats;
use crate::retry::account::BudgetStats;

/// Reads every named breaker and budget, every set of replicas, and every function that has been called.
///
/// Print it for a table. With the feature `serde` it is also `Serialize`.
pub fn snapshot() -> Snapshot {
    let registry = registry::current();
    let (breakers, budgets) = (registry.all_breakers(), registry.all_budgets());
    let mut functions = BTreeMap::<_, FunctionStats>::new();
    for (_, function) in registry.functions.all() {
        let counts = function.counts.all();
        // A file's entry may be all that has named it.
        if counts.iter().any(|count| *count > 0) {
            functions.entry(function.name()).or_default().add(counts);
        }
    }
    let stats = Vec::from_iter(breakers.iter().map(|breaker| (breaker, breaker.stats())));
    Snapshot {
        functions,
        unknown_names: registry.unknown_names(),
        overrides: breakers.iter().flat_map(Override::all_of).collect(),
        #[cfg(feature = "serde")]
        tunings: tunings(&registry),
        quotas: stats
            .iter()
            .flat_map(|(breaker, stats)| QuotaStats::all_of(breaker, stats))
            .collect(),
        replicas: ReplicaStats::all_in(&registry),
        #[cfg(feature = "chaos")]
        faults: (registry.faults.active().iter())
            .map(|each| (each.target.clone(), each.fault.to_string()))
            .collect(),
        breakers: stats.into_iter().map(|(each, stats)| (each.name().to_owned(), stats)).collect(),
        budgets: budgets.iter().map(|each| (each.name().to_owned(), each.stats())).collect(),
    }
}

/// What the file has changed, beside breakers and budgets.
#[cfg(feature = "serde")]
fn tunings(registry: &registry::Registry) -> Vec<(&'static str, &'static str, String)> {
    let mut all = Vec::new();
    for (_, function) in registry.functions.all() {
        all.extend(
            function
                .tuning()
                .described()
                .into_iter()
                .map(|(key, value)| (function.name(), key, value)),
        );
    }
    all.extend(
        registry
            .environment
            .file
            .read()
            .log_details
            .map(|is_on| ("-", "log_details", is_on.to_string())),
    );
    all
}

/// What [`snapshot`] returns.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Snapshot {
    breakers: BTreeMap<String, Stats>,
    budgets: BTreeMap<String, BudgetStats>,
    functions: BTreeMap<&'static str, FunctionStats>,
    overrides: Vec<Override>,
    #[cfg(feature = "serde")]
    pub(super) tunings: Vec<(&'static str, &'static str, String)>,
    quotas: Vec<QuotaStats>,
    replicas: Vec<ReplicaStats>,
    unknown_names: BTreeSet<String>,
    #[cfg(feature = "chaos")]
    faults: Vec<(String, String)>,
}

impl Snapshot {
    /// The breakers, in order of name.
    pub fn breakers(&self) -> impl Iterator<Item = (&str, &Stats)> {
        self.breakers.iter().map(|(name, stats)| (name.as_str(), stats))
    }

    /// The annotated functions and named policies, in order of name. Those with one name count as one.
    pub fn functions(&self) -> impl Iterator<Item = (&str, &FunctionStats)> {
        self.functions.iter().map(|(name, stats)| (*name, stats))
    }

    /// The injected faults that may still strike: the name that each was given, and what it does.
    #[cfg(feature = "chaos")]
    pub fn faults(&self) -> impl Iterator<Item = (&str, &str)> {
        self.faults.iter().map(|(name, fault)| (name.as_str(), fault.as_str()))
    }

    /// Each mode that is set, and who set it. A breaker may have several.
    pub fn overrides(&self) -> impl Iterator<Item = &Override> {
        self.overrides.iter()
    }

    /// Each quota, in order of its breaker's name.
    pub fn quotas(&self) -> impl Iterator<Item = &QuotaStats> {
        self.quotas.iter()
    }

    /// Each replica of each [`Replicas`](crate::Replicas) that is alive.
    pub fn replicas(&self) -> impl Iterator<Item = &ReplicaStats> {
        self.replicas.iter()
    }

    /// The names that have settings, a mode or an injected fault, and that no call has used
    /// yet. After start-up, such a name is probably misspelt.
    pub fn unknown_names(&self) -> impl Iterator<Item = &str> {
        self.unknown_names.iter().map(String::as_str)
    }

    /// The budgets, in order of name.
    pub fn budgets(&self) -> impl Iterator<Item = (&str, &BudgetStats)> {
        self.budgets.iter().map(|(name, stats)| (name.as_str(), stats))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Stats {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let transition = self.last_transition();
        let times = [
            ("seconds_since_transition", transition.map(|(_, ago)| ago)),
            ("p50_seconds", self.p50()),
            ("p99_seconds", self.p99()),
            ("suggested_slow_threshold_seconds", self.suggested_slow_threshold()),
            ("suggested_timeout_seconds", self.suggested_timeout()),
        ];
        let mut fields = serializer.serialize_struct("Stats", 14 + times.len())?;
        fields.serialize_field("state", &self.state())?;
        fields.serialize_field("mode", &self.mode())?;
        fields.serialize_field("reason", &transition.map(|(reason, _)| reason))?;
        fields.serialize_field("in_flight", &self.in_flight())?;
        fields.serialize_field("waiting", &self.waiting())?;
        fields.serialize_field("limit", &self.limit())?;
        fields.serialize_field("limited_keys", &self.limited_keys())?;
        fields.serialize_field("cost_left", &self.cost_left())?;
        fields.serialize_field("learnt_rate", &self.learnt_rate())?;
        fields.serialize_field("keys", &self.keys())?;
        fields.serialize_field("open_keys", &self.open_keys())?;
        fields.serialize_field("are_most_keys_open", &self.are_most_keys_open())?;
        for (name, time) in times {
            fields.serialize_field(name, &time.map(|time| time.as_secs_f64()))?;
        }
        fields.serialize_field("window", &self.window())?;
        fields.serialize_field("total", &self.total())?;
        fields.end()
    }
}
