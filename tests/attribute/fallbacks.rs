use resilient::{Breaker, Cause, deadline, report};

use crate::prelude::*;

struct Shop {
    breaker: Breaker,
    asked: Vec<&'static str>,
}

type Answer = Result<String, Fault>;

impl Shop {
    #[resilient(timeout = "1s", breaker = &self.breaker, classify = |result| match result {
        Ok(text) if text.is_empty() => Verdict::failure(),
        Ok(_) => Verdict::healthy(),
        Err(fault) => fault.classify(),
    })]
    #[fallback(Self::replica, on = open)]
    #[fallback(spare, on = busy)]
    #[fallback(|cause| explain(cause), on = failure)]
    #[fallback(echo(&format!("late {id}")), on = timeout)]
    #[fallback(Err(DOWN))]
    async fn get(&mut self, id: u8, answer: Option<Answer>) -> Answer {
        match answer {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }

    async fn replica(&mut self, id: u8, _: Option<Answer>) -> Answer {
        self.asked.push("replica");
        Ok(format!("replica {id}"))
    }
}

fn spare(id: u8, _: Option<Answer>) -> Answer {
    Ok(format!("spare {id}"))
}

async fn explain(cause: Cause<String, Fault>) -> Answer {
    Ok(if matches!(cause, Cause::BadValue(_)) { "bad value" } else { "failed" }.into())
}

async fn echo(text: &str) -> Answer {
    yield_now().await;
    Ok(text.into())
}

#[tokio::test(start_paused = true)]
async fn the_first_fallback_whose_on_matches_answers() {
    let breaker = Breaker::new("shop", BreakerConfig::new().max_concurrent(1)).unwrap();
    let mut shop = Shop { breaker: breaker.clone(), asked: Vec::new() };
    assert_eq!(send(shop.get(1, Some(Ok("fresh".into())))).await.unwrap(), "fresh");
    assert_eq!(
        shop.get(1, Some(Err(NOT_FOUND))).await,
        Err(NOT_FOUND),
        "a healthy error is not hidden"
    );
    assert_eq!(shop.get(1, Some(Err(DOWN))).await.unwrap(), "failed");
    assert_eq!(shop.get(1, Some(Ok(String::new()))).await.unwrap(), "bad value");
    assert_eq!(shop.get(1, None).await.unwrap(), "late 1");
    assert_eq!(deadline::within(ms(5), shop.get(1, None)).await.unwrap(), Err(DOWN));
    let _permit = breaker.try_acquire().unwrap();
    assert_eq!(shop.get(2, None).await.unwrap(), "spare 2");
    breaker.set_mode(Mode::ForcedOpen);
    assert_eq!(shop.get(3, None).await.unwrap(), "replica 3");
    assert_eq!(shop.asked, ["replica"]);
}

#[tokio::test(start_paused = true)]
async fn every_attempt_runs_and_is_recorded_before_one_fallback() {
    #[resilient(retries = 3, breaker = "db", fallback = fell_back.fail(NOT_FOUND))]
    async fn query(attempts: &Attempts, fell_back: &Attempts) -> Result<(), Fault> {
        attempts.fail(DOWN).await
    }

    let (_guard, attempts, fell_back) = (isolate(), Attempts::default(), Attempts::default());
    assert_eq!(query(&attempts, &fell_back).await, Err(NOT_FOUND));
    assert_eq!(
        (attempts.count(), fell_back.count(), resilient::breaker("db").stats().window().failed()),
        (4, 1, 4)
    );
}

#[tokio::test(start_paused = true)]
async fn any_takes_healthy_errors_and_an_unmatched_bad_value_is_returned() {
    #[resilient(timeout = "1s")]
    #[fallback(Ok(0), on = any)]
    async fn find() -> Result<u8, Fault> {
        Err(NOT_FOUND)
    }
    #[resilient(timeout = "1s", classify = |_| Verdict::failure())]
    #[fallback(Ok(0), on = timeout)]
    async fn rejected() -> Result<u8, Fault> {
        Ok(7)
    }

    assert_eq!((find().await, rejected().await), (Ok(0), Ok(7)));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_runs_under_the_caller_s_deadline_and_needs_no_conversion() {
    struct Unconvertible;

    #[resilient(deadline = "1s", fallback = async { Ok(deadline::remaining()) })]
    async fn hang() -> Result<Option<std::time::Duration>, Unconvertible> {
        std::future::pending().await
    }

    assert!(
        matches!(deadline::within(secs(5), hang()).await, Ok(Ok(left)) if left == Some(secs(4)))
    );
}

#[tokio::test(start_paused = true)]
async fn a_report_tells_of_fallbacks_that_shaped_the_answer() {
    #[resilient(fallback = Ok(()))]
    async fn inner(works: bool) -> Result<(), Fault> {
        if works { Ok(()) } else { Err(DOWN) }
    }
    #[resilient(retries = 1)]
    async fn outer(attempts: &Attempts, falls_back_on: usize) -> Result<(), Fault> {
        let attempt = attempts.start();
        inner(attempt != falls_back_on).await?;
        yield_now().await;
        if attempt == 1 { Err(DOWN) } else { Ok(()) }
    }

    let (first, second) = (Attempts::default(), Attempts::default());
    let ((_, discarded), ((_, used), around)) =
        tokio::join!(report(outer(&first, 1)), report(report(outer(&second, 2))));
    assert_eq!([discarded.fell_back(), used.fell_back(), around.fell_back()], [false, true, true]);
    assert_eq!(used.stale_age(), None);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_is_dropped_has_not_shaped_the_answer() {
    #[resilient(fallback = std::future::pending())]
    async fn hangs_in_its_fallback() -> Result<(), Fault> {
        Err(DOWN)
    }

    let (_, seen) = report(tokio::time::timeout(secs(1), hangs_in_its_fallback())).await;
    assert!(!seen.fell_back());
}
