//! What the snapshot and the log show of a replica.

use std::time::Duration;

use super::lease::Set;
use crate::registry::Registry;

/// One replica at one moment, from [`Snapshot::replicas`](crate::Snapshot::replicas).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ReplicaStats {
    set: String,
    name: String,
    is_standby: bool,
    is_failing: bool,
    is_slow: bool,
    in_flight: u32,
    latency_seconds: Option<f64>,
}

impl ReplicaStats {
    /// The name of its [`Replicas`](crate::Replicas).
    pub fn set(&self) -> &str {
        &self.set
    }

    /// Its name. Of a URL, which may hold a secret, it is only the host and the port.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a standby.
    pub fn is_standby(&self) -> bool {
        self.is_standby
    }

    /// Whether it gets only samples, because it keeps failing.
    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// Whether it is passed over, because it is far slower than the others.
    pub fn is_slow(&self) -> bool {
        self.is_slow
    }

    /// The picks of it that are in use.
    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// Its recent latency, in which a failure counts as slow.
    pub fn latency(&self) -> Option<Duration> {
        self.latency_seconds.map(Duration::from_secs_f64)
    }

    pub(crate) fn all_in(registry: &Registry) -> Vec<Self> {
        let mut all = Vec::new();
        for set in registry.replica_sets::<Set>() {
            let pool = set.pool.lock();
            all.extend(pool.members.iter().map(|member| Self {
                set: set.name.to_string(),
                name: member.label.clone(),
                is_standby: member.is_standby,
                is_failing: member.health.is_failing(),
                is_slow: pool.is_slow(member),
                in_flight: member.health.in_flight,
                latency_seconds: member.health.latency().map(|nanos| nanos / 1e9),
            }));
        }
        all.sort_by(|a, b| (&a.set, &a.name).cmp(&(&b.set, &b.name)));
        all
    }
}

/// A name without the parts of a URL or a connection string that may be secret.
pub(super) fn label(name: &str, id: u64) -> String {
    let after_scheme = name.split_once("://").map(|(_, rest)| rest);
    let after_user = after_scheme.unwrap_or(name).rsplit('@').next().unwrap_or_default();
    let is_end = |letter| letter == '?' || (after_scheme.is_some() && "/#;".contains(letter));
    let host = after_user.split(is_end).next().unwrap_or_default();
    // In `password=a@b`, what follows the `@` is no host.
    let is_pairs = after_scheme
        .map_or(name.split('?').next(), |_| Some(host))
        .is_some_and(|it| it.contains('='));
    if is_pairs || host.is_empty() { format!("#{id}") } else { host.into() }
}
