//! Random callers of a few keys, which leave, run out of time, write, and meet errors and panics.

use std::sync::Mutex;

use fastrand::Rng;
use resilient::Priority;

use super::*;

/// Each copy that the library keeps shows in the count of its `Arc`.
type Key = Arc<usize>;

struct World {
    random: Mutex<Rng>,
    keys: Vec<Key>,
    /// What has been written to each key.
    versions: Vec<AtomicU32>,
    breaker: Breaker,
    /// The shares of queries that fail, that panic, and that write.
    odds: [f32; 3],
    queries: Mutex<Vec<Query>>,
}

#[derive(Clone, Copy, Debug)]
struct Query {
    caller: usize,
    key: usize,
    version: u32,
    writes: bool,
    panics: bool,
    ended: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Caller {
    id: usize,
    key: usize,
    comes: u64,
    writes_first: bool,
    deadline: Option<u64>,
    leaves: Option<u64>,
    priority: Priority,
    team: u8,
}

#[derive(Clone, Debug, resilient::Classify)]
enum Failure {
    #[classify(failure, retry)]
    OfQuery(usize),
    #[classify(delegate)]
    Stopped(resilient::Error),
}

/// Gives the number of the query that answered.
#[resilient(
    timeout = "1s", retries = 1, backoff = "10ms", budget = false, deadline = caller.deadline.map(ms), breaker = &world.breaker,
    priority = caller.priority, tenant = caller.team, map_err = Failure::Stopped, coalesce(skip(world, caller)),
)]
async fn load(world: &World, caller: Caller, key: Key) -> Result<usize, Failure> {
    let (takes, [fails, panics, writes]) = {
        let mut random = world.random.lock().unwrap();
        (random.u64(1..80), world.odds.map(|odds| random.f32() < odds))
    };
    let version = world.versions[*key].load(Relaxed);
    let number = {
        let mut queries = world.queries.lock().unwrap();
        queries.push(Query { caller: caller.id, key: *key, version, writes, panics, ended: None });
        queries.len() - 1
    };
    sleep(ms(takes)).await;
    if writes {
        resilient::write(after(ms(5), Ok(()))).await.unwrap();
    }
    if panics {
        std::panic::resume_unwind(Box::new(()));
    }
    world.queries.lock().unwrap()[number].ended = Some(Instant::now());
    if fails { Err(Failure::OfQuery(number)) } else { Ok(number) }
}

/// Gives whether it took another caller's result.
async fn play(world: Arc<World>, caller: Caller) -> Result<bool, String> {
    sleep(ms(caller.comes)).await;
    let mut written = 0;
    if caller.writes_first {
        let write = async {
            sleep(ms(7)).await;
            Ok::<_, Fault>(world.versions[caller.key].fetch_add(1, Relaxed) + 1)
        };
        written = resilient::write(write).await.unwrap();
    }
    let (start, call) = (Instant::now(), load(&world, caller, world.keys[caller.key].clone()));
    let ended = timeout(ms(caller.leaves.unwrap_or(600_000)), call).await;
    let took = start.elapsed().as_millis() as u64;
    let check = |is_right: bool, rule: &str| {
        is_right.then_some(()).ok_or(format!("{rule}: {caller:?} got {ended:?} after {took} ms"))
    };
    check(caller.deadline.is_none_or(|limit| took <= limit), "waited past its deadline")?;
    let number = match &ended {
        Ok(Ok(number) | Err(Failure::OfQuery(number))) => *number,
        Ok(Err(Failure::Stopped(error))) => {
            let is_its_own = match error.kind() {
                ErrorKind::DeadlineExceeded => caller.deadline == Some(took),
                // Only a limit refuses, when it sees that the deadline can't be met.
                ErrorKind::Busy => caller.deadline.is_some(),
                _ => false,
            };
            return check(is_its_own, "failed for another's reason").map(|()| false);
        }
        Err(_) => return check(caller.leaves.is_some(), "never ended").map(|()| false),
    };
    let query = world.queries.lock().unwrap()[number];
    check(query.key == caller.key, "got another key's result")?;
    check(query.version >= written, "did not read its own write")?;
    check(!query.writes || query.caller == caller.id, "shared a write")?;
    check(
        ended.as_ref().is_ok_and(Result::is_err) || query.ended >= Some(start),
        "got a value that was kept",
    )?;
    Ok(query.caller != caller.id)
}

#[tokio::test(start_paused = true)]
async fn in_random_worlds_each_caller_gets_only_what_it_could_have_got_alone() {
    let (mut calls, mut shared) = (0, 0);
    for seed in 0..600 {
        let (_guard, mut random) = (isolate(), Rng::with_seed(seed));
        fastrand::seed(seed);
        let mut odds = || [0.0, 0.0, 0.1, 0.5][random.usize(..4)];
        let (of_queries, [hurries, leaves, writes]) =
            ([(); 3].map(|()| odds()), [(); 3].map(|()| odds()));
        let (keys, slots) = (random.usize(1..5), [1, 3, 1_000][random.usize(..3)]);
        let config = BreakerConfig::new()
            .adaptive(false)
            .min_calls(1_000_000)
            .consecutive_failures(1_000_000);
        let world = Arc::new(World {
            random: Mutex::new(random.fork()),
            keys: (0..keys).map(Arc::new).collect(),
            versions: (0..keys).map(|_| AtomicU32::new(0)).collect(),
            breaker: owned(config.max_concurrent(slots).max_wait(secs(300))),
            odds: of_queries,
            queries: Mutex::default(),
        });
        let (count, span) = (random.usize(2..80), random.u64(1..400));
        let callers = (0..count).map(|id| Caller {
            id,
            key: random.usize(..keys),
            comes: random.u64(..span),
            writes_first: random.f32() < writes,
            deadline: (random.f32() < hurries).then(|| random.u64(1..200)),
            leaves: (random.f32() < leaves).then(|| random.u64(..100)),
            priority: [Priority::Low, Priority::Normal, Priority::High][random.usize(..3)],
            team: random.u8(..5),
        });
        let ends = join_all(callers.map(|caller| tokio::spawn(play(world.clone(), caller)))).await;
        for (id, end) in ends.into_iter().enumerate() {
            let ran_a_panic =
                || world.queries.lock().unwrap().iter().any(|it| it.caller == id && it.panics);
            match end {
                Ok(judged) => {
                    shared +=
                        u32::from(judged.unwrap_or_else(|fault| panic!("seed {seed}: {fault}")))
                }
                Err(_) => assert!(ran_a_panic(), "seed {seed}: caller {id} met another's panic"),
            }
            calls += 1;
        }
        assert!(
            world.keys.iter().all(|key| Arc::strong_count(key) == 1),
            "seed {seed}: an entry is left"
        );
    }
    println!("{shared} of {calls} calls were shared");
    assert!(shared > calls / 3);
}
