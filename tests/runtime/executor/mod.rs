//! Random nested calls, run by the library and by a plain model of the manual's rules.

mod model;
mod script;

use fastrand::Rng;

use self::script::{Answer, Layer, Script, Trace};
use crate::prelude::*;

struct Run<'a> {
    script: &'a Script,
    policies: Vec<Policy>,
    clock: Attempts,
    starts: std::cell::RefCell<Vec<(usize, u64)>>,
    hedges: std::cell::Cell<usize>,
}

impl Run<'_> {
    async fn call(&self, depth: usize) -> Result<(), Fault> {
        self.policies[depth].call(|| Box::pin(self.attempt(depth))).await
    }

    async fn attempt(&self, depth: usize) -> Result<(), Fault> {
        let earlier = self.starts.borrow().iter().filter(|(layer, _)| *layer == depth).count();
        self.starts.borrow_mut().push((depth, self.clock.elapsed_ms()));
        self.hedges.set(self.hedges.get() + usize::from(resilient::attempt().unwrap().is_hedge()));
        let body = self.script.layers[depth].body(earlier);
        pause(body.before).await;
        let nested =
            if depth + 1 < self.policies.len() { self.call(depth + 1).await } else { Ok(()) };
        pause(body.after).await;
        match body.answer {
            Answer::Own(result) => result,
            Answer::Nested => nested,
        }
    }
}

async fn pause(milliseconds: u64) {
    if milliseconds > 0 {
        sleep(ms(milliseconds)).await;
    }
}

fn policy(layer: &Layer, name: &'static str) -> Policy {
    resilient::budget(name)
        .configure(BudgetConfig::new().ratio(0.0).reserve(layer.budget))
        .unwrap();
    let mut policy = Policy::new()
        .budget(name)
        .retries(layer.retries)
        .backoff(ms(layer.backoff))
        .max_backoff(ms(layer.max_backoff))
        .jitter(false)
        .retry_nested(layer.retry_nested)
        .persist(layer.persist);
    policy = layer.idempotent.into_iter().fold(policy, Policy::idempotent);
    policy = layer.hedge.map(ms).into_iter().fold(policy, Policy::hedge);
    policy = layer.timeout.map(ms).into_iter().fold(policy, Policy::timeout);
    policy = layer.deadline.map(ms).into_iter().fold(policy, Policy::deadline);
    layer.opens_after.into_iter().fold(policy, |policy, failures| {
        // Only the run of failures opens it, and it stays open.
        let config = BreakerConfig::classic()
            .consecutive_failures(failures)
            .min_calls(999)
            .window(secs(9_999));
        policy.breaker(configured(name, config.cooldown(secs(9_999))))
    })
}

async fn by_the_library(script: &Script) -> Trace {
    let _guard = isolate();
    let names = [(); 3].map(|()| fresh_name());
    let policies =
        script.layers.iter().zip(names).map(|(layer, name)| policy(layer, name)).collect();
    let run = Run {
        script,
        policies,
        clock: Attempts::default(),
        starts: Default::default(),
        hedges: 0.into(),
    };
    let result = tokio::time::timeout(ms(script.dropped_at), run.call(0)).await.ok();
    assert!(names.iter().all(|name| resilient::breaker(name).stats().in_flight() == 0));
    Trace {
        result,
        ended_at: run.clock.elapsed_ms(),
        starts: run.starts.take(),
        hedges: run.hedges.get(),
    }
}

#[tokio::test(start_paused = true)]
async fn the_executor_agrees_with_the_model() {
    let (mut endings, mut attempts) = (std::collections::HashSet::new(), 0);
    for seed in 0..4_000 {
        let script = Script::random(&mut Rng::with_seed(seed));
        let trace = by_the_library(&script).await;
        assert_eq!(trace, model::run(&script), "seed {seed}: {script:#?}");
        attempts += trace.starts.len();
        endings.insert(trace.result.map(|result| (result.is_ok(), stopped(result))));
    }
    assert!(endings.len() >= 6 && attempts > 12_000, "too tame: {attempts} attempts, {endings:?}");
}

#[tokio::test(start_paused = true)]
async fn they_agree_on_hedges_and_persist_wherever_the_call_is_dropped() {
    let (mut hedges, mut drops_while_persisting) = (0, 0);
    for seed in 4_000..4_500 {
        let mut script = Script::random(&mut Rng::with_seed(seed));
        // Every await ends on a whole millisecond.
        for dropped_at in 1..=model::run(&script).ended_at.min(100) {
            script.dropped_at = dropped_at;
            let trace = by_the_library(&script).await;
            assert_eq!(trace, model::run(&script), "seed {seed}: {script:#?}");
            hedges += trace.hedges;
            drops_while_persisting += usize::from(script.layers.iter().any(|layer| layer.persist));
        }
    }
    println!("{hedges} hedges, {drops_while_persisting} drops under persist");
    assert!(hedges > 2_000 && drops_while_persisting > 2_000, "too tame");
}
