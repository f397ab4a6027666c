//! Random trees of calls, layers and writes, on the paused clock.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use axum::http::{self, Extensions};
use fastrand::Rng;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use reqwest::ResponseBuilderExt;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use resilient::reqwest_middleware_0_5::PolicyMiddleware;
use resilient::tower_0_5::PolicyLayer;
use tower::{Layer, ServiceExt, service_fn};

use crate::prelude::*;

#[derive(Debug)]
struct Node {
    id: usize,
    kind: Kind,
    idempotent: Option<bool>,
    retries: u32,
    persist: bool,
    /// In milliseconds.
    timeout: Option<u64>,
    hedge: Option<u64>,
    children: Vec<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    InTurn,
    AtOnce,
    /// As `join!` does: all end, and the first one's error is returned.
    Joined,
    IgnoringErrors,
    Read,
    /// A read that can't connect.
    Unreached,
    /// A read whose breaker is open.
    Refused,
    /// `resilient::write`, with no call around it.
    Step,
    /// The same, with its error inside anyhow.
    StepInAnyhow,
    /// The same, with an error that says nothing.
    StepWithText,
    /// A body that is `idempotent = false`.
    Marked,
    /// The same, which goes on to its children after a write that the library can't see.
    MarkedFirst,
    Tower,
    Post,
    /// The key is new each time that the step is reached.
    FreshKey,
    KeyFromCallId,
}

use Kind::*;

impl Node {
    /// In a calm tree nothing is timed out, dropped or run side by side, so only a write stops a retry.
    fn random(rng: &mut Rng, depth: u8, is_calm: bool, count: &mut usize) -> Self {
        let branches: &[_] = if is_calm {
            &[InTurn]
        } else {
            &[InTurn, AtOnce, Joined, IgnoringErrors, MarkedFirst]
        };
        let reads = [Read, Read, Read, Unreached, Refused];
        let writes =
            [Step, StepInAnyhow, StepWithText, Marked, Tower, Post, FreshKey, KeyFromCallId];
        let leaves = [&reads[..], &writes].concat();
        let is_branch = depth == 0 || (depth < 3 && rng.bool());
        let kind = *rng.choice(if is_branch { branches } else { &leaves }).unwrap();
        let children = (0..if is_branch { rng.u8(1..=3) } else { 0 })
            .map(|_| Self::random(rng, depth + 1, is_calm, count))
            .collect();
        *count += 1;
        Self {
            id: *count,
            idempotent: match kind {
                Step | StepInAnyhow | StepWithText | Unreached => None,
                Marked | MarkedFirst => Some(false),
                _ => [false, true].get(rng.usize(..7)).copied(),
            },
            retries: rng.u32(..4),
            persist: rng.u8(..5) == 0,
            timeout: (!is_calm && rng.bool()).then(|| rng.u64(1..150 >> depth)),
            hedge: (!is_calm && rng.u8(..3) == 0).then(|| rng.u64(1..12)),
            kind,
            children,
        }
    }

    fn policy(&self) -> Policy {
        let mut policy = Policy::new().retries(self.retries).backoff(ms(2)).jitter(false);
        policy = policy.persist(self.persist).retry_nested(true).no_budget();
        policy = self.idempotent.into_iter().fold(policy, Policy::idempotent);
        policy = self.timeout.map(ms).into_iter().fold(policy, Policy::timeout);
        if self.kind == Refused {
            let breaker = resilient::Breaker::new("open", BreakerConfig::new()).unwrap();
            breaker.set_mode(resilient::Mode::ForcedOpen);
            return policy.persist(false).breaker(breaker);
        }
        self.hedge.map(ms).into_iter().fold(policy, Policy::hedge)
    }
}

#[derive(Default)]
struct Truth {
    rng: Rng,
    /// The distinct effects of each write. Requests with the same key have one.
    effects: HashMap<usize, HashSet<String>>,
    /// The writes that are under `idempotent = true`.
    repeatable: HashSet<usize>,
    /// How many steps under each call have left it in doubt whether they were applied.
    doubts: HashMap<usize, usize>,
    safe_retries: usize,
    hedges: usize,
}

