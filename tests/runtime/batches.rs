//! A list of jobs through a trouble, beside backon with the same backoffs and no jitter.

use std::cell::Cell;

use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, stream};

use crate::prelude::*;

const THROTTLED: Fault = Fault::Judged(Verdict::throttled());

/// Each upload takes 100 ms, and each error 2 ms.
#[derive(Clone, Copy)]
struct Batch {
    jobs: usize,
    width: usize,
    retries: u32,
    backoff: Duration,
    /// What a worker takes between two jobs.
    commit: Duration,
    /// Ours, that is.
    jitter: bool,
    /// From a job's number and the time in milliseconds.
    fault: fn(usize, u64) -> Option<Fault>,
}

const UPLOADS: Batch = Batch {
    jobs: 2_000,
    width: 64,
    retries: 3,
    backoff: ms(100),
    commit: ms(0),
    jitter: true,
    fault: |_, _| None,
};

impl Batch {
    async fn upload(self, job: usize, attempts: &Attempts) -> Result<(), Fault> {
        attempts.start();
        match (self.fault)(job, attempts.elapsed_ms()) {
            Some(fault) => after(ms(2), Err(fault)).await,
            None => after(ms(100), Ok(())).await,
        }
    }

    async fn finished(self, call: impl AsyncFn(usize) -> Result<(), Fault>) -> usize {
        let job = async |number| {
            let result = call(number).await;
            if !self.commit.is_zero() {
                sleep(self.commit).await;
            }
            usize::from(result.is_ok())
        };
        let jobs = stream::iter(0..self.jobs).map(job).buffer_unordered(self.width);
        jobs.fold(0, async |sum, one| sum + one).await
    }

    fn policy(self) -> Policy {
        let policy = Policy::new().timeout(secs(1)).retries(self.retries).backoff(self.backoff);
        policy.jitter(self.jitter).breaker(fresh_name())
    }

    async fn ours(self, policy: &Policy) -> usize {
        let attempts = Attempts::default();
        self.finished(async |job| policy.call(|| self.upload(job, &attempts)).await).await
    }

    async fn with_backon(self) -> usize {
        let waits = ExponentialBuilder::new().with_min_delay(self.backoff).with_max_delay(secs(10));
        let (waits, attempts) = (waits.with_max_times(self.retries as usize), Attempts::default());
        self.finished(async |job| (|| self.upload(job, &attempts)).retry(waits).await).await
    }

    /// `by_chance` is how many fewer jobs luck may give either.
    async fn keeps_up(self, by_chance: usize) {
        for seed in 0..5 {
            fastrand::seed(seed);
            let (ours, theirs) = (self.ours(&self.policy()).await, self.with_backon().await);
            println!("{ours} against {theirs}");
            assert!(ours + by_chance >= theirs, "seed {seed}: {ours} against {theirs}");
        }
    }
}

fn down_for<const MS: u64>(_: usize, now: u64) -> Option<Fault> {
    (1_000..1_000 + MS).contains(&now).then_some(DOWN)
}

#[tokio::test(start_paused = true)]
async fn it_keeps_up_through_an_outage_of_any_length() {
    let faults = [down_for::<200>, down_for::<500>, down_for::<1_300>, down_for::<3_000>];
    for fault in faults.into_iter().chain([down_for::<3_400> as _, down_for::<10_000> as _]) {
        Batch { fault, ..UPLOADS }.keeps_up(0).await;
    }
    Batch { fault: down_for::<30_000>, retries: 8, ..UPLOADS }.keeps_up(0).await;
}

#[tokio::test(start_paused = true)]
async fn so_does_a_queue_s_consumer_that_commits_between_jobs() {
    for (width, commit) in [(1, ms(0)), (1, ms(20)), (8, ms(5)), (8, ms(40))] {
        for fault in [down_for::<2_000>, down_for::<20_000>] {
            // So few workers are slow to open the breaker, and until then jitter halves each job's waits.
            Batch { jobs: 400, width, commit, jitter: false, fault, ..UPLOADS }.keeps_up(0).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_keeps_up_while_some_attempts_fail() {
    Batch { fault: |_, _| (fastrand::u8(..5) == 0).then_some(DOWN), ..UPLOADS }.keeps_up(8).await;
    let fault = |_, now| (now > 1_500 && fastrand::bool()).then_some(DOWN);
    Batch { fault, ..UPLOADS }.keeps_up(30).await;
}

#[tokio::test(start_paused = true)]
async fn it_keeps_up_with_a_server_that_throttles_above_a_hundred_a_second() {
    thread_local!(static SERVED: Cell<(u64, u32)> = const { Cell::new((0, 0)) });
    let fault = |_, now| {
        let (second, served) = SERVED.get();
        SERVED.set((now / 1_000, if second == now / 1_000 { served + 1 } else { 1 }));
        (SERVED.get().1 > 100).then_some(THROTTLED)
    };
    Batch { fault, ..UPLOADS }.keeps_up(0).await;
}

#[tokio::test(start_paused = true)]
async fn a_run_of_jobs_that_always_fail_takes_no_others_with_it() {
    let fault = |job, _| (600..700).contains(&job).then_some(DOWN);
    Batch { fault, backoff: secs(1), ..UPLOADS }.keeps_up(0).await;
}

#[tokio::test(start_paused = true)]
async fn it_is_found_beside_a_service_on_the_same_breaker() {
    let batch = Batch { fault: down_for::<5_000>, ..UPLOADS };
    let (policy, attempts) = (batch.policy(), Attempts::default());
    let arrivals = stream::repeat(()).then(|()| sleep(ms(37)));
    let service = arrivals.for_each_concurrent(None, async |()| {
        _ = policy.call(|| batch.upload(0, &attempts)).await;
    });
    let ours = tokio::select! {
        finished = batch.ours(&policy) => finished,
        () = service => unreachable!(),
    };
    let theirs = batch.with_backon().await;
    assert!(ours >= theirs, "{ours} against {theirs}");
}

#[tokio::test(start_paused = true)]
async fn one_that_starts_in_an_old_outage_loses_a_few_jobs_and_not_its_list() {
    let batch = Batch { fault: |_, now| (now < 300).then_some(DOWN), width: 8, ..UPLOADS };
    let (policy, breaker) = (batch.policy(), just_opened(BreakerConfig::new()).await);
    sleep(ms(1_500)).await;
    feed(&breaker, "F");
    assert_eq!(batch.ours(&policy.breaker(&breaker)).await, batch.jobs - 20);
}

#[tokio::test(start_paused = true)]
async fn one_that_starts_in_a_blip_is_not_lost_although_nothing_has_succeeded() {
    for width in [16, 32, 64] {
        let batch = Batch { width, fault: |_, now| (now < 400).then_some(DOWN), ..UPLOADS };
        for seed in 0..10 {
            fastrand::seed(seed);
            let finished = batch.ours(&batch.policy()).await;
            assert!(finished + width >= batch.jobs, "{width} wide, seed {seed}: {finished}");
        }
    }
}
