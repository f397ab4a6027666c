//! What a breaker with no settings must reach in each scenario.

use std::ops::RangeInclusive;

use resilient::BreakerConfig;

use super::{Kind, Scenario, run_with};

#[derive(Debug)]
pub struct Score {
    pub what: &'static str,
    pub figure: f64,
    pub target: RangeInclusive<f64>,
}

pub async fn scores(scenario: &Scenario, seed: u64) -> Vec<Score> {
    let record = run_with(scenario, seed, Some(BreakerConfig::new())).await;
    let at_least = |what, figure, floor| Score { what, figure, target: floor..=f64::MAX };
    let at_most = |what, figure: Option<f64>, ceiling| Score {
        what,
        figure: figure.unwrap_or(f64::MAX),
        target: 0.0..=ceiling,
    };
    let goal = scenario.goal;
    let recovery = at_most("seconds to recover", record.recovery(), goal.recovery);
    let attempts =
        |ceiling| at_most("attempts per call", Some(record.attempts_per_call()), ceiling);
    match scenario.kind {
        Kind::Overload => {
            let latency = record.settled_latency().map(|median| median / scenario.trouble.service);
            let latency =
                goal.latency.map(|ceiling| at_most("latency in service times", latency, ceiling));
            let always = [
                at_least("share of capacity", record.share_of_capacity(), goal.share),
                at_least("worst client's share", record.fairness(), 0.4),
                recovery,
            ];
            always.into_iter().chain(latency).collect()
        }
        Kind::Flaky | Kind::Healthy => {
            let bare = run_with(scenario, seed, None).await;
            let success = |floor| {
                at_least("success beside no breaker", record.success() / bare.success(), floor)
            };
            let p99 = record.p99().zip(bare.p99()).map(|(ours, bare)| ours / bare);
            match scenario.kind {
                Kind::Flaky => vec![success(0.9), attempts(goal.attempts_per_call)],
                _ => vec![success(0.999), at_most("p99 beside no breaker", p99, 1.5)],
            }
        }
        Kind::Down => vec![attempts(goal.attempts_per_call), recovery],
    }
}
