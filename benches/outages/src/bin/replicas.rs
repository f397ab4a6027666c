//! `Replicas` beside round robin and tower's two balancers, each with the same retries, on tokio's paused clock.

#[allow(dead_code)]
#[path = "../../../../tests/support/simulation/replicas.rs"]
mod replicas;

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use replicas::{Case, Figures, Hosts, TROUBLES, Trouble, run, run_resilient};
use tower::Service;
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, Load, PeakEwma, PendingRequests};
use tower::util::BoxService;

const SEED: u64 = 1;

type Host = BoxService<(), (), io::Error>;

fn balanced<S>(
    hosts: Arc<Hosts>,
    measured: fn(Host) -> S,
) -> impl Fn() -> BoxFuture<'static, io::Result<()>>
where
    S: Service<(), Response = (), Error = io::Error, Future: Send + 'static>
        + Load<Metric: std::fmt::Debug>
        + Send,
{
    let host = |index| {
        let hosts = hosts.clone();
        measured(BoxService::new(tower::service_fn(move |()| {
            let hosts = hosts.clone();
            async move { hosts.ask(index).await }
        })))
    };
    let balance = Mutex::new(Balance::new(ServiceList::new(Vec::from_iter(
        (0..hosts.case.replicas).map(host),
    ))));
    move || {
        let mut balance = balance.lock().unwrap();
        // tokio's budget for a task can hold back one that is ready.
        let ready = tokio::task::unconstrained(std::future::poll_fn(|cx| balance.poll_ready(cx)));
        assert!(std::pin::pin!(ready).poll(&mut Context::from_waker(Waker::noop())).is_ready());
        let answer = balance.call(());
        Box::pin(async { answer.await.map_err(io::Error::other) })
    }
}

async fn each_balancer(case: Case) -> [Figures; 4] {
    let round_robin = |hosts: Arc<Hosts>| {
        let next = AtomicUsize::new(fastrand::usize(..case.replicas));
        move || {
            let (hosts, index) = (hosts.clone(), next.fetch_add(1, Relaxed) % case.replicas);
            async move { hosts.ask(index).await }
        }
    };
    let peak =
        |host| PeakEwma::new(host, Duration::from_millis(30), 10e9, CompleteOnResponse::default());
    let pending = |host| PendingRequests::new(host, CompleteOnResponse::default());
    [
        run_resilient(case, SEED).await,
        run(case, SEED, round_robin).await,
        run(case, SEED, |hosts| balanced(hosts, peak)).await,
        run(case, SEED, |hosts| balanced(hosts, pending)).await,
    ]
}

fn cell(trouble: Trouble, all: &[Figures]) -> String {
    let most = |figure: fn(&Figures) -> f64| all.iter().map(figure).fold(f64::MIN, f64::max);
    let success = -100.0 * most(|it| -it.success);
    match trouble {
        Trouble::Uneven => format!("{success:.1}%"),
        Trouble::Recovers => format!(
            "{:.0}% at first, {:.0}% at last",
            100.0 * most(|it| it.share_at_first),
            -100.0 * most(|it| -it.share_at_last)
        ),
        Trouble::AllButOne => format!("{:.1} s", most(|it| it.last_failure)),
        _ => format!(
            "{success:.1}%, {:.1}×, {:.1}%",
            most(|it| it.p99_over_calm),
            100.0 * most(|it| it.to_the_bad)
        ),
    }
}

fn row(trouble: Trouble) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let cases = [2, 5, 50]
        .into_iter()
        .flat_map(|replicas| [1, 20].map(|clients| Case { trouble, replicas, clients }));
    let all = Vec::from_iter(cases.map(|case| runtime.block_on(each_balancer(case))));
    let cells =
        [0, 1, 2, 3].map(|index| cell(trouble, &Vec::from_iter(all.iter().map(|it| it[index]))));
    format!("| {trouble:?} | {} |", cells.join(" | "))
}

fn main() {
    println!(
        "| The worst of six set-ups | resilient | round robin | tower `PeakEwma` | tower `PendingRequests` |\n|---|--:|--:|--:|--:|"
    );
    for row in TROUBLES.map(|trouble| std::thread::spawn(move || row(trouble))) {
        println!("{}", row.join().unwrap());
    }
}
