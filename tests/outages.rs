//! What `adaptive` must get from a dependency in each kind of trouble, on tokio's paused clock.

use std::ops::Range;

use resilient::{BreakerConfig, Hedge};
use resilient_workspace::simulation::{Kind, Scenario, run_adjusted, run_with};

async fn check(scenario: &Scenario, seed: u64) {
    let record = run_with(scenario, seed, Some(BreakerConfig::new().adaptive(true))).await;
    let at_least = |what, figure: f64, floor| {
        assert!(figure >= floor, "{what} is {figure}: seed {seed}, {scenario:#?}")
    };
    let recovers =
        || at_least("the recovery, negated,", -record.recovery().unwrap_or(f64::MAX), -2.0);
    let beside_no_breaker = async || match record.success() {
        1.0 => 1.0,
        success => success / run_with(scenario, seed, None).await.success(),
    };
    match scenario.kind {
        Kind::Overload => {
            at_least("the share of capacity", record.share_of_capacity(), 0.85);
            at_least("the worst client's share", record.fairness(), 0.4);
            recovers();
        }
        Kind::Flaky => at_least("success", beside_no_breaker().await, 0.9),
        Kind::Healthy => at_least("success", beside_no_breaker().await, 0.999),
        Kind::Down => {
            at_least("calls for each attempt", 1.0 / record.attempts_per_call(), 1.0 / 0.06);
            recovers();
        }
    }
}

async fn check_random(kind: Kind, seeds: Range<u64>) {
    for seed in seeds {
        check(&Scenario::random(kind, &mut fastrand::Rng::with_seed(seed)), seed).await;
    }
}

macro_rules! kinds {
    ($($module:ident: $kind:ident),*) => {$(
        mod $module {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn the_named_scenarios() {
                let scenarios: Vec<_> = Scenario::table().into_iter().filter(|each| each.kind == Kind::$kind).collect();
                assert!(scenarios.len() >= 3);
                for scenario in &scenarios {
                    check(scenario, 1).await;
                }
            }

            #[tokio::test(start_paused = true)]
            async fn a_few_random_scenarios() {
                check_random(Kind::$kind, 1_000..1_003).await;
            }

            #[tokio::test(start_paused = true)]
            #[ignore = "takes a minute: use .ci/run"]
            async fn many_random_scenarios() {
                check_random(Kind::$kind, 1_003..1_030).await;
            }
        }
    )*};
}

kinds!(overload: Overload, flaky: Flaky, healthy: Healthy, down: Down);

mod hedging {
    use super::*;

    async fn costs_under_three_points(is_chosen: impl Fn(usize) -> bool) {
        let overloads = Scenario::table().into_iter().filter(|each| each.kind == Kind::Overload);
        let mut costs = Vec::new();
        for (_, scenario) in overloads.enumerate().filter(|(index, _)| is_chosen(*index)) {
            for adaptive in [true, false] {
                let config = || Some(BreakerConfig::new().adaptive(adaptive));
                let plain = run_with(&scenario, 1, config()).await.success();
                let hedged =
                    run_adjusted(&scenario, 1, config(), |policy| policy.hedge(Hedge::P95));
                let hedged = hedged.await.success();
                println!("{}, adaptive {adaptive}: {plain:.3}, hedged {hedged:.3}", scenario.name);
                costs.push(plain - hedged);
            }
        }
        assert!(!costs.is_empty() && costs.iter().all(|cost| *cost < 0.03), "{costs:.3?}");
    }

    #[tokio::test(start_paused = true)]
    async fn in_a_few_overloads() {
        costs_under_three_points(|index| [0, 7].contains(&index)).await;
    }

    #[tokio::test(start_paused = true)]
    #[ignore = "slow: use .ci/run"]
    async fn in_every_overload() {
        costs_under_three_points(|_| true).await;
    }
}
