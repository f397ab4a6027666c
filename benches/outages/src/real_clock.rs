//! The peers read the real clock, so all their runs go at once, and are void if the machine lags.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::Contender;
use crate::peers::{self, Excess, PEERS};
use crate::simulation::{Record, Scenario};

/// All of the scenarios at once are more than two cores can keep up with.
const SCENARIOS: [&str; 12] = [
    "load at 1.2 times capacity",
    "3 workers left",
    "10 times slower",
    "600 ms on 20 workers",
    "10 calls a second",
    "55% instant errors",
    "30% never answered",
    "moves 200 ms away",
    "always 550 ms",
    "bursts of 200",
    "refuses",
    "stalls",
];

/// Runs have the same seed, so if they began together, their bursts and allocations would coincide.
const STAGGER: Duration = Duration::from_millis(70);
const TICK: Duration = Duration::from_millis(10);
/// Half of the shortest service time, and a tenth of the timeout.
const MOST_LAG_AT_P99: Duration = Duration::from_millis(10);
const MOST_LAG: Duration = Duration::from_millis(100);

/// Gives the peers, and how late the timers were.
pub fn run(scenarios: &[Scenario]) -> Result<(Vec<Contender>, String), String> {
    let is_chosen = |scenario: &Scenario| SCENARIOS.contains(&scenario.name);
    let chosen: &Vec<_> = &scenarios.iter().filter(|s| is_chosen(s)).cloned().collect();
    assert_eq!(chosen.len(), SCENARIOS.len(), "a scenario has been renamed");
    let length = chosen.iter().map(Scenario::length).fold(0.0, f64::max);
    eprintln!("Running the peers on the real clock, for about {length} s.");
    let [(waiting, mut lags), (shedding, more_lags)] = std::thread::scope(|threads| {
        [Excess::Waits, Excess::IsShed]
            .map(|excess| threads.spawn(move || run_all(chosen, excess, length)))
            .map(|thread| thread.join().unwrap())
    });

    lags.extend(more_lags);
    lags.sort();
    let (p99, worst) = (lags[lags.len() * 99 / 100], lags[lags.len() - 1]);
    let lag = format!("timers were {p99:.1?} late at p99, and {worst:.1?} at worst");
    if p99 > MOST_LAG_AT_P99 || worst > MOST_LAG {
        return Err(format!("the machine is too busy to be fair to the peers: {lag}"));
    }

    let mut both = waiting.into_iter().zip(shedding).map(|(waits, sheds)| vec![waits, sheds]);
    let peers = PEERS.map(|(name, _)| {
        let records =
            scenarios.iter().map(|s| if is_chosen(s) { both.next().unwrap() } else { Vec::new() });
        Contender { name, records: records.collect() }
    });
    Ok((peers.into(), lag))
}

/// The records are by peer, then by scenario.
fn run_all(scenarios: &[Scenario], excess: Excess, length: f64) -> (Vec<Record>, Vec<Duration>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut runs = Vec::new();
    for (_, limiter) in PEERS {
        for scenario in scenarios {
            let (delay, run) =
                (STAGGER * runs.len() as u32, peers::run(scenario.clone(), limiter, excess));
            runs.push(runtime.spawn(async move {
                sleep(delay).await;
                run.await
            }));
        }
    }
    let lags = runtime.spawn(lags(Duration::from_secs_f64(length) + STAGGER * runs.len() as u32));
    let records = runs.into_iter().map(|run| runtime.block_on(run).unwrap()).collect();
    (records, runtime.block_on(lags).unwrap())
}

/// This task waits in the same queue as those that make the calls, so it is as late as they are.
async fn lags(length: Duration) -> Vec<Duration> {
    let (start, mut lags) = (Instant::now(), Vec::new());
    for due in (1..).map(|ticks| start + TICK * ticks).take_while(|due| *due < start + length) {
        sleep_until(due).await;
        lags.push(due.elapsed());
    }
    lags
}
