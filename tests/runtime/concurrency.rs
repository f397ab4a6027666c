use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn calls_beyond_the_limit_are_refused_at_once_and_not_retried() {
    let breaker = owned(BreakerConfig::new().max_concurrent(2));
    let mut running = vec![breaker.try_acquire().unwrap(), breaker.try_acquire().unwrap()];
    let attempts = Attempts::default();
    let result = Policy::new().breaker(&breaker).retries(3).call(|| attempts.hang()).await;
    assert_eq!(
        (stopped(result), attempts.count(), attempts.elapsed_ms()),
        (Some(ErrorKind::Busy), 0, 0)
    );
    assert_eq!(breaker.stats().in_flight(), 2);

    running.pop();
    call(&breaker, ms(1), Ok(())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_limit_counts_the_calls_already_running() {
    let breaker = owned(BreakerConfig::new());
    let earlier = breaker.try_acquire().unwrap();
    breaker.configure(BreakerConfig::new().max_concurrent(2)).unwrap();
    let _later = breaker.try_acquire().unwrap();
    assert_eq!((breaker.try_acquire().is_err(), breaker.stats().in_flight()), (true, 2));
    drop(earlier);
    assert!(breaker.try_acquire().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_shares_the_slot_but_a_sibling_or_another_breaker_does_not() {
    let [breaker, other] = [(); 2].map(|()| owned(BreakerConfig::new().max_concurrent(1)));
    let _fills_other = other.try_acquire().unwrap();
    let policy = Policy::new().breaker(&breaker);
    let outer = policy.call(|| async {
        assert_eq!(stopped(call(&other, ms(1), Ok(())).await), Some(ErrorKind::Busy));
        call(&breaker, ms(5), Ok(())).await?;
        call(&breaker, ms(5), Ok(())).await
    });
    let (outer, sibling) = tokio::join!(biased; outer, call(&breaker, ms(1), Ok(())));
    assert_eq!((outer, stopped(sibling)), (Ok(()), Some(ErrorKind::Busy)));
    assert_eq!(breaker.stats().in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_wait_holds_no_slot() {
    let breaker = owned(BreakerConfig::new().max_concurrent(1));
    let policy = Policy::new().breaker(&breaker).retries(1);
    let _waiting = started(policy.call(|| async { Err::<(), _>(DOWN) })).await;
    assert!(breaker.try_acquire().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_refusals_lets_the_call_that_has_the_slot_finish() {
    let policy = Policy::new().breaker(owned(BreakerConfig::new().max_concurrent(1)));
    let (holder, (answer, answered)) = (policy.clone(), tokio::sync::watch::channel(false));
    let request = move || {
        let mut answered = answered.clone();
        async move { answered.changed().await.map_err(|_| DOWN) }
    };
    tokio::spawn(async move { holder.call(request).await });
    sleep(ms(1)).await;
    answer.send(true).unwrap();
    let mut refusals = 0;
    while policy.call(|| async { Ok::<_, Fault>(()) }).await.is_err() {
        refusals += 1;
        assert!(refusals < 1_000);
    }
}
