//! Every kind of trouble, met with no breaker, `classic()`, the default, and six adaptive limiters.
//!
//! `cargo run --release -- chart.svg` prints the tables as Markdown, and draws the chart if given a path.

mod chart;
mod peers;
mod real_clock;
// The tests use parts of it that this does not.
#[allow(dead_code, unused_imports)]
#[path = "../../../tests/support/simulation/mod.rs"]
mod simulation;
mod tables;

use std::error::Error;

use resilient::BreakerConfig;
use simulation::{Record, Scenario};

const SEED: u64 = 1;

struct Contender {
    name: &'static str,
    /// For each scenario, a record for each way in which it was used, or none if it was not run.
    records: Vec<Vec<Record>>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let scenarios = Scenario::table();
    // The peers go first: once any clock has been paused, tokio takes a lock to tell the time.
    let (peers, lag) = real_clock::run(&scenarios)?;
    let ours = [
        ("no breaker", None),
        ("classic", Some(BreakerConfig::classic())),
        ("default", Some(BreakerConfig::new())),
    ];
    let ours = ours.map(|(name, config)| Contender {
        name,
        records: scenarios.iter().map(|scenario| vec![paused(scenario, config.clone())]).collect(),
    });
    let contenders: Vec<_> = ours.into_iter().chain(peers).collect();

    tables::print(&scenarios, &contenders);
    println!("On the real clock, {lag}.");
    std::env::args().nth(1).map_or(Ok(()), |path| chart::draw(&path, &scenarios, &contenders))
}

fn paused(scenario: &Scenario, config: Option<BreakerConfig>) -> Record {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(simulation::run_with(scenario, SEED, config))
}
