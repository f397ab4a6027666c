//! What happened to one set-up's callers.

use std::ops::Range;
use std::sync::Mutex;

use resilient::{State, Transition};
use tokio::time::Instant;

/// When the lock is taken, when it is released, and when the last caller arrives, in seconds.
#[derive(Clone, Copy)]
pub struct Timeline {
    pub stall: u64,
    pub recovery: u64,
    pub end: u64,
}

struct Call {
    arrived: f64,
    took: f64,
    succeeded: bool,
}

#[derive(Default)]
struct Seen {
    calls: Vec<Call>,
    waiters: u32,
    /// The number of waiters after each change, with its time.
    waiters_over_time: Vec<(f64, u32)>,
}

pub struct Record {
    pub name: &'static str,
    pub timeline: Timeline,
    breaker: Option<&'static str>,
    start: Instant,
    seen: Mutex<Seen>,
}

pub struct Waiter<'a>(&'a Record);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.count_waiters(-1);
    }
}

impl Record {
    pub fn new(
        name: &'static str,
        breaker: Option<&'static str>,
        start: Instant,
        timeline: Timeline,
    ) -> Self {
        Self { name, timeline, breaker, start, seen: Mutex::default() }
    }

    pub fn waiter(&self) -> Waiter<'_> {
        self.count_waiters(1);
        Waiter(self)
    }

    fn count_waiters(&self, change: i32) {
        let seen = &mut *self.seen.lock().unwrap();
        seen.waiters = seen.waiters.saturating_add_signed(change);
        seen.waiters_over_time.push((self.start.elapsed().as_secs_f64(), seen.waiters));
    }

    /// Latency runs from when the caller was due, so a late start counts against it.
    pub fn call(&self, arrived: Instant, succeeded: bool) {
        let took = arrived.elapsed().as_secs_f64();
        let arrived = (arrived - self.start).as_secs_f64();
        self.seen.lock().unwrap().calls.push(Call { arrived, took, succeeded });
    }

    pub fn most_waiters(&self, seconds: Range<f64>) -> u32 {
        let changes = &self.seen.lock().unwrap().waiters_over_time;
        let [from, to] =
            [seconds.start, seconds.end].map(|edge| changes.partition_point(|(at, _)| *at < edge));
        changes[from.saturating_sub(1)..to].iter().map(|(_, waiters)| *waiters).max().unwrap_or(0)
    }

    fn arrivals<T>(&self, seconds: Range<f64>, figure: impl Fn(&Call) -> T) -> Vec<T> {
        self.seen
            .lock()
            .unwrap()
            .calls
            .iter()
            .filter(|call| seconds.contains(&call.arrived))
            .map(figure)
            .collect()
    }

    /// In seconds, over the callers that arrived then, answered or not.
    pub fn p99(&self, seconds: Range<f64>) -> f64 {
        let mut latencies = self.arrivals(seconds, |call| call.took);
        latencies.sort_by(f64::total_cmp);
        latencies.get(latencies.len() * 99 / 100).copied().unwrap_or(0.0)
    }

    fn success_percent(&self, seconds: Range<f64>) -> f64 {
        let successes = self.arrivals(seconds, |call| call.succeeded);
        100.0 * successes.iter().filter(|succeeded| **succeeded).count() as f64
            / successes.len() as f64
    }

    /// The start of the first whole second after the lock in which 99% of callers succeed within
    /// 250 ms.
    fn recovered_at(&self) -> Option<f64> {
        let tenths = self.timeline.recovery * 10..=(self.timeline.end - 1) * 10;
        tenths.map(|tenth| tenth as f64 / 10.0).find(|&at| {
            self.success_percent(at..at + 1.0) >= 99.0 && self.p99(at..at + 1.0) <= 0.25
        })
    }
}

pub fn print_heading(records: &[&Record]) {
    println!(
        "  s  database{}",
        records.iter().map(|record| format!("{:>24}", record.name)).collect::<String>()
    );
}

pub fn print_progress(records: &[&Record], second: u64) {
    let Timeline { stall, recovery, .. } = records[0].timeline;
    let cells = records.iter().map(|record| {
        let state = record
            .breaker
            .map(|name| resilient::breaker(name).state())
            .filter(|state| *state != State::Closed);
        let state = state.map_or(String::new(), |state| format!("({state}) "));
        format!("{:>24}", format!("{state}{}", record.seen.lock().unwrap().waiters))
    });
    let phase = if (stall + 1..=recovery).contains(&second) { "locked" } else { "healthy" };
    println!("{second:>3}  {phase:<8}{}", cells.collect::<String>());
}

pub fn print_table(records: &[&Record], transitions: &[Transition]) {
    println!(
        "\n| Set-up                | Most waiters | Opened after | p99 in the stall | Slowest | Recovered after | Success before | Success once recovered |"
    );
    println!(
        "|-----------------------|-------------:|-------------:|-----------------:|--------:|----------------:|---------------:|-----------------------:|"
    );
    for record in records {
        let [stall, recovery, end] =
            [record.timeline.stall, record.timeline.recovery, record.timeline.end]
                .map(|at| at as f64);
        let opened = transitions
            .iter()
            .find(|change| Some(change.breaker()) == record.breaker && change.to() == State::Open);
        let opened = opened.map_or("-".into(), |change| {
            format!("{:.1} s", (change.at() - record.start).as_secs_f64() - stall)
        });
        let (recovered, success_after) = match record.recovered_at() {
            Some(at) => (
                format!("{:.1} s", at - recovery),
                format!("{:.2}%", record.success_percent(at + 1.0..end)),
            ),
            None => (format!("over {} s", end - recovery), "-".into()),
        };
        println!(
            "| {:<21} | {:>12} | {opened:>12} | {:>14.3} s | {:>5.1} s | {recovered:>15} | {:>13.2}% | {success_after:>22} |",
            record.name,
            record.most_waiters(0.0..f64::INFINITY),
            record.p99(stall..recovery),
            record.arrivals(0.0..end, |call| call.took).into_iter().fold(0.0, f64::max),
            // The callers of the last moments before the lock are caught by it.
            record.success_percent(0.0..stall - 0.1),
        );
    }
}
