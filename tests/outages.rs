//! What a breaker with no settings must get from a dependency in each kind of trouble, on tokio's paused clock.
//!
//! The slow ones are ignored here. `benches/outages` builds this file too, and runs them optimized.

#[allow(dead_code, unused_imports)]
#[path = "support/simulation/mod.rs"]
mod simulation;

use std::ops::Range;

use resilient::{BreakerConfig, Hedge, Policy};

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

mod callers {
    use super::simulation::Phase;
    use super::simulation::callers::{Callers, Driver, Job, Protection};
    use super::*;

    /// An outage or a slow spell, of a dependency that is otherwise under half busy.
    fn trouble(callers: Callers, rng: &mut fastrand::Rng) -> Scenario {
        let down = Scenario::random(Kind::Down, rng);
        // With a longer tail, a healthy call would now and then miss its caller's own timeout.
        let unevenness = down.calm.unevenness.min(0.4);
        let calm = Phase { workers: 2 * down.calm.workers, unevenness, ..down.calm };
        // Without a timeout, a caller whose request is lost waits for good, whatever we do.
        let is_endless = down.trouble.lost > 0.0 && !callers.has_timeout;
        let (kind, name, trouble) = if is_endless || rng.u8(..3) == 0 {
            let service = calm.service * 1.5 * 66f64.powf(rng.f64());
            (Kind::Overload, "slower", Phase { service, ..calm })
        } else {
            let workers = 2 * down.trouble.workers;
            (Kind::Down, down.name, Phase { workers, ..down.trouble })
        };
        let trouble_lasts = 0.5 * 60f64.powf(rng.f64());
        Scenario { kind, name, calm, trouble, trouble_lasts, ..down }
    }

    async fn come_back(seeds: Range<u64>, draw: impl Fn(&mut fastrand::Rng) -> Callers) {
        let mut missed = Vec::new();
        for seed in seeds {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let callers = draw(rng);
            let scenario = trouble(callers, rng);
            // The cooldown of `classic()` doubles from 5 s to 30 s while the trouble lasts.
            let longest = (scenario.trouble_lasts + 5.0).min(30.0);
            // `classic()` takes every error for a failure, and so also our own refusal if a task returns it as
            // text. That takes it several cooldowns, as tests/runtime/lockouts.rs shows.
            let has_verdicts = callers.has_verdicts || matches!(callers.job, Job::Spawned { .. });
            for (config, cooldown, callers) in [
                (BreakerConfig::new(), 0.0, callers),
                (BreakerConfig::classic(), longest, Callers { has_verdicts, ..callers }),
            ] {
                let allowed = 10.0 + cooldown;
                let scenario = Scenario { calm_after: allowed + 5.0, ..scenario.clone() };
                let record = callers.play(&scenario, seed, Protection::OneLine(config)).await;
                let end = scenario.length();
                // The pace shows calls that neither fail nor end.
                let (last_failure, pace) = (record.last_failure(), record.pace_in(end - 5.0..end));
                if last_failure > allowed || pace < 0.9 {
                    let Scenario { name, trouble_lasts, .. } = scenario;
                    missed.push(format!(
                        "seed {seed}, cooldown {cooldown:.0}: {last_failure:.1} s, pace {pace:.2}, \
                         {name} for {trouble_lasts:.1} s, {callers:?}"
                    ));
                }
            }
        }
        assert!(missed.is_empty(), "{missed:#?}");
    }

