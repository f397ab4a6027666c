//! What a breaker with no settings must get from a dependency in each kind of trouble, on tokio's paused clock.
//!
//! The slow ones are ignored here. `benches/outages` builds this file too, and runs them optimized.

#[allow(dead_code, unused_imports)]
#[path = "support/simulation/mod.rs"]
mod simulation;

use std::ops::Range;

use resilient::{BreakerConfig, Hedge};

use self::simulation::{Kind, Scenario, run_adjusted, run_with, scores};

async fn check(scenario: &Scenario, seed: u64) {
    for score in scores(scenario, seed).await {
        assert!(score.target.contains(&score.figure), "{score:?}: seed {seed}, {scenario:#?}");
    }
}

async fn check_named(kind: Kind, seeds: Range<u64>) {
    let scenarios = Vec::from_iter(Scenario::table().into_iter().filter(|each| each.kind == kind));
    assert!(scenarios.len() >= 3);
    for (scenario, seed) in
        scenarios.iter().flat_map(|it| seeds.clone().map(move |seed| (it, seed)))
    {
        check(scenario, seed).await;
    }
}

async fn check_random(kind: Kind, seeds: Range<u64>) {
    for seed in seeds {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let scenario = Scenario::random(kind, rng);
        check(&scenario, seed).await;
        check(&scenario.with_longer_timeout(rng), seed).await;
    }
}

macro_rules! kinds {
    ($($module:ident: $kind:ident),*) => {$(
        mod $module {
            use super::*;

            #[tokio::test(start_paused = true)]
            #[ignore = "slow: use .ci/run"]
            async fn the_named_scenarios() {
                check_named(Kind::$kind, 1..4).await;
            }

            #[tokio::test(start_paused = true)]
            async fn a_few_random_scenarios() {
                check_random(Kind::$kind, 1_000..1_002).await;
            }

            #[tokio::test(start_paused = true)]
            #[ignore = "slow: use .ci/run"]
            async fn many_random_scenarios() {
                check_random(Kind::$kind, 1_002..1_030).await;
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
                let config =
                    || Some(if adaptive { BreakerConfig::new() } else { BreakerConfig::classic() });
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

mod replicas {
    use super::simulation::replicas::{Case, TROUBLES, run_resilient};

    async fn check(sizes: &[usize], clients: usize) {
        let mut missed = Vec::new();
        for (&replicas, trouble) in sizes.iter().flat_map(|size| TROUBLES.map(|it| (size, it))) {
            let case = Case { trouble, replicas, clients };
            let figures = run_resilient(case, 1).await;
            println!("{case:?} {figures:.4?}");
            missed.extend(
                (!figures.meet_the_targets_for(trouble)).then(|| format!("{case:?} {figures:.4?}")),
            );
        }
        assert!(missed.is_empty(), "{missed:#?}");
    }

    #[tokio::test(start_paused = true)]
    async fn with_one_client() {
        check(&[2, 5, 50], 1).await;
    }

    #[tokio::test(start_paused = true)]
    #[ignore = "slow: use .ci/run"]
    async fn with_twenty_clients() {
        check(&[2, 5, 50], 20).await;
    }
}
