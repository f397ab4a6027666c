//! The quotas that breakers keep to.

use crate::breaker::Breaker;
use crate::breaker::stats::Stats;

/// One quota of one breaker, from [`Snapshot::quotas`](crate::Snapshot::quotas).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct QuotaStats {
    breaker: String,
    setting: &'static str,
    pub(super) whole: String,
    per_second_here: Option<f64>,
    is_shared: bool,
    members: Option<u32>,
}

impl QuotaStats {
    /// The breaker's name.
    pub fn breaker(&self) -> &str {
        &self.breaker
    }

    /// `"max_rate"`, `"max_cost"` or `"learn_quota"`.
    pub fn setting(&self) -> &'static str {
        self.setting
    }

    /// The calls or the cost that it allows this process in a second. `None` until a quota has been learnt.
    pub fn per_second_here(&self) -> Option<f64> {
        self.per_second_here
    }

    /// Whether it is `shared`, in a process that is in no fleet and so takes all of it.
    pub fn lacks_a_fleet(&self) -> bool {
        self.is_shared && self.members.is_none()
    }

    pub(super) fn sharing(&self) -> String {
        match self.members {
            Some(members) => format!("in a fleet of {members}"),
            None if self.is_shared => "yes, but no fleet was joined".into(),
            None => "no".into(),
        }
    }

    pub(super) fn all_of(breaker: &Breaker, stats: &Stats) -> impl Iterator<Item = Self> {
        let (settings, [rate, cost]) = (breaker.settings(), breaker.quotas_per_second());
        let whole = |amount: u64, per| format!("{amount} in {}", humantime::format_duration(per));
        let quotas = [
            settings
                .max_rate
                .map(|(calls, per)| ("max_rate", whole(calls.into(), per), rate, settings.shared)),
            settings
                .max_cost
                .map(|(most, per)| ("max_cost", whole(most, per), cost, settings.shared)),
            settings.learn_quota.then(|| ("learn_quota", "-".into(), stats.learnt_rate(), false)),
        ];
        quotas.into_iter().flatten().map(|(setting, whole, per_second_here, is_shared)| Self {
            breaker: breaker.name().into(),
            setting,
            whole,
            per_second_here,
            is_shared,
            members: breaker.fleet().filter(|_| is_shared).map(|fleet| fleet.members),
        })
    }
}
