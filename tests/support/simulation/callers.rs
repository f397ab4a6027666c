//! Callers of every shape: how a program runs its jobs, and which calls each job makes.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use resilient::{Breaker, BreakerConfig, Classify, Policy};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::dependency::Order;
use super::features::{Choice, Features};
use super::plain::PlainLoop;
use super::{Dependency, Record, Scenario, Unavailable, run};

/// A job that has not ended by then has failed.
const LONGEST_JOB: Duration = Duration::from_secs(900);

const STREAM_STAYS_OPEN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    TaskForEach,
    BufferUnordered,
    /// Of all the jobs that have come since the last list.
    JoinAll,
    TasksUnderSemaphore,
    /// Each commits between its jobs.
    Consumers,
    /// Each is one call under `persist`, on the breaker that its jobs use.
    PersistentWorkers,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    OneCall,
    TryJoin(usize),
    InARow(usize),
    /// So many at once, in one call on the same breaker.
    Nested(usize),
    /// The nested call is in a plain task, which its caller may spawn only after a request of its own.
    Spawned {
        asks_first: bool,
    },
    /// It gives up after this share of the call's `timeout`.
    OwnTimeout(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Callers {
    pub driver: Driver,
    pub job: Job,
    pub has_timeout: bool,
    /// If not, every error is plain text, our own refusals included.
    pub has_verdicts: bool,
    /// How many jobs run at once, where the driver bounds that. By default it is twice the dependency's workers.
    pub width: Option<usize>,
    /// The seconds that a consumer takes to commit.
    pub commit: f64,
    pub features: Features,
}

/// What each call goes through.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each run")]
pub enum Protection {
    OneLine(BreakerConfig),
    PlainLoop,
}

impl Callers {
    pub const SERVICE: Self = Self {
        driver: Driver::TaskForEach,
        job: Job::OneCall,
        has_timeout: true,
        has_verdicts: true,
        width: None,
        commit: 0.001,
        features: Features::NONE,
    };

    pub fn random(rng: &mut Rng) -> Self {
        use {Driver::*, Job::*};

        let drivers = [
            TaskForEach,
            BufferUnordered,
            JoinAll,
            TasksUnderSemaphore,
            Consumers,
            PersistentWorkers,
        ];
        let jobs = [
            OneCall,
            TryJoin(rng.usize(2..6)),
            InARow(rng.usize(2..4)),
            Nested(rng.usize(1..5)),
            Spawned { asks_first: false },
            Spawned { asks_first: true },
            OwnTimeout(0.6 + 0.3 * rng.f64()),
        ];
        Self {
            driver: rng.choice(drivers).unwrap(),
            job: rng.choice(jobs).unwrap(),
            has_timeout: rng.u8(..4) > 0,
            has_verdicts: rng.u8(..4) > 0,
            ..Self::SERVICE
        }
    }

    /// What each job asks of a healthy dependency.
    pub fn requests_per_job(self) -> usize {
        match self.job {
            Job::TryJoin(requests) | Job::InARow(requests) | Job::Nested(requests) => requests,
            Job::Spawned { asks_first: true } => 2,
            _ => 1,
        }
    }

    /// Each of the record's calls is one job.
    pub async fn play(self, scenario: &Scenario, seed: u64, protection: Protection) -> Record {
        let scenario = &Scenario { fan_out: self.requests_per_job(), ..scenario.clone() };
        let limit = Duration::from_secs_f64(scenario.timeout);
        // Enough to keep the dependency busy, and too few to overload it.
        let width = self.width.unwrap_or_else(|| (2 * scenario.calm.workers).max(4));
        let mut drivers = JoinSet::new();
        run(scenario, seed, |dependency| {
            let (own_limit, retries) = (self.has_timeout.then_some(limit), scenario.retries);
            let stack = match protection.clone() {
                Protection::OneLine(config) => {
                    // The name is also the budget's, which no other client may share.
                    let name = format!("{:p} {}", &*dependency, drivers.len());
                    let breaker = Breaker::new(name, self.features.configure(config)).unwrap();
                    let policy =
                        Policy::new().timeout(own_limit).retries(retries).breaker(&breaker);
                    Stack::Ours(policy.into(), breaker)
                }
                Protection::PlainLoop => {
                    Stack::Plain(PlainLoop { timeout: own_limit.unwrap_or(LONGEST_JOB), retries })
                }
            };
            let rng = Rng::with_seed(seed).into();
            let program = Program { callers: self, stack, dependency, limit, rng };
            let (jobs, queue) = mpsc::unbounded_channel();
            drivers.spawn(Arc::new(program).drive(queue, width));
            move || {
                let (reply, replied) = oneshot::channel();
                jobs.send(reply).unwrap();
                async { timeout(LONGEST_JOB, replied).await == Ok(Ok(true)) }
            }
        })
        .await
    }
}

/// Takes whether a job succeeded.
type Reply = oneshot::Sender<bool>;
type Queue = mpsc::UnboundedReceiver<Reply>;

fn as_stream(mut queue: Queue) -> impl Stream<Item = Reply> {
    stream::poll_fn(move |cx| queue.poll_recv(cx))
}

#[derive(Debug, Classify)]
enum Failure {
    #[classify(delegate)]
    Judged(Unavailable),
    #[classify(delegate)]
    Text(Box<dyn std::error::Error + Send + Sync>),
}

impl From<resilient::Error> for Failure {
    fn from(error: resilient::Error) -> Self {
        Self::Judged(error.into())
    }
}

enum Stack {
    Ours(Box<Policy>, Breaker),
    Plain(PlainLoop),
}

struct Program {
    callers: Callers,
    stack: Stack,
    dependency: Arc<Dependency>,
    limit: Duration,
    /// For each job's features.
    rng: std::sync::Mutex<Rng>,
}

impl Program {
    fn as_returned(&self, error: Failure) -> Failure {
        if self.callers.has_verdicts { error } else { Failure::Text("it failed".into()) }
    }

    async fn request(&self, order: &Order) -> Result<(), Failure> {
        let answer = self.dependency.answer(Some(order)).await;
        answer.map_err(|error| self.as_returned(Failure::Judged(error)))
    }

    async fn protected<F: Future<Output = Result<(), Failure>>>(
        &self,
        policy: &Policy,
        has_calls_inside: bool,
        attempt: impl Fn() -> F,
    ) -> Result<(), Failure> {
        self.dependency.note_call();
        match &self.stack {
            Stack::Ours(..) => policy.call(attempt).await,
            Stack::Plain(plain) => {
                let result = plain.call(has_calls_inside, attempt).await;
                result.unwrap_or_else(|| Err(Failure::Text("it timed out".into())))
            }
        }
    }

    async fn call(&self, policy: &Policy, order: &Order) -> Result<(), Failure> {
        let result = self.protected(policy, false, || self.request(order)).await;
        result.map_err(|error| self.as_returned(error))
    }

    /// Its first item is the answer.
    async fn open(self: Arc<Self>, policy: &Policy, orders: Arc<[Order]>) -> Result<(), Failure> {
        self.dependency.note_call();
        let mut items = Box::pin(policy.stream(move || {
            let (program, orders) = (self.clone(), orders.clone());
            let first = async move { program.request(&orders[0]).await };
            async { Ok(stream::once(first).chain(stream::pending())) }
        }));
        let first = items.next().await.unwrap();
        tokio::spawn(async move { (sleep(STREAM_STAYS_OPEN).await, drop(items)) });
        first
    }

    async fn at_once(&self, policy: &Policy, orders: &[Order]) -> Result<(), Failure> {
        try_join_all(orders.iter().map(|order| self.call(policy, order))).await.map(drop)
    }

    async fn job(self: Arc<Self>, reply: Reply) -> Result<(), Failure> {
        let policy = match &self.stack {
            Stack::Ours(policy, _) => Policy::clone(policy),
            Stack::Plain(_) => Policy::new(),
        };
        let choice = self.callers.features.choose(policy, &mut self.rng.lock().unwrap());
        let began = self.dependency.now();
        let result = self.clone().calls(&choice).await;
        if choice.is_quiet {
            self.dependency.note_favoured(began, result.is_ok());
        }
        _ = reply.send(result.is_ok());
        result
    }

    async fn calls(self: Arc<Self>, choice: &Choice) -> Result<(), Failure> {
        let orders: Arc<[Order]> = self.dependency.orders(self.callers.requests_per_job()).into();
        let policy = &choice.policy;
        match self.callers.job {
            Job::OneCall if choice.is_a_stream && matches!(self.stack, Stack::Ours(..)) => {
                self.open(policy, orders).await
            }
            Job::OneCall => self.call(policy, &orders[0]).await,
            Job::TryJoin(_) => self.at_once(policy, &orders).await,
            Job::InARow(calls) => {
                let call = |index| self.call(policy, &orders[index]);
                stream::iter(0..calls).then(call).try_collect().await
            }
            Job::Nested(_) => self.protected(policy, true, || self.at_once(policy, &orders)).await,
            Job::Spawned { asks_first } => {
                let parent = || async {
                    if asks_first {
                        self.request(&orders[1]).await?;
                    }
                    let (program, policy, orders) = (self.clone(), policy.clone(), orders.clone());
                    let child = async move { program.call(&policy, &orders[0]).await };
                    tokio::spawn(child).await.unwrap()
                };
                // A plain task tells its parent nothing, so these retries multiply under both.
                self.protected(policy, false, parent).await
            }
            Job::OwnTimeout(share) => {
                let call = self.call(policy, &orders[0]);
                let result = timeout(self.limit.mul_f64(share), call).await;
                result.unwrap_or_else(|elapsed| Err(Failure::Text(elapsed.into())))
            }
        }
    }

    async fn drive(self: Arc<Self>, mut queue: Queue, width: usize) {
        let job = |reply| self.clone().job(reply);
        match self.callers.driver {
            Driver::TaskForEach => {
                as_stream(queue).map(|reply| tokio::spawn(job(reply))).count().await;
            }
            Driver::BufferUnordered => {
                as_stream(queue).map(job).buffer_unordered(width).count().await;
            }
            Driver::JoinAll => {
                let mut list = Vec::new();
                while queue.recv_many(&mut list, usize::MAX).await > 0 {
                    tokio::spawn(join_all(list.drain(..).map(job)));
                    sleep(self.limit / 4).await;
                }
            }
            Driver::TasksUnderSemaphore => {
                let slots = Arc::new(Semaphore::new(width));
                while let Some(reply) = queue.recv().await {
                    let (slot, job) = (slots.clone().acquire_owned().await, job(reply));
                    tokio::spawn(async { (job.await, drop(slot)) });
                }
            }
            Driver::Consumers | Driver::PersistentWorkers => {
                let queue = Arc::new(Mutex::new(queue));
                let workers = (0..width).map(|_| self.clone().work(queue.clone()));
                JoinSet::from_iter(workers).join_all().await;
            }
        }
    }

    async fn work(self: Arc<Self>, queue: Arc<Mutex<Queue>>) {
        let next = async || queue.lock().await.recv().await;
        if self.callers.driver == Driver::Consumers {
            while let Some(reply) = next().await {
                _ = self.clone().job(reply).await;
                sleep(Duration::from_secs_f64(self.callers.commit)).await;
            }
            return;
        }
        let until_a_job_fails = || async {
            while let Some(reply) = next().await {
                self.clone().job(reply).await?;
            }
            Ok::<_, Failure>(())
        };
        let Stack::Ours(_, breaker) = &self.stack else { panic!("a plain loop has no `persist`") };
        let worker = Policy::new().persist(true).max_backoff(Duration::from_secs(1));
        worker.breaker(breaker).call(until_a_job_fails).await.unwrap();
    }
}
