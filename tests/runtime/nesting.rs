use crate::prelude::*;

fn retrying() -> Policy {
    Policy::new().retries(3)
}

/// The attempts at the leaf, and at the top.
async fn layers(policies: [Policy; 3], clean_up: bool) -> (usize, usize) {
    let (leaf, top) = (Attempts::default(), Attempts::default());
    let then_clean_up = async |result| if clean_up { after(ms(1), result).await } else { result };
    let [outer, middle, inner] = policies;
    let result = outer.call(|| async {
        top.start();
        then_clean_up(
            middle
                .call(|| async { then_clean_up(inner.call(|| leaf.fail(DOWN)).await).await })
                .await,
        )
        .await
    });
    assert_eq!(result.await, Err(DOWN));
    (leaf.count(), top.count())
}

#[tokio::test(start_paused = true)]
async fn three_layers_make_four_calls() {
    #[resilient(retries = 3)]
    async fn inner(leaf: &Attempts) -> Result<(), String> {
        leaf.start();
        Err("down".into())
    }
    #[resilient(timeout = "9s", retries = 3)]
    async fn middle(leaf: &Attempts) -> Result<(), String> {
        inner(leaf).await
    }
    #[resilient(retries = 3)]
    async fn outer(leaf: &Attempts) -> Result<(), String> {
        middle(leaf).await
    }

    let leaf = Attempts::default();
    outer(&leaf).await.unwrap_err();
    assert_eq!(leaf.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn three_layers_that_await_clean_up_make_ten() {
    assert_eq!(layers([retrying(), retrying(), retrying()], true).await, (10, 4));
}

#[tokio::test(start_paused = true)]
async fn giving_up_passes_through_a_layer_without_retries() {
    assert_eq!(
        layers([retrying(), Policy::new().timeout(secs(9)), retrying()], false).await,
        (4, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_never_retried_has_not_given_up() {
    let write = retrying().idempotent(false);
    assert_eq!(layers([retrying().idempotent(true), Policy::new(), write], false).await, (4, 4));
}

#[tokio::test(start_paused = true)]
async fn retry_nested_retries_but_the_nested_call_does_not_start_over() {
    assert_eq!(
        layers([retrying().retry_nested(true), Policy::new(), retrying()], false).await,
        (7, 4)
    );
}

#[tokio::test(start_paused = true)]
async fn a_denied_retry_is_giving_up() {
    let _guard = isolate();
    resilient::budget("empty").configure(BudgetConfig::new().reserve(0)).unwrap();
    assert_eq!(
        layers([retrying(), Policy::new(), retrying().budget("empty")], false).await,
        (1, 1)
    );
}

/// How often an outer call runs when it fails straight after `nested`.
async fn outer_runs(nested: impl AsyncFn()) -> usize {
    let attempts = Attempts::default();
    let outer = retrying();
    let result = outer.call(|| async {
        nested().await;
        attempts.fail(DOWN).await
    });
    result.await.unwrap_err();
    attempts.count()
}

#[tokio::test(start_paused = true)]
async fn a_refused_retry_is_giving_up_and_a_refused_first_attempt_is_not() {
    let breaker = owned(BreakerConfig::new());
    let inner = retrying().breaker(&breaker);
    let refused_later = async || {
        let waiting = started(inner.call(|| async { Err::<(), _>(DOWN) })).await;
        breaker.set_mode(Mode::ForcedOpen);
        waiting.await.unwrap_err();
    };
    assert_eq!(outer_runs(refused_later).await, 1);
    assert_eq!(outer_runs(async || drop(inner.call(|| after(ms(1), Ok(()))).await)).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_ends_a_retry_is_giving_up_and_one_that_ends_a_first_attempt_is_not() {
    for (quick_failures, runs) in [(1, 1), (0, 4)] {
        let nested = async || {
            let (inner, attempts) = (retrying().deadline(secs(5)), Attempts::default());
            let attempt = || {
                let takes = if attempts.start() > quick_failures { secs(9) } else { ms(1) };
                after(takes, Err::<(), _>(DOWN))
            };
            inner.call(attempt).await.unwrap_err();
        };
        assert_eq!(outer_runs(nested).await, runs);
    }
}

/// The nested call's fourth attempt would come after 700 ms. Gives whether it was answered, and the attempts of both.
async fn under(outer: Policy, inner: Policy, fault: Fault, lasts_ms: u64) -> (bool, usize, usize) {
    let (top, leaf, inner) = (Attempts::default(), Attempts::default(), inner.jitter(false));
    let request = || async {
        leaf.start();
        after(ms(1), if leaf.elapsed_ms() < lasts_ms { Err(fault.clone()) } else { Ok(()) }).await
    };
    let nested = || (top.start(), inner.call(request)).1;
    (outer.jitter(false).call(nested).await.is_ok(), top.count(), leaf.count())
}

#[tokio::test(start_paused = true)]
async fn a_caller_retries_when_its_own_timeout_has_cut_the_nested_retries_short() {
    let outer = || retrying().timeout(ms(500));
    assert_eq!(under(outer(), retrying(), DOWN, 600).await, (true, 3, 5));
    assert_eq!(under(outer(), retrying(), DOWN, 9_000).await, (false, 4, 6));
}

#[tokio::test(start_paused = true)]
async fn it_does_not_if_that_call_was_in_another_task_or_in_a_write() {
    let outer = retrying().timeout(ms(500)).jitter(false);
    let unsent = Fault::Judged(Verdict::failure().retry().not_applied());
    let nested = || {
        let unsent = unsent.clone();
        async move { retrying().jitter(false).call(|| after(ms(1), Err::<(), _>(unsent.clone()))).await }
    };
    let (spawning, writing) = (Attempts::default(), Attempts::default());
    let in_a_task = || async {
        spawning.start();
        tokio::spawn(resilient::deadline::inherit(nested())).await.unwrap()
    };
    assert!(outer.call(in_a_task).await.is_err());
    assert!(outer.call(|| (writing.start(), resilient::write(nested())).1).await.is_err());
    assert_eq!((spawning.count(), writing.count()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn it_does_not_after_a_deadline_a_peer_s_delay_or_the_last_retry() {
    let outer = || retrying().timeout(ms(500));
    let delayed = Fault::Judged(Verdict::failure().retry_after(ms(300)));
    for (outer, inner, fault) in [
        (retrying().deadline(ms(500)), retrying(), DOWN),
        (outer(), retrying().deadline(ms(400)), DOWN),
        (outer(), retrying(), delayed),
        (outer(), retrying().retries(2), DOWN),
    ] {
        assert_eq!(under(outer, inner, fault, 9_000).await.1, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_was_handled_is_not_giving_up() {
    #[resilient(retries = 1, fallback = Ok(()))]
    async fn with_fallback() -> Result<(), Fault> {
        Err(DOWN)
    }
    #[resilient(timeout = "9s")]
    async fn handles_it() -> Result<(), Fault> {
        retrying().call(|| async { Err(DOWN) }).await.or(Ok(()))
    }

    assert_eq!(outer_runs(async || with_fallback().await.unwrap()).await, 4);
    assert_eq!(outer_runs(async || handles_it().await.unwrap()).await, 4);
    let polling = async || {
        retrying()
            .call_with(|_| Verdict::healthy().retry(), || async { Ok::<_, ()>(()) })
            .await
            .unwrap()
    };
    assert_eq!(outer_runs(polling).await, 4);
}

/// For each attempt of an outer call, how often each of its nested calls ran. All share a budget.
async fn nested_runs(inner: Policy, script: &[&[&[Result<(), Fault>]]]) -> Vec<usize> {
    let (top, runs) = (Attempts::default(), std::cell::RefCell::new(Vec::new()));
    let outer = Policy::new().retries(script.len() as u32 - 1);
    let result = outer.call(|| async {
        for results in script[top.start() - 1] {
            let leaf = Attempts::default();
            drop(
                inner
                    .call(|| {
                        after(ms(1), results[(leaf.start() - 1).min(results.len() - 1)].clone())
                    })
                    .await,
            );
            runs.borrow_mut().push(leaf.count());
        }
        after(ms(1), Err(DOWN)).await
    });
    result.await.unwrap_err();
    runs.into_inner()
}

#[tokio::test(start_paused = true)]
async fn spent_retries_are_barred_in_later_attempts_until_a_call_succeeds() {
    let down: &[_] = &[Err(DOWN)];
    for success in [Ok(()), Err(NOT_FOUND)] {
        let script: &[&[&[_]]] = &[&[down, down], &[down, &[success], down]];
        assert_eq!(nested_runs(retrying(), script).await, [4, 4, 1, 1, 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn any_failure_after_retrying_bars_retries() {
    let down: &[_] = &[Err(DOWN)];
    let then_fatal: &[_] = &[Err(DOWN), Err(Fault::Judged(Verdict::failure()))];
    assert_eq!(nested_runs(retrying(), &[&[then_fatal], &[down]]).await, [2, 1]);
    assert_eq!(nested_runs(retrying(), &[&[&then_fatal[1..]], &[down]]).await, [1, 4]);
}

#[tokio::test(start_paused = true)]
async fn another_budget_or_a_later_call_is_not_barred() {
    let (first, second) = (retrying(), retrying());
    let (top, leaf) = (Attempts::default(), Attempts::default());
    let outer = Policy::new().retries(1);
    let result = outer.call(|| async {
        let inner = if top.start() == 1 { &first } else { &second };
        after(ms(1), inner.call(|| leaf.fail(DOWN)).await).await
    });
    result.await.unwrap_err();
    first.call(|| leaf.fail(DOWN)).await.unwrap_err();
    assert_eq!(leaf.count(), 12);
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_that_is_dropped_while_retrying_does_not_start_over() {
    let (outer, inner) = (retrying().timeout(secs(1)), retrying().backoff(ms(1)));
    let leaf = Attempts::default();
    let slow_failure = || {
        leaf.start();
        after(ms(300), Err(DOWN))
    };
    outer.call(|| inner.call(slow_failure)).await.unwrap_err();
    assert_eq!(leaf.count(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_returns_an_error_has_not_answered() {
    #[resilient(retries = 3)]
    #[fallback(|cause| cause.into_result())]
    async fn inner(leaf: &Attempts) -> Result<(), Fault> {
        leaf.fail(DOWN).await
    }
    #[resilient(retries = 3)]
    #[fallback(after(ms(1), Err(DOWN)))]
    async fn middle(leaf: &Attempts) -> Result<(), Fault> {
        inner(leaf).await
    }

    let (leaf, outer) = (Attempts::default(), retrying());
    outer.call(|| middle(&leaf)).await.unwrap_err();
    assert_eq!(leaf.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn giving_up_on_one_key_leaves_another_its_retries() {
    let _guard = isolate();
    let (top, leaf, outer) =
        (Attempts::default(), Attempts::default(), Policy::new().retries(2).retry_nested(true));
    let from_a_mirror = || async {
        let mirror = retrying().breaker("mirrors").key(["a", "b", "a"][top.start() - 1]);
        mirror.call(|| leaf.fail(DOWN)).await
    };
    outer.call(from_a_mirror).await.unwrap_err();
    assert_eq!(leaf.count(), 4 + 4 + 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_a_nested_write_does_not_repeat_the_write() {
    let (write, read) = (retrying().idempotent(false), retrying());
    let unreached = Fault::Judged(Verdict::failure().retry().not_applied());
    for (first_step, patience, runs) in [(&write, 9, 1), (&write, 1, 1), (&read, 9, 4)] {
        let steps = Attempts::default();
        let check_out = || async {
            steps.start();
            let in_between = read.call(|| async {
                first_step.call(|| after(ms(0), Ok(()))).await?;
                after(ms(5), Ok(())).await
            });
            drop(tokio::time::timeout(ms(patience), in_between).await);
            Err::<(), _>(unreached.clone())
        };
        write.call(check_out).await.unwrap_err();
        assert_eq!(steps.count(), runs);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_last_error_asked_for_a_free_retry_has_not_given_up() {
    let (attempts, inner) = (Attempts::default(), Policy::new().retries(1).no_budget());
    let expired = Fault::Judged(Verdict::healthy().free());
    let attempt =
        || async { Err::<(), _>(if attempts.start() % 2 == 1 { DOWN } else { expired.clone() }) };
    Policy::new().retries(1).call(|| inner.call(attempt)).await.unwrap_err();
    assert_eq!(attempts.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_is_counted_once_whatever_its_nested_calls_on_the_same_breaker_did() {
    let ignored = Err(Fault::Judged(Verdict::ignored()));
    for (inner, outer, counts) in
        [(Ok(()), Ok(()), (1, 0)), (Ok(()), Err(DOWN), (1, 1)), (Err(DOWN), ignored, (0, 2))]
    {
        let breaker = owned(BreakerConfig::classic());
        let policy = Policy::new().breaker(&breaker);
        let middle = || async {
            drop(policy.call(|| after(ms(1), inner.clone())).await);
            after(ms(1), outer.clone()).await
        };
        drop(
            policy
                .call(|| async {
                    policy.call(middle).await.or(if inner.is_ok() {
                        outer.clone()
                    } else {
                        Err(DOWN)
                    })
                })
                .await,
        );
        let total = breaker.stats().total();
        assert_eq!((total.succeeded(), total.failed()), counts, "{inner:?} {outer:?}");
    }
}
