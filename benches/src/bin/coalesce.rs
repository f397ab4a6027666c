//! What `coalesce` costs a call that shares nothing, and a waiter, beside moka's `try_get_with`.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use moka::future::Cache;
use resilient::resilient;
use resilient_benches::{current_thread, median, multi_thread};
use tokio::sync::Semaphore;
use tokio::task::yield_now;

const ROUNDS: usize = 21;
const CALLS: u64 = 30_000;

fn main() {
    unshared();
    println!();
    waiters();
}

async fn load(id: u64) -> Result<u64, Infallible> {
    yield_now().await;
    Ok(black_box(id))
}

#[resilient(coalesce)]
async fn by_number(id: u64) -> Result<u64, Infallible> {
    load(id).await
}

#[resilient(coalesce)]
async fn by_text(name: &str, id: u64) -> Result<u64, Infallible> {
    load(id + name.len() as u64).await
}

/// Nanoseconds for each call, on each of `threads`. No key comes twice.
fn time<F: Future<Output = u64> + Send>(
    threads: usize,
    call: impl Fn(u64) -> F + Clone + Send + 'static,
) -> f64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let runtime = multi_thread(threads);
    let start = Instant::now();
    let tasks = Vec::from_iter((0..threads).map(|_| {
        let (call, first) = (call.clone(), NEXT.fetch_add(CALLS, Relaxed));
        runtime.spawn(async move {
            for id in first..first + CALLS {
                black_box(call(id).await);
            }
        })
    }));
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    start.elapsed().as_nanos() as f64 / CALLS as f64
}

fn row(name: &str, round: impl Fn() -> [f64; 3]) {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| round()));
    let [bare, ours, moka] = [0, 1, 2].map(|at| median(rounds.iter().map(|it| it[at]).collect()));
    println!("| {name} | {bare:.0} | {ours:.0} | {moka:.0} | {:.2}× |", moka / ours);
}

/// One with no bound, which is moka's quickest.
fn cache<K: std::hash::Hash + Eq + Send + Sync + 'static>() -> Arc<Cache<K, u64>> {
    Arc::new(Cache::builder().build())
}

fn unshared() {
    const NAME: &str = "a customer's name, or a path, of about sixty letters in all";
    println!("| ns per call that shares nothing | bare | resilient | moka | moka ÷ resilient |");
    println!("|---|--:|--:|--:|--:|");
    for threads in [1, 2] {
        let bare = || time(threads, async |id| load(id).await.unwrap());
        row(&format!("a number, threads: {threads}"), || {
            let cache = cache();
            let moka = move |id| {
                let cache = cache.clone();
                async move { cache.try_get_with(id, load(id)).await.unwrap() }
            };
            [bare(), time(threads, async |id| by_number(id).await.unwrap()), time(threads, moka)]
        });
        row(&format!("text and a number, threads: {threads}"), || {
            let cache = cache();
            let moka = move |id| {
                let cache = cache.clone();
                async move { cache.try_get_with((NAME.to_owned(), id), load(id)).await.unwrap() }
            };
            [
                bare(),
                time(threads, async |id| by_text(NAME, id).await.unwrap()),
                time(threads, moka),
            ]
        });
    }
}

async fn pass(gate: &Semaphore) -> std::io::Result<u64> {
    gate.acquire().await.map(|_| 7).map_err(std::io::Error::other)
}

#[resilient(timeout = "10s", coalesce(skip(gate)))]
async fn shared(gate: &Semaphore) -> std::io::Result<u64> {
    pass(gate).await
}

/// Nanoseconds for each of `callers` that wait at once, its task included.
async fn crowd<F>(callers: u32, call: impl Fn(Arc<Semaphore>, u32) -> F) -> f64
where
    F: Future<Output = u64> + Send + 'static,
{
    const ALL: u32 = 100_000;
    let start = Instant::now();
    for key in 0..ALL / callers {
        let gate = Arc::new(Semaphore::new(0));
        let tasks = Vec::from_iter((0..callers).map(|_| tokio::spawn(call(gate.clone(), key))));
        // Tasks run in order, so all the others are waiting once this one has run.
        tokio::spawn(async {}).await.unwrap();
        gate.add_permits(callers as usize);
        for task in tasks {
            black_box(task.await.unwrap());
        }
    }
    start.elapsed().as_nanos() as f64 / f64::from(ALL)
}

fn waiters() {
    println!("| ns per waiter | a semaphore | resilient | moka | moka ÷ resilient |");
    println!("|---|--:|--:|--:|--:|");
    let runtime = current_thread();
    for callers in [100, 100_000] {
        row(&format!("among {callers}"), || {
            let cache = cache();
            let moka = |gate: Arc<Semaphore>, key| {
                let cache = cache.clone();
                async move { cache.try_get_with(key, pass(&gate)).await.unwrap() }
            };
            [
                runtime.block_on(crowd(callers, async |gate, _| pass(&gate).await.unwrap())),
                runtime.block_on(crowd(callers, async |gate, _| shared(&gate).await.unwrap())),
                runtime.block_on(crowd(callers, moka)),
            ]
        });
    }
}
