//! The library's features that a program may use beside the one line.

use std::time::Duration;

use fastrand::Rng;
use resilient::{BreakerConfig, Policy, Priority};

#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// Each job is for one of so many tenants.
    pub tenants: u32,
    /// The share of the jobs that are for one tenant more, a quiet one.
    pub quiet: f64,
    pub has_priorities: bool,
    /// Each job is for one of so many keys, all of the same dependency.
    pub keys: u32,
    /// The `max_rate` in a second, and its `burst`.
    pub quota: Option<u32>,
    /// The share of the single calls that are streams, which stay open after their first item.
    pub streams: f64,
}

/// What one job makes of the features.
pub(super) struct Choice {
    pub(super) policy: Policy,
    pub(super) is_quiet: bool,
    pub(super) is_a_stream: bool,
}

impl Features {
    pub const NONE: Self =
        Self { tenants: 0, quiet: 0.0, has_priorities: false, keys: 0, quota: None, streams: 0.0 };

    /// Each is there one time in five. The quota has room for `most_calls` in a second.
    pub fn random(most_calls: f64, rng: &mut Rng) -> Self {
        let [tenants, has_priorities, keys, quota, streams] = [(); 5].map(|()| rng.u8(..5) == 0);
        Self {
            tenants: if tenants { Self::random_tenants(rng) } else { 0 },
            quiet: 0.0,
            has_priorities,
            keys: if keys { rng.u32(2..5) } else { 0 },
            quota: quota.then_some(most_calls as u32),
            streams: if streams { 0.3 * rng.f64() } else { 0.0 },
        }
    }

    /// From 2 to 100,000.
    pub fn random_tenants(rng: &mut Rng) -> u32 {
        (2.0 * 50_000f64.powf(rng.f64())) as u32
    }

    pub(super) fn configure(self, config: BreakerConfig) -> BreakerConfig {
        let Some(quota) = self.quota else { return config };
        config.max_rate(quota, Duration::from_secs(1)).burst(quota)
    }

    pub(super) fn choose(self, mut policy: Policy, rng: &mut Rng) -> Choice {
        let is_quiet = rng.f64() < self.quiet;
        if self.tenants > 0 {
            policy = policy.tenant(if is_quiet { self.tenants } else { rng.u32(..self.tenants) });
        }
        if self.has_priorities {
            let priorities = [Priority::Low, Priority::Normal, Priority::Normal, Priority::High];
            policy = policy.priority(rng.choice(priorities).unwrap());
        }
        if self.keys > 0 {
            policy = policy.key(rng.u32(..self.keys));
        }
        Choice { policy, is_quiet, is_a_stream: rng.f64() < self.streams }
    }
}
