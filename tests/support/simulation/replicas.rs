//! Simulated replicas, some of them in trouble, and clients that each make 300 calls a second. Times are seconds.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use resilient::{Policy, Replicas};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

const CALLS_A_SECOND: f64 = 300.0;
const SERVICE: f64 = 0.01;
const TROUBLE: Range<f64> = 5.0..45.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Half of the replicas, rounded down, refuse after 1 ms, never answer, fail at once, or are 20 times slower.
    Dead,
    Hung,
    QuickToFail,
    Slow,
    /// Every other replica has a quarter of the capacity, and the load is 85% of the sum.
    Uneven,
    /// Half are dead for the first 10 s of the trouble.
    Recovers,
    /// All are dead, and after 10 s of the trouble one comes back.
    AllButOne,
}

pub const TROUBLES: [Trouble; 7] = [
    Trouble::Dead,
    Trouble::Hung,
    Trouble::QuickToFail,
    Trouble::Slow,
    Trouble::Uneven,
    Trouble::Recovers,
    Trouble::AllButOne,
];
const BACK: f64 = TROUBLE.start + 10.0;

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub trouble: Trouble,
    pub replicas: usize,
    pub clients: usize,
}

struct Books {
    rng: Rng,
    /// When each replica's queue will have drained.
    free_at: Vec<f64>,
    /// The time of each attempt, and its replica.
    attempts: Vec<(f64, usize)>,
}

pub struct Hosts {
    pub case: Case,
    start: Instant,
    books: Mutex<Books>,
}

impl Hosts {
    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub async fn ask(&self, replica: usize) -> io::Result<()> {
        let (Case { trouble, replicas, clients }, now) = (self.case, self.now());
        let is_bad = now >= TROUBLE.start && replica < replicas / 2;
        let (ends, is_ok) = {
            let books = &mut *self.books.lock().unwrap();
            books.attempts.push((now, replica));
            let service = SERVICE * (0.5 + books.rng.f64());
            match trouble {
                Trouble::Dead if is_bad => (now + 0.001, false),
                Trouble::Recovers if is_bad && now < BACK => (now + 0.001, false),
                Trouble::AllButOne if now >= TROUBLE.start && (replica > 0 || now < BACK) => {
                    (now + 0.001, false)
                }
                Trouble::Hung if is_bad => (now + 1e4, false),
                Trouble::QuickToFail if is_bad => (now, false),
                Trouble::Slow if is_bad => (now + 20.0 * service, true),
                Trouble::Uneven => {
                    let weight = |replica: usize| [1.0, 4.0][replica % 2];
                    let share = weight(replica) / (0..replicas).map(weight).sum::<f64>();
                    let capacity = share * CALLS_A_SECOND * clients as f64 / 0.85;
                    let free_at = &mut books.free_at[replica];
                    *free_at = free_at.max(now) + service / SERVICE / capacity;
                    (*free_at + service, true)
                }
                _ => (now + service, true),
            }
        };
        if ends > now {
            sleep_until(self.start + Duration::from_secs_f64(ends)).await;
        }
        if is_ok { Ok(()) } else { Err(io::ErrorKind::ConnectionReset.into()) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    /// During the trouble.
    pub success: f64,
    pub p99_over_calm: f64,
    pub to_the_bad: f64,
    /// What those that came back got of their even share: in the first second, and in the last 5 of 30.
    pub share_at_first: f64,
    pub share_at_last: f64,
    /// When the last call to fail arrived, after one came back.
    pub last_failure: f64,
}

/// Each client has its own `timeout = "1s", retries = 3`, around the attempts that `client` makes for it.
pub async fn run<A, F>(case: Case, seed: u64, client: impl Fn(Arc<Hosts>) -> A) -> Figures
where
    A: Fn() -> F + Send + Sync + 'static,
    F: Future<Output = io::Result<()>> + Send,
{
    let mut rng = Rng::with_seed(seed);
    fastrand::seed(seed);
    let books = Books { rng: rng.fork(), free_at: vec![0.0; case.replicas], attempts: Vec::new() };
    let hosts = Arc::new(Hosts { case, start: Instant::now(), books: Mutex::new(books) });
    let new = |_| {
        Arc::new((Policy::new().timeout(Duration::from_secs(1)).retries(3), client(hosts.clone())))
    };
    let clients = Vec::from_iter((0..case.clients).map(new));
    let (mut calls, mut ended, mut due) = (JoinSet::new(), Vec::new(), 0.0);
    while due < TROUBLE.end {
        if due > hosts.now() {
            sleep_until(hosts.start + Duration::from_secs_f64(due)).await;
        }
        let (client, hosts) = (clients[rng.usize(..clients.len())].clone(), hosts.clone());
        calls.spawn(async move {
            let is_ok = client.0.call(&client.1).await.is_ok();
            (due, hosts.now() - due, is_ok)
        });
        ended.extend(std::iter::from_fn(|| calls.try_join_next()).map(Result::unwrap));
        due -= (1.0 - rng.f64()).ln() / CALLS_A_SECOND / case.clients as f64;
    }
    ended.extend(calls.join_all().await);

    let (calm, troubled): (Vec<_>, Vec<_>) =
        ended.into_iter().partition(|call| call.0 < TROUBLE.start);
    let p99 = |calls: &[(f64, f64, bool)]| {
        let mut latencies = Vec::from_iter(calls.iter().map(|call| call.1));
        latencies.sort_by(f64::total_cmp);
        latencies[latencies.len() * 99 / 100]
    };
    let (books, bad) = (hosts.books.lock().unwrap(), case.replicas / 2);
    let to_the_bad = |span: Range<f64>| {
        let within = || books.attempts.iter().filter(|(at, _)| span.contains(at));
        within().filter(|(_, replica)| *replica < bad).count() as f64 / within().count() as f64
    };
    let even = bad as f64 / case.replicas as f64;
    let failures = || troubled.iter().filter(|call| !call.2);
    Figures {
        success: 1.0 - failures().count() as f64 / troubled.len() as f64,
        p99_over_calm: p99(&troubled) / p99(&calm),
        to_the_bad: to_the_bad(TROUBLE),
        share_at_first: to_the_bad(BACK..BACK + 1.0) / even,
        share_at_last: to_the_bad(BACK + 25.0..BACK + 30.0) / even,
        last_failure: failures().map(|call| call.0 - BACK).fold(0.0, f64::max),
    }
}

pub async fn run_resilient(case: Case, seed: u64) -> Figures {
    run(case, seed, |hosts| {
        let replicas = Replicas::new("hosts", (0..case.replicas).map(|index| (index, index)));
        move || {
            let (hosts, replica) = (hosts.clone(), replicas.pick());
            async move { hosts.ask(*replica?).await }
        }
    })
    .await
}

impl Figures {
    pub fn meet_the_targets_for(&self, trouble: Trouble) -> bool {
        match trouble {
            Trouble::Uneven => self.success >= 0.999,
            Trouble::Recovers => {
                self.share_at_first < 0.5 && (0.8..1.2).contains(&self.share_at_last)
            }
            Trouble::AllButOne => self.last_failure <= 2.0,
            _ => self.success >= 0.999 && self.p99_over_calm <= 2.0 && self.to_the_bad < 0.02,
        }
    }
}