/// One node's view of the run.
#[derive(Clone)]
struct Place {
    truth: Arc<Mutex<Truth>>,
    is_calm: bool,
    id: usize,
    /// The calls that should hear of a write here: those below the nearest `idempotent = true`.
    listeners: Vec<usize>,
    is_repeatable: bool,
}

impl Place {
    fn truth(&self) -> std::sync::MutexGuard<'_, Truth> {
        self.truth.lock().unwrap()
    }

    fn leave_in_doubt(&self) {
        for call in &self.listeners {
            *self.truth().doubts.entry(*call).or_default() += 1;
        }
    }

    fn doubts(&self) -> usize {
        self.truth().doubts.get(&self.id).copied().unwrap_or(0)
    }

    async fn read(&self) -> Result<(), Fault> {
        let (takes, fails) = {
            let rng = &mut self.truth().rng;
            (rng.u64(..15), rng.u8(..3) == 0)
        };
        sleep(ms(takes)).await;
        if fails { Err(DOWN) } else { Ok(()) }
    }

    /// The dependency's side of a write: it refuses, or applies it at once and may lose the reply.
    async fn apply(self, key: Option<String>) -> Result<(), Fault> {
        let effect = self.truth().rng.u64(..);
        if effect.is_multiple_of(3) {
            return self.read().await.and(Err(DOWN)).or(Err(Fault::Judged(UNREACHED)));
        }
        self.truth().effects.entry(self.id).or_default().insert(key.unwrap_or(effect.to_string()));
        self.truth().repeatable.extend(self.is_repeatable.then_some(self.id));
        self.leave_in_doubt();
        self.read().await
    }

    async fn post(&self, policy: Policy, key: String) -> Result<(), Fault> {
        let client = ClientBuilder::new(CLIENT.clone()).with(PolicyMiddleware::new(policy));
        let request =
            client.with(self.clone()).build().post(format!("http://localhost/{}", self.id));
        match request.header("Idempotency-Key", key).send().await {
            Ok(response) if response.status() == 200 => Ok(()),
            Ok(_) => Err(DOWN),
            Err(error) => Err(Fault::Judged(error.classify())),
        }
    }

    fn run<'a>(&self, node: &'a Node) -> BoxFuture<'a, Result<(), Fault>> {
        let mut place = Self { id: node.id, ..self.clone() };
        match node.idempotent {
            Some(true) => (place.listeners, place.is_repeatable) = (Vec::new(), true),
            _ => place.listeners.push(node.id),
        }
        // These are writes for their callers, even when the dependency saw nothing.
        if matches!(node.kind, KeyFromCallId | StepWithText)
            || (node.idempotent == Some(false) && node.kind != Marked)
        {
            self.leave_in_doubt();
        }
        async move {
            match node.kind {
                Step => resilient::write(place.apply(None)).await,
                StepInAnyhow => {
                    let step = resilient::write(place.apply(None).err_into::<anyhow::Error>());
                    step.await.map_err(|error| Fault::Judged(error.classify()))
                }
                StepWithText => {
                    let step = place.apply(None).map_err(|_| anyhow::anyhow!("it failed"));
                    resilient::write(step).await.or(Err(DOWN))
                }
                Unreached => place.read().await.or(Err(Fault::Judged(UNREACHED))),
                Tower => {
                    let service = service_fn(|place: Self| place.apply(None));
                    PolicyLayer::new(node.policy()).layer(service).oneshot(place).await
                }
                Post => place.post(node.policy(), String::new()).await,
                _ => place.call(node).await,
            }
        }
        .boxed()
    }

    async fn call(&self, node: &Node) -> Result<(), Fault> {
        let (attempts, doubts_before) = (AtomicUsize::new(0), self.doubts());
        let body = || {
            attempts.fetch_add(1, Relaxed);
            self.body(node)
        };
        let result = node.policy().call(body).await;
        let retried = attempts.into_inner().saturating_sub(1);
        if self.is_calm && node.idempotent != Some(false) && self.doubts() == doubts_before {
            self.truth().safe_retries += retried;
            if result.as_ref().is_err_and(|fault| fault.classify().is_retryable()) {
                assert_eq!(retried, node.retries as usize, "a safe retry was not made: {node:#?}");
            }
        }
        result
    }

    async fn body(&self, node: &Node) -> Result<(), Fault> {
        let attempt = resilient::attempt().unwrap();
        self.truth().hedges += usize::from(attempt.is_hedge());
        let fresh = self.truth().rng.u128(..);
        match node.kind {
            Marked => self.clone().apply(None).await,
            FreshKey => self.post(Policy::new(), fresh.to_string()).await,
            KeyFromCallId => self.post(Policy::new(), attempt.call_id().to_string()).await,
            AtOnce => try_join_all(node.children.iter().map(|it| self.run(it))).await.map(drop),
            Joined => {
                join_all(node.children.iter().map(|it| self.run(it))).await.into_iter().collect()
            }
            MarkedFirst => {
                self.clone().apply(None).await?;
                // Only a call reports whose verdict it has. A bare step's would be taken for the body's.
                let (child, nested) = (&node.children[0], Policy::new());
                nested.call(|| self.run(child)).await
            }
            _ => {
                for child in &node.children {
                    let result = self.run(child).await;
                    if node.kind == InTurn {
                        result?;
                    }
                }
                self.read().await
            }
        }
    }
}

