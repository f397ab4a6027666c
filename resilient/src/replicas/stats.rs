//! What the snapshot and the log show of a replica.

use std::time::Duration;

use super::health::Kind;
use super::lease::Set;
use crate::base::time::Tick;
use crate::registry::Registry;

/// One replica at one moment, from [`Snapshot::replicas`](crate::Snapshot::replicas).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ReplicaStats {
    set: String,
    name: String,
    is_standby: bool,
    is_failing: bool,
    is_rejecting: bool,
    is_resting: bool,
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

    /// Whether it gets only samples, because it keeps failing, breaking its streams, or rejecting calls.
    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// Whether it is failing because far more of its replies than of the others' are errors such as a 401 or a 404.
    pub fn is_rejecting(&self) -> bool {
        self.is_rejecting
    }

    /// Whether it is passed over, because it has throttled a call or has asked for a delay.
    pub fn is_resting(&self) -> bool {
        self.is_resting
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
        let (mut all, now) = (Vec::new(), Tick::now());
        for set in registry.replica_sets::<Set>() {
            let pool = set.pool.lock();
            all.extend(pool.members.iter().map(|member| Self {
                set: set.name.to_string(),
                name: member.label.clone(),
                is_standby: member.is_standby,
                is_failing: member.health.is_failing(),
                is_rejecting: member.health.rejections.are_a_habit(),
                is_resting: member.health.rest.is_on(now),
                is_slow: pool.is_slow(member),
                in_flight: member.health.load(Kind::Stream),
                latency_seconds: member.health.latency().map(|nanos| nanos / 1e9),
            }));
        }
        all.sort_by(|a, b| (&a.set, &a.name).cmp(&(&b.set, &b.name)));
        all
    }
}
