//! A provider that enforces a quota, and callers that ask for more than it allows. Times are seconds.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use resilient::{Breaker, BreakerConfig, Classify, Policy};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counting {
    Sliding,
    Fixed,
    Bucket,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub counting: Counting,
    pub quota: f64,
    pub per: f64,
    /// The quota is multiplied by each of these in turn, for an equal part of the run.
    pub changes: &'static [f64],
    /// The calls, as a multiple of the largest quota.
    pub load: f64,
    pub lasts: f64,
    pub latency: f64,
    /// Calls take 200 to 20,000 tokens, and their estimates are up to three times too high. Otherwise each takes 1.
    pub has_tokens: bool,
}

impl Case {
    pub const TOKENS: Self = Self {
        counting: Counting::Sliding,
        quota: 200_000.0,
        per: 60.0,
        changes: &[1.0],
        load: 2.0,
        lasts: 1_800.0,
        latency: 2.0,
        has_tokens: true,
    };
    pub const UNKNOWN: Self = Self {
        counting: Counting::Bucket,
        quota: 20.0,
        per: 1.0,
        changes: &[1.0, 0.5, 1.0, 2.0],
        load: 2.0,
        lasts: 480.0,
        latency: 0.1,
        has_tokens: false,
    };

    fn quota_at(&self, time: f64) -> f64 {
        let part = (time / self.lasts * self.changes.len() as f64) as usize;
        self.quota * self.changes[part.min(self.changes.len() - 1)]
    }

    /// What `resilient` is set to: the quota if the calls have tokens, and otherwise `learn_quota`.
    pub fn policy(&self) -> Policy {
        let config = if self.has_tokens {
            BreakerConfig::new().max_cost(self.quota as u64, Duration::from_secs_f64(self.per))
        } else {
            BreakerConfig::new().learn_quota(true)
        };
        let breaker = Breaker::new(format!("quota {}", fastrand::u64(..)), config).unwrap();
        Policy::new().timeout(Duration::from_secs(60)).retries(3).idempotent(true).breaker(&breaker)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub tokens: u64,
    pub estimate: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub is_throttled: bool,
    pub limit: u64,
    pub left: u64,
    pub resets_in: Duration,
    /// Since the start.
    pub at: Duration,
}

#[derive(Debug, Classify)]
pub enum Refused {
    #[classify(throttled)]
    Throttled,
    #[classify(delegate)]
    Stopped(resilient::Error),
}

impl From<resilient::Error> for Refused {
    fn from(error: resilient::Error) -> Self {
        Self::Stopped(error)
    }
}

#[derive(Default)]
struct Books {
    served: VecDeque<(f64, f64)>,
    /// For a bucket: how far it is from full, and when that was.
    drained: (f64, f64),
    used: f64,
    attempts: u32,
    throttled: u32,
}

pub struct Provider {
    case: Case,
    start: Instant,
    books: Mutex<Books>,
}

impl Provider {
    pub fn new(case: Case) -> Self {
        Self { case, start: Instant::now(), books: Mutex::default() }
    }

    pub async fn ask(&self, work: Work) -> Reply {
        let Case { counting, per, latency, lasts, .. } = self.case;
        let (now, tokens) = (self.start.elapsed().as_secs_f64(), work.tokens as f64);
        let quota = self.case.quota_at(now);
        let reply = {
            let books = &mut *self.books.lock().unwrap();
            let from = if counting == Counting::Fixed { now - now % per } else { now - per };
            books.served.retain(|(at, _)| *at >= from);
            let drained = (books.drained.0 - (now - books.drained.1) * quota / per).max(0.0);
            let in_window = books.served.iter().map(|(_, tokens)| tokens).sum();
            let mut used = if counting == Counting::Bucket { drained } else { in_window };
            let is_throttled = used + tokens > quota;
            (books.attempts, books.throttled) =
                (books.attempts + 1, books.throttled + u32::from(is_throttled));
            if !is_throttled {
                used += tokens;
                books.served.push_back((now, tokens));
                books.drained = (used, now);
                books.used += if now < lasts { tokens } else { 0.0 };
            }
            let resets_in = match counting {
                Counting::Fixed => per - now % per,
                Counting::Sliding => {
                    books.served.front().map_or(0.0, |(oldest, _)| oldest + per - now)
                }
                Counting::Bucket => used / quota * per,
            };
            Reply {
                is_throttled,
                limit: quota as u64,
                at: Duration::from_secs_f64(now),
                left: (quota - used) as u64,
                resets_in: Duration::from_secs_f64(resets_in.max(0.0)),
            }
        };
        sleep(Duration::from_secs_f64(if reply.is_throttled { 0.02 } else { latency })).await;
        reply
    }

    /// One attempt, with nothing but a bare 429 to go by.
    pub async fn attempt(&self, work: Work) -> Result<(), Refused> {
        if self.ask(work).await.is_throttled {
            return Err(Refused::Throttled);
        }
        resilient::spent(work.tokens);
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Shares {
    pub of_quota_used: f64,
    pub of_attempts_throttled: f64,
}

/// Calls arrive at random.
pub async fn run<F: Future<Output = ()> + Send + 'static>(
    case: Case,
    seed: u64,
    call: impl Fn(Arc<Provider>, Work) -> F,
) -> Shares {
    let mut rng = Rng::with_seed(seed);
    let provider = Arc::new(Provider::new(case));
    // Tokens are spread evenly on a log scale, whose mean is this.
    let mean = if case.has_tokens { 19_800.0 / 100f64.ln() } else { 1.0 };
    let largest = case.changes.iter().copied().fold(0.0, f64::max) * case.quota;
    let (mut calls, mut due) = (JoinSet::new(), 0.0);
    while due < case.lasts {
        tokio::time::sleep_until(provider.start + Duration::from_secs_f64(due)).await;
        let (size, excess) = (200.0 * 100f64.powf(rng.f64()), 1.0 + 2.0 * rng.f64());
        let (tokens, estimate) =
            if case.has_tokens { (size as u64, (size * excess) as u64) } else { (1, 1) };
        calls.spawn(call(provider.clone(), Work { tokens, estimate }));
        while calls.try_join_next().transpose().unwrap().is_some() {}
        due -= (1.0 - rng.f64()).ln() * mean * case.per / (case.load * largest);
    }
    let allowed =
        case.changes.iter().sum::<f64>() / case.changes.len() as f64 * case.quota * case.lasts
            / case.per;
    let books = provider.books.lock().unwrap();
    Shares {
        of_quota_used: books.used / allowed,
        of_attempts_throttled: f64::from(books.throttled) / f64::from(books.attempts),
    }
}

pub async fn run_resilient(case: Case, seed: u64) -> Shares {
    let policy = case.policy();
    run(case, seed, |provider, work| {
        let policy = policy.clone().cost(work.estimate);
        async move { drop(policy.call(|| provider.attempt(work)).await) }
    })
    .await
}
