//! Recent latency percentiles, in fixed memory.

use std::sync::Mutex;
use std::sync::PoisonError;
use std::time::Duration;

use crate::base::counters::{Counters, Spread};
use crate::base::time::{Nanos, SECOND, Tick};

/// Eight buckets for each doubling of microseconds up to 2³², or 71 minutes. The middle of a bucket
/// is within 7% of anything in it.
const BUCKETS: usize = 240;

/// A generation is retired once it is both this old and this large, so the figures follow a busy
/// service within two minutes, and a quiet one's p99 still rests on enough calls.
const GENERATION_AGE: Nanos = 60 * SECOND;
const GENERATION_CALLS: u64 = 1_000;

#[inline]
fn bucket_of(latency: Nanos) -> usize {
    let micros = u32::try_from(latency / 1_000).unwrap_or(u32::MAX);
    let shift = (micros | 8).ilog2() - 3;
    (shift * 8 + (micros >> shift)) as usize
}

/// In microseconds.
fn start_of(bucket: usize) -> u64 {
    let shift = (bucket / 8).saturating_sub(1);
    ((bucket - shift * 8) as u64) << shift
}

fn middle_of(bucket: usize) -> Duration {
    Duration::from_micros((start_of(bucket) + start_of(bucket + 1)) / 2)
}

/// A hedge must follow a change in latency much sooner, and can do with fewer calls.
const HEDGE_GENERATION_AGE: Nanos = 2 * SECOND;
const HEDGE_GENERATION_CALLS: u64 = 500;
const CALLS_FOR_A_HEDGE: u64 = 100;
/// After this many hedges without a win, one is sent in each gap until one wins.
const FRUITLESS_HEDGES: u32 = 12;
const FRUITLESS_HEDGE_GAP: Nanos = SECOND;
const HEDGE_REFRESH: Nanos = SECOND / 10;

/// The counts as they stood when each of the last two generations began.
#[derive(Debug, Default)]
struct Generations {
    /// Empty stands for zeros, so that a breaker with few calls takes little memory.
    previous: Vec<u64>,
    current: Vec<u64>,
    since: Tick,
}

impl Generations {
    /// The counts of the last two generations, given those of all time.
    fn recent(&mut self, total: [u64; BUCKETS], (age, calls): (Nanos, u64), now: Tick) -> Recent {
        let in_current = total.iter().sum::<u64>() - self.current.iter().sum::<u64>();
        if now.since(self.since) >= age && in_current >= calls {
            self.previous = std::mem::replace(&mut self.current, total.into());
            self.since = now;
        }
        Recent(std::array::from_fn(|bucket| {
            total[bucket] - self.previous.get(bucket).unwrap_or(&0)
        }))
    }
}

#[derive(Debug)]
struct Recent([u64; BUCKETS]);

impl Recent {
    fn calls(&self) -> u64 {
        self.0.iter().sum()
    }

    fn bucket_at(&self, percent: u64) -> Option<usize> {
        let rank = (self.calls() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        self.0.iter().position(|count| {
            seen += count;
            seen >= rank
        })
    }
}

#[derive(Debug)]
struct ForHedges {
    /// The hedges sent since one last won, and when the last was.
    fruitless: u32,
    last_sent: Tick,
    /// Attempts that lost would have taken at least this long. Without them, hedging would hide the
    /// slow tail, the percentile would fall, and ever more calls would be hedged.
    outrun: [u64; BUCKETS],
    generations: Generations,
    recent: Recent,
    refreshed: Tick,
}

#[derive(Debug)]
pub(crate) struct Latency {
    counts: Counters<BUCKETS>,
    generations: Mutex<Generations>,
    for_hedges: Mutex<Option<Box<ForHedges>>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Percentiles {
    pub(crate) calls: u64,
    pub(crate) p50: Duration,
    pub(crate) p99: Duration,
}

impl Latency {
    pub(crate) fn new(since: Tick) -> Self {
        let generations = Mutex::new(Generations { since, ..Generations::default() });
        Self { counts: Counters::new(Spread::PerThread), generations, for_hedges: Mutex::new(None) }
    }

    #[inline]
    pub(crate) fn add(&self, latency: Nanos) {
        self.counts.increment(bucket_of(latency));
    }

    /// How many latencies it has ever been given.
    pub(crate) fn total(&self) -> u64 {
        self.counts.all().iter().sum()
    }

    /// How many latencies have ever been under each of a few bounds, in microseconds, and how many there have
    /// been.
    pub(crate) fn histogram(&self) -> (Vec<(u64, u64)>, u64) {
        let counts = self.counts.all();
        let bounds = (bucket_of(512_000)..=bucket_of(68 * SECOND)).step_by(4);
        (bounds.map(|at| (start_of(at), counts[..at].iter().sum())).collect(), counts.iter().sum())
    }

    pub(crate) fn read(&self, now: Tick) -> Option<Percentiles> {
        let mut generations = self.generations.lock().unwrap_or_else(PoisonError::into_inner);
        let recent = generations.recent(self.counts.all(), (GENERATION_AGE, GENERATION_CALLS), now);
        let [p50, p99] = [50, 99].map(|percent| recent.bucket_at(percent).map(middle_of));
        Some(Percentiles { calls: recent.calls(), p50: p50?, p99: p99? })
    }

    pub(crate) fn add_outrun(&self, latency: Nanos) {
        self.with_hedges(|hedges| {
            hedges.outrun[bucket_of(latency)] += 1;
            hedges.fruitless = 0;
        });
    }

    /// Behind a queue a hedge never wins, and only makes the queue grow faster.
    pub(crate) fn is_hedging_futile(&self, now: Tick) -> bool {
        self.with_hedges(|hedges| {
            hedges.fruitless >= FRUITLESS_HEDGES
                && now.since(hedges.last_sent) < FRUITLESS_HEDGE_GAP
        })
    }

    pub(crate) fn add_hedge(&self, now: Tick) {
        self.with_hedges(|hedges| {
            (hedges.fruitless, hedges.last_sent) = (hedges.fruitless.saturating_add(1), now)
        });
    }

    /// The end of the percentile's bucket, so that a dependency with one steady latency is not hedged.
    pub(crate) fn hedge_delay(&self, percent: u64, now: Tick) -> Option<Nanos> {
        self.with_hedges(|hedges| {
            if now.since(hedges.refreshed) >= HEDGE_REFRESH {
                let succeeded = self.counts.all();
                let total = std::array::from_fn(|bucket| succeeded[bucket] + hedges.outrun[bucket]);
                hedges.recent = hedges.generations.recent(
                    total,
                    (HEDGE_GENERATION_AGE, HEDGE_GENERATION_CALLS),
                    now,
                );
                hedges.refreshed = now;
            }
            let bucket = hedges
                .recent
                .bucket_at(percent)
                .filter(|_| hedges.recent.calls() >= CALLS_FOR_A_HEDGE)?;
            Some(start_of(bucket + 1) * 1_000)
        })
    }

    fn with_hedges<R>(&self, act: impl FnOnce(&mut ForHedges) -> R) -> R {
        let mut hedges = self.for_hedges.lock().unwrap_or_else(PoisonError::into_inner);
        act(hedges.get_or_insert_with(|| {
            let (outrun, recent) = ([0; BUCKETS], Recent([0; BUCKETS]));
            Box::new(ForHedges {
                fruitless: 0,
                last_sent: Tick(0),
                outrun,
                generations: Generations::default(),
                recent,
                refreshed: Tick(0),
            })
        }))
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
