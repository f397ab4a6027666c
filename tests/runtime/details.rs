//! What the log says of a failure, with `log_details` and without.

use std::io;

use futures_util::{StreamExt, stream};
use resilient::Classify;

use crate::prelude::*;

#[derive(Debug, thiserror::Error, Classify)]
#[classify(failure, retry)]
enum Tls {
    #[error("handshake failed")]
    Handshake(#[source] io::Error),
    #[error(transparent)]
    Stopped(#[from] resilient::Error),
}

fn expired() -> Tls {
    Tls::Handshake(io::Error::other("certificate expired"))
}

const WHOLE: &str = r#"error="handshake failed: certificate expired""#;

#[resilient(retries = 1, breaker = "prices", key = host, tenant = "acme", fallback = Ok(0))]
async fn price(host: &str) -> Result<u32, Tls> {
    Err(expired())
}

#[tokio::test(start_paused = true)]
async fn failures_behind_a_fallback_warn_every_thirty_seconds_and_only_details_say_why() {
    let (_guard, logs) = (isolate(), Logs::capture());
    let fail = async || {
        for _ in 0..30 {
            assert_eq!(price("eu.internal").await.unwrap(), 0);
        }
    };
    fail().await;
    assert_eq!(logs.with("WARN resilient: failed").len(), 1);
    assert!(logs.with("WARN resilient: failed")[0].contains("turn on `log_details`"));
    assert!(!logs.with("changed state").is_empty());
    assert!(["certificate", "eu.internal", "acme"].iter().all(|it| logs.with(it).is_empty()));

    for (wait, warnings) in [(29, 1), (1, 2)] {
        advance(secs(wait)).await;
        resilient::breaker("prices").reset();
        price("eu.internal").await.unwrap();
        assert_eq!(logs.with("WARN resilient: failed").len(), warnings);
    }
    resilient::breaker("prices").reset();
    resilient::log_details(true);
    fail().await;
    let warning = &logs.with("WARN resilient: failed")[2];
    assert!(warning.contains(WHOLE) && warning.contains(r#"key="eu.internal""#), "{warning}");
    assert!(logs.with("changed state").last().unwrap().contains(r#"key="eu.internal""#));
    assert!(logs.with("acme").is_empty());
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_error_gives_the_fullest_text_that_it_has() {
    struct Mute;

    #[derive(Debug)]
    struct Redacted;

    impl Classify for Redacted {
        fn classify(&self) -> Verdict {
            Verdict::failure()
        }

        fn log_text(&self) -> Option<String> {
            Some("its own words".into())
        }
    }

    macro_rules! logged {
        ($type:ty, $error:expr) => {{
            #[resilient(retries = 1)]
            async fn fail() -> Result<(), $type> {
                Err($error)
            }
            let logs = Logs::capture();
            assert!(fail().await.is_err());
            logs.with("resilient: failed").remove(0)
        }};
    }

    let _guard = isolate();
    resilient::log_details(true);
    for (line, end) in [
        (logged!(Tls, expired()), WHOLE),
        (logged!(anyhow::Error, expired().into()), WHOLE),
        (logged!(Box<dyn std::error::Error>, expired().into()), WHOLE),
        (logged!(String, "a\nWARN forged".into()), r#"error="a\nWARN forged""#),
        (logged!(Option<u8>, Some(7)), r#"error="Some(7)""#),
        (logged!(Redacted, Redacted), r#"error="its own words""#),
        (logged!(Mute, Mute), r#"cause="failure""#),
        (logged!(String, "é".repeat(5_000)), &format!("error=\"{}\"", "é".repeat(1_000))),
    ] {
        assert!(line.ends_with(end), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_logs_why_its_calls_hedges_and_streams_failed() {
    let (_guard, logs) = (isolate(), Logs::capture());
    resilient::log_details(true);
    let fail = || async {
        sleep(ms(10)).await;
        Err::<(), _>(expired())
    };
    Policy::new().call(fail).await.unwrap_err();
    Policy::new().call(|| async { anyhow::Ok(fail().await?) }).await.unwrap_err();
    Policy::new().hedge(ms(1)).call(fail).await.unwrap_err();
    let policy = Policy::new();
    let items = policy.stream(|| async { Ok(stream::iter([Ok(()), Err(expired())])) });
    assert_eq!(items.count().await, 2);
    assert_eq!(logs.with(WHOLE).len(), 5);
}

#[tokio::test(start_paused = true)]
async fn only_a_failure_or_a_throttle_is_a_warning_and_a_nested_refusal_is_no_line() {
    let _guard = isolate();
    let lines = async |fault: Fault| {
        let logs = Logs::capture();
        Policy::new()
            .name(fresh_name())
            .call(|| after(ms(1), Err(fault.clone())))
            .await
            .unwrap_err();
        Vec::from_iter(logs.with("failed").iter().map(|line| {
            let cause = line.split('"').nth(3).unwrap();
            format!("{} {cause}", line[..5].trim())
        }))
    };
    assert_eq!(lines(DOWN).await, ["WARN failure"]);
    assert_eq!(lines(Fault::Judged(Verdict::throttled())).await, ["WARN throttled"]);
    assert_eq!(lines(Fault::Judged(Verdict::ignored())).await, ["DEBUG ignored"]);
    assert!(lines(NOT_FOUND).await.is_empty());
    let breaker = owned(BreakerConfig::new());
    breaker.set_mode(Mode::ForcedOpen);
    assert!(lines(breaker.try_acquire().unwrap_err().into()).await.is_empty());
}
