use crate::prelude::*;

async fn half_open(config: BreakerConfig) -> Breaker {
    let breaker = owned(config.consecutive_failures(1).cooldown(secs(5)));
    feed(&breaker, "F");
    advance(secs(5)).await;
    breaker
}

async fn cooldowns(config: BreakerConfig) -> Vec<u64> {
    let breaker = owned(config.min_calls(1));
    let mut seen = Vec::new();
    for results in ["F", "F", "SF", "F", "F", "SSSF"] {
        feed(&breaker, results);
        let cooldown = breaker.try_acquire().unwrap_err().retry_after().unwrap();
        seen.push(cooldown.as_secs());
        advance(cooldown - ms(1)).await;
        assert_eq!(breaker.state(), State::Open);
        advance(ms(1)).await;
    }
    seen
}

#[tokio::test(start_paused = true)]
async fn the_cooldown_doubles_after_each_failed_probe_unless_it_is_fixed() {
    let config = BreakerConfig::classic;
    assert_eq!(cooldowns(config()).await, [5, 10, 20, 30, 30, 5]);
    assert_eq!(cooldowns(config().cooldown(secs(7))).await, [7; 6]);
    assert_eq!(
        cooldowns(config().cooldown(secs(2)).max_cooldown(secs(9))).await,
        [2, 4, 8, 9, 9, 2]
    );
}

#[tokio::test(start_paused = true)]
async fn a_dropped_probe_frees_its_slot() {
    let breaker = half_open(BreakerConfig::classic().probes(1)).await;
    drop(started(call(&breaker, secs(1), Ok(()))).await);
    call(&breaker, secs(1), Ok(())).await.unwrap();
    assert_eq!((breaker.state(), reason(&breaker)), (State::Closed, Some(Reason::ProbesSucceeded)));
}

#[tokio::test(start_paused = true)]
async fn an_ignored_probe_frees_its_slot_and_closing_empties_the_window() {
    let breaker = half_open(BreakerConfig::classic().probes(2)).await;
    feed(&breaker, "SI");
    assert_eq!((breaker.state(), breaker.stats().window().failed()), (State::HalfOpen, 1));
    feed(&breaker, "S");
    assert_eq!((breaker.state(), breaker.stats().window().failed()), (State::Closed, 0));
}

#[tokio::test(start_paused = true)]
async fn of_a_hundred_callers_only_the_probe_gets_through() {
    let _guard = isolate();
    let breaker = half_open(BreakerConfig::classic().probes(1)).await;
    let mut transitions = resilient::transitions();
    let permits: Vec<_> = (0..100).map(|_| breaker.try_acquire()).collect();
    assert_eq!(permits.iter().filter(|permit| permit.is_ok()).count(), 1);
    assert_eq!(std::iter::from_fn(|| transitions.try_recv()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_admitted_while_closed_does_not_decide_the_probe() {
    let breaker = owned(BreakerConfig::classic().min_calls(1).failure_rate(0.3).probes(1));
    let earlier = [Verdict::healthy(), Verdict::failure()]
        .map(|verdict| (breaker.try_acquire().unwrap(), verdict));
    feed(&breaker, "F");
    advance(secs(5)).await;
    let _probe = breaker.try_acquire().unwrap();
    for (permit, verdict) in earlier {
        permit.record(verdict);
        assert_eq!(breaker.state(), State::HalfOpen);
        assert!(breaker.try_acquire().is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn one_failed_or_slow_probe_reopens_it() {
    for (delay, result) in [(ms(1), Err(DOWN)), (secs(1), Ok(()))] {
        let breaker = half_open(BreakerConfig::classic().slow_calls(secs(1), 1.0)).await;
        assert_eq!(call(&breaker, delay, result.clone()).await, result);
        assert_eq!(breaker.try_acquire().unwrap_err().retry_after(), Some(secs(5)));
        assert_eq!(reason(&breaker), Some(Reason::ProbeFailed));
    }
}

#[tokio::test(start_paused = true)]
async fn not_found_is_a_good_probe() {
    let breaker = half_open(BreakerConfig::classic().probes(1)).await;
    assert_eq!(call(&breaker, ms(1), Err(NOT_FOUND)).await, Err(NOT_FOUND));
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn looking_uses_no_probe() {
    let breaker = half_open(BreakerConfig::classic()).await;
    assert!((0..1_000).all(|_| breaker.state() == State::HalfOpen));
    let permits = [(); 4].map(|()| breaker.try_acquire());
    assert_eq!(permits.each_ref().map(Result::is_ok), [true, true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_probe_gives_up_its_slot_after_a_cooldown_but_still_counts() {
    let breaker = half_open(BreakerConfig::classic().probes(1)).await;
    let stuck = breaker.try_acquire().unwrap();
    advance(secs(5) - ms(1)).await;
    assert!(breaker.try_acquire().is_err());
    advance(ms(1)).await;
    let _second = breaker.try_acquire().unwrap();
    stuck.record(Verdict::healthy());
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn asking_for_fewer_probes_than_have_passed_closes_it() {
    let breaker = half_open(BreakerConfig::classic()).await;
    feed(&breaker, "SS");
    breaker.configure(BreakerConfig::classic().probes(2)).unwrap();
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_call_nested_in_a_probe_is_admitted_and_its_result_is_the_probe_s() {
    for (probes, inner, expected) in
        [(1, Ok(()), State::Closed), (2, Ok(()), State::HalfOpen), (1, Err(DOWN), State::Open)]
    {
        let breaker = half_open(BreakerConfig::classic().probes(probes)).await;
        let outer = || async {
            assert_eq!(call(&breaker, ms(1), inner.clone()).await, inner);
            assert_eq!(breaker.state(), expected);
            Ok::<_, Fault>(())
        };
        Policy::new().breaker(&breaker).call(outer).await.unwrap();
        assert_eq!(breaker.state(), expected, "one result counts once");
    }
}

#[tokio::test(start_paused = true)]
async fn probes_that_learn_nothing_double_the_next_round_until_one_fails() {
    for (config, probes) in [(BreakerConfig::new(), 1), (BreakerConfig::classic(), 3)] {
        let breaker = half_open(config).await;
        let round = || Vec::from_iter((0..99).filter_map(|_| breaker.try_acquire().ok()));
        assert_eq!(round().len(), probes);
        let ignored = round().into_iter().map(|permit| permit.record(Verdict::ignored()));
        assert_eq!(ignored.count(), 2 * probes);

        let mut third = round();
        assert_eq!(third.len(), 4 * probes);
        third.truncate(1);
        assert!(round().is_empty(), "the round is not over");
        third.remove(0).record(Verdict::failure());
        advance(secs(5)).await;
        assert_eq!(round().len(), probes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_refused_as_busy_frees_its_slot() {
    let breaker = owned(BreakerConfig::classic().min_calls(1).probes(1));
    let straggler = breaker.try_acquire().unwrap();
    feed(&breaker, "F");
    breaker.configure(breaker.config().max_concurrent(1)).unwrap();
    advance(secs(5)).await;
    assert_eq!(breaker.try_acquire().unwrap_err().kind(), ErrorKind::Busy);
    drop(straggler);
    feed(&breaker, "S");
    assert_eq!(breaker.state(), State::Closed);
}