static CLIENT: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(crate::http::client);

/// Answers in place of the network.
#[async_trait::async_trait]
impl Middleware for Place {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let key = request.headers()["idempotency-key"].to_str().unwrap().to_owned();
        let status = match self.clone().apply(Some(key).filter(|key| !key.is_empty())).await {
            Ok(()) => 200,
            Err(fault) if fault == DOWN => 502,
            Err(_) => 429,
        };
        Ok(http::Response::builder()
            .status(status)
            .url(request.url().clone())
            .body("")
            .unwrap()
            .into())
    }
}

#[tokio::test(start_paused = true)]
async fn no_write_runs_twice_and_what_is_safe_is_still_retried() {
    recognize_faults();
    let (mut applied, mut repeated, mut safe_retries, mut hedges, mut drops) = (0, 0, 0, 0, 0);
    for seed in 0..20_000 {
        let (mut rng, is_calm) = (Rng::with_seed(seed), seed % 3 == 0);
        let tree = Node::random(&mut rng, 0, is_calm, &mut 0);
        let patience = if is_calm || rng.bool() { secs(9_999) } else { ms(rng.u64(1..60)) };
        let truth = Arc::new(Mutex::new(Truth { rng, ..Truth::default() }));
        let top = Place { truth, is_calm, id: 0, listeners: vec![0], is_repeatable: false };

        let (result, report) =
            resilient::report(tokio::time::timeout(patience, top.run(&tree))).await;
        let truth = top.truth();
        for (id, effects) in &truth.effects {
            if truth.repeatable.contains(id) {
                repeated += effects.len() - 1;
            } else {
                assert_eq!(effects.len(), 1, "seed {seed}, write {id}: {tree:#?}");
                assert!(report.may_have_written(), "seed {seed}, write {id}: {tree:#?}");
                applied += 1;
            }
        }
        (safe_retries, hedges) = (safe_retries + truth.safe_retries, hedges + truth.hedges);
        drops += usize::from(result.is_err());
    }
    let counts = [applied, repeated, safe_retries, hedges, drops];
    println!("applied once, repeated by leave, safe retries, hedges, drops: {counts:?}");
    assert!(counts.iter().all(|count| *count > 1_000), "too tame: {counts:?}");
}
