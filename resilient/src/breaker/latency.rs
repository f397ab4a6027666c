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
fn bucket_of(micros: u32) -> usize {
    let shift = (micros | 8).ilog2() - 3;
    (shift * 8 + (micros >> shift)) as usize
}

fn middle_of(bucket: usize) -> Duration {
    let shift = (bucket / 8).saturating_sub(1);
    let lowest = ((bucket - shift * 8) as u64) << shift;
    Duration::from_micros(lowest + (1 << shift) / 2)
}

/// The counts as they stood when each of the last two generations began.
#[derive(Debug)]
struct Generations {
    /// Empty stands for zeros, so that a breaker with few calls takes little memory.
    previous: Vec<u64>,
    current: Vec<u64>,
    since: Tick,
}

#[derive(Debug)]
pub(crate) struct Latency {
    counts: Counters<BUCKETS>,
    generations: Mutex<Generations>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Percentiles {
    pub(crate) calls: u64,
    pub(crate) p50: Duration,
    pub(crate) p99: Duration,
}

impl Latency {
    pub(crate) fn new(since: Tick) -> Self {
        let generations = Generations { current: Vec::new(), previous: Vec::new(), since };
        Self { counts: Counters::new(Spread::PerThread), generations: Mutex::new(generations) }
    }

    #[inline]
    pub(crate) fn add(&self, latency: Nanos) {
        let micros = (latency / 1_000).try_into().unwrap_or(u32::MAX);
        self.counts.increment(bucket_of(micros));
    }

    /// How many latencies it has ever been given.
    pub(crate) fn total(&self) -> u64 {
        self.counts.all().iter().sum()
    }

    pub(crate) fn read(&self, now: Tick) -> Option<Percentiles> {
        let mut generations = self.generations.lock().unwrap_or_else(PoisonError::into_inner);
        let Generations { current, previous, since } = &mut *generations;
        let total = self.counts.all();
        let in_current = total.iter().sum::<u64>() - current.iter().sum::<u64>();
        if now.since(*since) >= GENERATION_AGE && in_current >= GENERATION_CALLS {
            *previous = std::mem::replace(current, total.into());
            *since = now;
        }

        let counts = || {
            total
                .iter()
                .zip(previous.iter().chain(std::iter::repeat(&0)))
                .map(|(total, before)| total - before)
        };
        let calls: u64 = counts().sum();
        let percentile = |percent: u64| {
            let rank = (calls * percent).div_ceil(100).max(1);
            let mut seen = 0;
            let bucket = counts().position(|count| {
                seen += count;
                seen >= rank
            });
            bucket.map(middle_of)
        };
        Some(Percentiles { calls, p50: percentile(50)?, p99: percentile(99)? })
    }
}