    async fn spare_the_dependency(seeds: Range<u64>) {
        let mut missed = Vec::new();
        for seed in seeds {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let callers = Callers { has_timeout: true, ..Callers::random(rng) };
            let down = Scenario::random(Kind::Down, rng);
            // An outage lasts 30 times as long as it takes to tell. That is 3 s where errors have no verdict,
            // attempts are dropped, or an outer attempt goes on running beside each failure.
            let is_clear = callers.has_verdicts
                && matches!(callers.job, Job::OneCall | Job::TryJoin(_) | Job::InARow(_));
            let trouble_lasts = if is_clear { down.trouble_lasts } else { 90.0 };
            let scenario = Scenario { trouble_lasts, calm_after: 1.0, ..down };
            let protection = Protection::OneLine(BreakerConfig::new());
            let record = callers.play(&scenario, seed, protection).await;
            let sent = record.attempts_per_call() / callers.requests_per_job() as f64;
            // These two cost several rounds of probes after each cooldown: five calls need 1 + 2 + 4 + 8.
            let needs_rounds = !callers.has_verdicts || callers.job == Job::TryJoin(5);
            if sent > if needs_rounds { 0.1 } else { scenario.goal.attempts_per_call } {
                missed.push(format!("seed {seed}: {sent:.3}, {}, {callers:?}", scenario.name));
            }
        }
        assert!(missed.is_empty(), "{missed:#?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_are_all_served_within_ten_seconds_of_a_trouble() {
        come_back(0..12, Callers::random).await;
    }

    #[tokio::test(start_paused = true)]
    #[ignore = "slow: use .ci/run"]
    async fn many_are_all_served_within_ten_seconds_of_a_trouble() {
        come_back(12..600, Callers::random).await;
    }

    /// These deadlock the adaptive limit most easily, since what holds a slot waits for a call that needs one.
    #[tokio::test(start_paused = true)]
    #[ignore = "slow: use .ci/run"]
    async fn so_are_workers_that_join_and_tasks_with_no_timeout() {
        let (driver, job) = (Driver::PersistentWorkers, Job::TryJoin(4));
        let workers = Callers { driver, job, ..Callers::SERVICE };
        come_back(0..300, |_| workers).await;
        come_back(0..300, |_| Callers { driver: Driver::Consumers, ..workers }).await;
        let (driver, job) = (Driver::TaskForEach, Job::Spawned { asks_first: false });
        come_back(0..300, |_| Callers { driver, job, has_timeout: false, ..workers }).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_send_little_to_a_dependency_that_is_down() {
        spare_the_dependency(0..6).await;
    }

    #[tokio::test(start_paused = true)]
    #[ignore = "slow: use .ci/run"]
    async fn many_send_little_to_a_dependency_that_is_down() {
        spare_the_dependency(6..300).await;
    }
}

mod worlds {
    use super::simulation::callers::{Job, Protection};
    use super::simulation::features::Features;
    use super::simulation::worlds::{Class, Comparison, World, compare};
    use super::simulation::{Arrivals, Phase};
    use super::*;

    /// The least share of a plain loop's jobs, and the most worlds in which we may finish under 99% of them.
    fn goal(class: Class) -> (f64, f64) {
        match class {
            Class::Untroubled => (0.99, 0.0),
            Class::Batch => (0.9, 0.02),
            Class::Service => (0.75, 0.15),
            Class::PastTheBudget => (0.8, 1.0),
        }
    }

    /// Worlds that fall under their least share, or over the most load. docs/measurements.md gives the reasons.
    const MISSED: &[u64] = &[48_828, 49_333, 49_525, 50_388, 51_324, 51_674, 51_866];

    fn judge(seeds: Range<u64>) -> Vec<Comparison> {
        let (mut all, mut missed) = (Vec::new(), Vec::new());
        for seed in seeds {
            let result = compare(seed, BreakerConfig::new());
            let (least, _) = goal(result.class);
            let overloads = result.load > 1.4 && !result.world.starts_all_at_once();
            if (overloads || result.ratio < least) != MISSED.contains(&seed) {
                missed.push(result.to_string());
            }
            all.push(result);
        }
        assert!(missed.is_empty(), "{missed:#?}");
        all
    }

    #[test]
    fn in_a_few_we_finish_about_as_many_jobs_as_a_plain_loop() {
        let all = judge(48_000..48_072);
        assert!(Class::ALL.iter().all(|class| all.iter().any(|it| it.class == *class)));
    }

    #[test]
    #[ignore = "slow: use .ci/run"]
    fn in_many_we_seldom_finish_fewer() {
        let all = judge(48_000..52_800);
        for class in Class::ALL {
            let ratios =
                Vec::from_iter(all.iter().filter(|it| it.class == class).map(|it| it.ratio));
            let fewer = ratios.iter().filter(|ratio| **ratio < 0.99).count() as f64;
            // No untroubled world should finish fewer, and `judge` has named those that do.
            let is_named = |it: &&Comparison| it.class == class && MISSED.contains(&it.seed);
            let named =
                if class == Class::Untroubled { all.iter().filter(is_named).count() } else { 0 };
            let (_, most) = goal(class);
            assert!(
                fewer - named as f64 <= most * ratios.len() as f64,
                "{class:?}: {fewer} of {}",
                ratios.len()
            );
        }
        let untroubled = || all.iter().filter(|it| it.class == Class::Untroubled);
        let slower = untroubled().filter(|it| it.is_slower).count();
        assert!(100 * slower <= untroubled().count(), "{slower}");
    }

    /// Only busy ones are judged, since a quiet service's probes alone are over a twentieth of its calls.
    fn busy_services_fail_fast(seeds: Range<u64>) {
        let mut judged = 0;
        for seed in seeds {
            let mut world = World::random(2 * seed);
            let World { scenario, callers } = &mut world;
            let jobs_per_second = scenario.calm.calls_per_second / scenario.fan_out as f64;
            if jobs_per_second < 50.0 || scenario.arrivals != Arrivals::InGroupsOf(1) {
                continue;
            }
            let trouble = Phase { errors: 1.0, ..scenario.calm };
            *scenario = Scenario { trouble, trouble_lasts: 30.0, retries: 3, ..scenario.clone() };
            (callers.has_verdicts, callers.features) = (true, Features::NONE);
            let Range { start, end } = scenario.in_trouble();
            let record = world.play(seed, Protection::OneLine(BreakerConfig::new()));
            // Errors open the breaker only once they far outnumber the attempts that are still running.
            let is_nested = matches!(world.callers.job, Job::Nested(_) | Job::Spawned { .. });
            let opens_within = if is_nested || trouble.service > 0.3 { 10.0 } else { 1.0 };
            let share = record.failed_at_once(start + opens_within..end);
            assert!(share > 0.95, "seed {seed}: {share:.3}, {world:#?}");
            judged += 1;
        }
        assert!(judged > 2);
    }

    #[test]
    fn a_few_services_are_refused_at_once_when_an_outage_is_a_second_old() {
        busy_services_fail_fast(0..20);
    }

    #[test]
    #[ignore = "slow: use .ci/run"]
    fn many_services_are_refused_at_once_when_an_outage_is_a_second_old() {
        busy_services_fail_fast(20..600);
    }
}

mod lasting_overloads {
    use super::simulation::overloads::{Twist, play};
    use super::*;

    /// Worlds that miss their goal. docs/measurements.md gives the reasons.
    const MISSED: &[(Twist, u64)] = &[
        (Twist::TwentyClients, 1_022),
        (Twist::TwentyClients, 1_034),
        (Twist::TwentyClients, 1_040),
    ];

    fn judge(seeds: Range<u64>) {
        let mut missed = Vec::new();
        for (twist, seed) in Twist::ALL.iter().flat_map(|it| seeds.clone().map(|seed| (*it, seed)))
        {
            let outcome = play(seed, twist);
            if (outcome.figure < twist.goal().1) != MISSED.contains(&(twist, seed)) {
                missed.push(format!("{twist:?}, {outcome}"));
            }
        }
        assert!(missed.is_empty(), "{missed:#?}");
    }

    #[test]
    fn in_one_of_each_kind_the_dependency_s_work_is_shared_and_not_wasted() {
        judge(1_000..1_001);
    }

    /// The files of `limit` say which rule each needs.
    #[test]
    #[ignore = "slow: use .ci/run"]
    fn so_it_is_in_the_worlds_that_rules_have_come_from() {
        for (twist, seeds) in [
            (Twist::None, &[6_005, 6_062, 6_245][..]),
            (Twist::QuickCalls, &[6_001, 6_011, 6_050, 6_146, 6_323, 6_405]),
            (Twist::CallersLeave, &[6_371, 6_403]),
            (Twist::QuietTenant, &[6_161]),
        ] {
            for outcome in seeds.iter().map(|seed| play(*seed, twist)) {
                assert!(outcome.figure >= twist.goal().1, "{twist:?}, {outcome}");
            }
        }
    }

    #[test]
    #[ignore = "slow: use .ci/run"]
    fn so_it_is_in_many() {
        judge(1_001..1_060);
    }
}

/// Its long cooldown ends old calls as fast as new ones come, and few calls succeed. Neither makes the callers a loop,
/// whose calls would wait and then bring the overload straight back.
#[tokio::test(start_paused = true)]
async fn an_overload_s_crowd_does_not_wait_for_a_classic_breaker() {
    for (scenario, share) in Scenario::table().iter().zip([0.4, 0.15]) {
        let record = run_with(scenario, 1, Some(BreakerConfig::classic())).await;
        assert!(record.share_of_capacity() > share, "{}", scenario.name);
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: use .ci/run"]
async fn ten_clients_seldom_take_each_other_s_queue_for_the_dependency_s_pace() {
    let scenario = Scenario::table().into_iter().find(|it| it.clients == 10).unwrap();
    let mut medians = Vec::new();
    for seed in 1..=10 {
        medians
            .extend(run_with(&scenario, seed, Some(BreakerConfig::new())).await.settled_latency());
    }
    assert!(medians.iter().filter(|median| **median < 0.15).count() >= 7, "{medians:.3?}");
}

mod hedging {
    use super::*;

    async fn costs_under_three_points(is_chosen: impl Fn(usize) -> bool) {
        let overloads = Scenario::table().into_iter().filter(|each| each.kind == Kind::Overload);
        let mut costs = Vec::new();
        for (_, scenario) in overloads.enumerate().filter(|(index, _)| is_chosen(*index)) {
            for adaptive in [true, false] {
                let config =
                    || Some(if adaptive { BreakerConfig::new() } else { BreakerConfig::classic() });
                // With few calls, chance alone moves one run's figure by two points.
                let runs = if scenario.calm.calls_per_second < 20.0 { 8 } else { 1 };
                let (mut plain, mut hedged) = (0.0, 0.0);
                for seed in 1..=runs {
                    let hedge = |policy: Policy| policy.hedge(Hedge::P95);
                    plain += run_with(&scenario, seed, config()).await.success() / runs as f64;
                    hedged += run_adjusted(&scenario, seed, config(), hedge).await.success()
                        / runs as f64;
                }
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
    use super::simulation::replica_worlds::{World, play_resilient, play_round_robin};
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

    /// The seeds of the worlds that miss a target.
    #[derive(Debug, Default, PartialEq)]
    struct Misses {
        /// Fewer answers than round robin, and a member is well.
        fewer: Vec<u64>,
        /// The same while every member is in trouble, with its share of round robin's answers.
        fewer_with_none_well: Vec<(u64, f64)>,
        /// Under 99.9% of calls are answered although a member is well, with the share that is.
        short: Vec<(u64, f64)>,
    }

    async fn misses(seeds: std::ops::Range<u64>) -> Misses {
        let mut misses = Misses::default();
        for world in seeds.map(World::draw) {
            let (ours, plain) = (play_resilient(&world).await, play_round_robin(&world).await);
            let of_plain = ours.answers as f64 / plain.answers as f64;
            let answered = 1.0 - ours.later_failures as f64 / ours.later_calls as f64;
            if world.has_a_good_member() {
                misses.fewer.extend((of_plain < 1.0).then_some(world.seed));
                misses.short.extend((answered < 0.999).then_some((world.seed, answered)));
            } else if of_plain < 1.0 {
                misses.fewer_with_none_well.push((world.seed, of_plain));
            }
        }
        misses
    }

    #[tokio::test(start_paused = true)]
    async fn random_worlds_answer_no_fewer_than_round_robin() {
        assert_eq!(misses(0..20).await, Misses::default());
    }

    /// Round robin notices at once when the first member of a dead set is back, since it obeys no delay and has no
    /// breaker. And a member's first few 401s fail their calls, which in a quiet service may take over a second.
    #[tokio::test(start_paused = true)]
    #[ignore = "slow: use .ci/run"]
    async fn many_random_worlds_with_a_good_member_answer_no_fewer_than_round_robin() {
        let misses = misses(20..1_500).await;
        println!("{misses:.4?}");
        let are_within = |misses: &[(u64, f64)], most, least| {
            misses.len() <= most && misses.iter().all(|(_, share)| *share >= least)
        };
        assert!(misses.fewer.is_empty() && are_within(&misses.short, 3, 0.995), "{misses:?}");
        assert!(are_within(&misses.fewer_with_none_well, 20, 0.8), "{misses:?}");
    }
}
