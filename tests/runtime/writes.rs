//! The record of writes, and how retries and hedges obey it.

use std::cell::RefCell;

use futures_util::{FutureExt, StreamExt, stream};
use resilient::{Classify, attempt, report, write};

use crate::prelude::*;

pub const REFUSED: Fault = Fault::Judged(Verdict::failure().retry().not_applied());

pub fn line() -> Policy {
    recognize_faults();
    Policy::new().timeout(secs(1)).retries(3)
}

/// How often the policy runs the body.
pub async fn runs(policy: Policy, body: impl AsyncFn() -> Result<(), Fault>) -> usize {
    let attempts = Attempts::default();
    let counted = || {
        attempts.start();
        body()
    };
    drop(policy.call(counted).await);
    attempts.count()
}

#[resilient(timeout = "500ms", idempotent = false)]
pub async fn pay(takes: Duration, result: Result<(), Fault>) -> Result<(), Fault> {
    after(takes, result).await
}

#[tokio::test(start_paused = true)]
async fn a_nested_write_stops_its_callers_retries_however_it_ended() {
    let timed_out = async || pay(secs(9), Ok(())).await;
    let then_a_failure = async || pay(ms(1), Ok(())).await.and(after(ms(1), Err(DOWN)).await);
    let dropped = async || {
        drop(started(pay(ms(9), Ok(()))).await);
        Err(REFUSED)
    };
    let forgotten = async || {
        std::mem::forget(started(pay(ms(9), Ok(()))).await);
        Err(REFUSED)
    };
    let deep = async || line().call(|| async { line().call(then_a_failure).await }).await;
    for policy in [line(), line().persist(true), line().retry_nested(true).no_budget()] {
        assert_eq!(runs(policy.clone(), timed_out).await, 1);
        assert_eq!(runs(policy.clone(), then_a_failure).await, 1);
        assert_eq!(runs(policy.clone(), dropped).await, 1);
        assert_eq!(runs(policy.clone(), forgotten).await, 1);
        assert_eq!(runs(policy.clone(), deep).await, 1);
        assert_eq!(runs(policy, async || pay(ms(1), Err(REFUSED)).await).await, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn idempotent_true_repeats_a_write_and_hides_it_from_callers() {
    let then_fail = async || pay(ms(1), Ok(())).await.and(Err(DOWN));
    assert_eq!(runs(line().idempotent(true), then_fail).await, 4);
    let search = Policy::new().idempotent(true);
    assert_eq!(runs(line(), async || search.call(then_fail).await).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_body_is_retried_until_its_write_begins() {
    let commit = |takes, result| write(after(takes, result));
    let unpolled = async || {
        let _commit = commit(ms(1), Ok(()));
        after(secs(9), Ok(())).await
    };
    assert_eq!(runs(line(), unpolled).await, 4);
    assert_eq!(runs(line(), async || commit(secs(9), Ok(())).await).await, 1);
    assert_eq!(runs(line(), async || commit(ms(1), Err(DOWN)).await).await, 1);
    assert_eq!(runs(line(), async || commit(ms(1), Ok(())).await.and(Err(REFUSED))).await, 1);
    let free = Fault::Judged(Verdict::healthy().free());
    assert_eq!(runs(line(), async || commit(ms(1), Err(free.clone())).await).await, 1);
    for policy in [line(), line().idempotent(false)] {
        assert_eq!(runs(policy, async || commit(ms(1), Err(REFUSED)).await).await, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn another_steps_refusal_does_not_take_a_write_back() {
    let breaker = owned(BreakerConfig::new());
    breaker.set_mode(Mode::ForcedOpen);
    let lose_the_reply = async || drop(write(after(ms(1), Err(DOWN))).await);
    let after_a_wait = async || {
        lose_the_reply().await;
        after(ms(1), Err(REFUSED)).await
    };
    let from_a_call = async || {
        lose_the_reply().await;
        call(&breaker, ms(1), Ok(())).await
    };
    let from_a_breaker = async || {
        lose_the_reply().await;
        Ok(breaker.try_acquire().map(drop)?)
    };
    let from_a_write = async || {
        lose_the_reply().await;
        write(async { Err(REFUSED) }).await
    };
    let from_a_retry = async || {
        let attempts = Attempts::default();
        let step = || after(ms(1), Err(if attempts.start() == 1 { DOWN } else { REFUSED }));
        write(line().call(step)).await
    };
    let eager = || line().retry_nested(true);
    assert_eq!(runs(eager(), after_a_wait).await, 1);
    assert_eq!(runs(eager(), from_a_call).await, 1);
    assert_eq!(runs(eager(), from_a_breaker).await, 1);
    assert_eq!(runs(eager(), from_a_write).await, 1);
    assert_eq!(runs(eager(), from_a_retry).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_a_write_is_not_taken_back_by_a_nested_call() {
    let breaker = owned(BreakerConfig::new());
    breaker.set_mode(Mode::ForcedOpen);
    let refused = || {
        let breaker = breaker.clone();
        async move { call(&breaker, ms(1), Ok(())).await }
    };
    let unreached = || async { Policy::new().call(|| after(ms(1), Err(REFUSED))).await };
    let returned_later = async || {
        let result = unreached().await;
        after(ms(1), result).await
    };
    let in_a_task = async || tokio::spawn(deadline::inherit(unreached())).await.unwrap();
    let policy = || line().idempotent(false).retry_nested(true);
    assert_eq!(runs(policy(), refused).await, 1);
    assert_eq!(runs(policy(), unreached).await, 1);
    assert_eq!(runs(policy(), returned_later).await, 1);
    assert_eq!(runs(policy(), in_a_task).await, 1);
    assert_eq!(runs(policy(), async || tokio::spawn(refused()).await.unwrap()).await, 1);
    assert_eq!(runs(policy(), async || Ok(breaker.try_acquire().map(drop)?)).await, 1);
    assert!(report(policy().call(refused)).await.1.may_have_written());

    let after_a_read = async || Policy::new().call(|| after(ms(1), Ok(()))).await.and(Err(REFUSED));
    assert_eq!(runs(policy(), after_a_read).await, 4);
}

#[tokio::test(start_paused = true)]
async fn only_the_verdict_on_its_own_error_takes_a_write_back() {
    use std::io::{Error, ErrorKind::ConnectionRefused, ErrorKind::ConnectionReset};

    #[derive(Clone, Copy, Debug, thiserror::Error, Classify)]
    #[error("no answer")]
    enum Labelled {
        #[classify(failure, retry)]
        Lost,
        #[classify(failure, retry, not_applied)]
        Unsent,
    }

    #[derive(Classify)]
    #[classify(failure, retry, not_applied)]
    struct NoError;

    async fn runs_beside_a_refusal<E: 'static>(error: impl Fn() -> E) -> usize {
        let body = async || {
            let commit = write(sleep(ms(2)).map(|()| Err::<(), _>(error())));
            tokio::join!(after(ms(1), Err(REFUSED)), commit).0
        };
        runs(line(), body).await
    }

    for (labelled, kind, fault, runs) in [
        (Labelled::Lost, ConnectionReset, DOWN, 1),
        (Labelled::Unsent, ConnectionRefused, REFUSED, 4),
    ] {
        let each = [
            runs_beside_a_refusal(|| labelled).await,
            runs_beside_a_refusal(|| Error::from(kind)).await,
            runs_beside_a_refusal(|| fault.clone()).await,
            runs_beside_a_refusal(|| anyhow::Error::new(labelled).context("paying")).await,
            runs_beside_a_refusal(|| Box::<dyn std::error::Error>::from(labelled)).await,
            runs_beside_a_refusal(|| Box::<dyn std::error::Error + Send + Sync>::from(labelled))
                .await,
        ];
        assert_eq!(each, [runs; 6]);
    }
    assert_eq!(runs_beside_a_refusal(|| NoError).await, 4);
    assert_eq!(runs_beside_a_refusal(|| anyhow::anyhow!("no answer")).await, 1);
    assert_eq!(runs_beside_a_refusal(|| eyre::Report::new(Labelled::Lost)).await, 1);
    assert_eq!(runs_beside_a_refusal(|| "no answer").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_shared_write_that_another_call_began_cancels_none_of_this_attempts() {
    let shared = pay(ms(9), Err(REFUSED)).boxed().shared();
    let _first_caller = started(shared.clone()).await;
    let body = async || {
        pay(ms(1), Ok(())).await?;
        shared.clone().await
    };
    assert_eq!(runs(line(), body).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_reads_its_id_is_a_write_for_its_callers_only() {
    let outer = || line().retry_nested(true).timeout(secs(99));
    for inner in [line(), line().idempotent(true)] {
        let ids = RefCell::new(Vec::new());
        let body = || async {
            let own = attempt().unwrap();
            let read_further_in = || async {
                ids.borrow_mut().push(own.call_id());
                Err(DOWN)
            };
            Policy::new().call(read_further_in).await
        };
        assert_eq!(runs(outer(), async || inner.call(body).await).await, 1);
        assert_eq!(ids.take().len(), 4);
    }
    let reads_its_number =
        || async { attempt().filter(|it| it.number() > 9).map(drop).ok_or(DOWN) };
    assert_eq!(runs(outer(), async || line().call(reads_its_number).await).await, 4);
}

#[tokio::test(start_paused = true)]
async fn no_hedge_starts_beside_a_write_unless_the_call_is_idempotent() {
    let hedged = || Policy::new().hedge(ms(10));
    let slow_write = async || write(after(ms(50), Ok(()))).await;
    let with_its_id = || async { after(ms(50), Ok(_ = attempt().unwrap().call_id())).await };
    assert_eq!(runs(hedged(), slow_write).await, 1);
    assert_eq!(runs(hedged(), async || line().call(with_its_id).await).await, 1);
    assert_eq!(runs(hedged(), with_its_id).await, 2);
    assert_eq!(runs(hedged().idempotent(true), slow_write).await, 2);
    assert_eq!(runs(hedged(), async || line().idempotent(true).call(slow_write).await).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_opening_wrote_is_not_opened_again() {
    for (policy, openings) in [(line(), 1), (line().idempotent(true), 4)] {
        let attempts = Attempts::default();
        let open = |()| async {
            attempts.start();
            write(after(ms(1), Ok(()))).await.map(|()| stream::iter([Err::<(), _>(DOWN)]))
        };
        assert_eq!(policy.resume((), open, |(), ()| {}).collect::<Vec<_>>().await, [Err(DOWN)]);
        assert_eq!(attempts.count(), openings);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_a_write_holds_back_is_logged_once() {
    let (logs, policy) = (Logs::capture(), line().name("check_out"));
    let warnings = || logs.with("WARN").into_iter().filter(|line| line.contains("a write"));
    runs(policy.clone(), async || pay(ms(1), Err(NOT_FOUND)).await).await;
    runs(line().idempotent(false), async || Err(DOWN)).await;
    assert_eq!(warnings().count(), 0);
    for _ in 0..3 {
        runs(policy.clone(), async || pay(ms(1), Err(DOWN)).await).await;
    }
    let [line] = &warnings().collect::<Vec<_>>()[..] else { panic!("{:?}", logs.with("")) };
    assert!(line.contains("check_out") && !line.to_lowercase().contains("idempoten"), "{line}");
}

#[tokio::test(start_paused = true)]
async fn a_report_says_whether_the_call_may_have_written() {
    let wrote = async |policy: Policy, result: Result<(), Fault>| {
        let call = policy.call(|| write(after(ms(1), result.clone())));
        report(call).await.1.may_have_written()
    };
    assert!(wrote(line(), Ok(())).await && wrote(line(), Err(DOWN)).await);
    assert!(!wrote(line(), Err(REFUSED)).await && !wrote(line().idempotent(true), Ok(())).await);
    assert!(!report(line().call(|| after(ms(1), Err(DOWN)))).await.1.may_have_written());
}

#[test]
fn a_verdict_tells_its_delay_and_whether_it_was_applied() {
    assert!(REFUSED.classify().is_not_applied() && !DOWN.classify().is_not_applied());
    let delays = [Verdict::ignored().retry_after(ms(250)), DOWN.classify()].map(|it| it.delay());
    assert_eq!(delays, [Some(ms(250)), None]);
}

#[tokio::test(start_paused = true)]
async fn a_call_s_id_has_128_random_bits() {
    let mut seen = 0;
    for _ in 0..64 {
        let id = || async { Ok::<_, Fault>(resilient::attempt().unwrap().call_id()) };
        seen |= Policy::new().call(id).await.unwrap();
    }
    assert_eq!(seen, u128::MAX);
}
