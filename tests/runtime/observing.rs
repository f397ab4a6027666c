use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::prelude::*;

#[resilient(timeout = "1s", retries = 1, jitter = false, breaker = "orders", key = secret, fallback = Ok(()))]
async fn order(secret: &str, works: bool) -> Result<(), String> {
    if works { Ok(()) } else { Err(format!("{secret} was refused")) }
}

#[tokio::test(start_paused = true)]
async fn each_transition_is_logged_and_streamed_in_order() {
    let (_guard, logs) = (isolate(), Logs::capture());
    let mut transitions = resilient::transitions();
    let breaker = configured("orders", BreakerConfig::classic().min_calls(2).probes(1));
    let start = tokio::time::Instant::now();
    feed(&breaker, "SF");
    advance(secs(7)).await;
    feed(&breaker, "S");

    for (from, to, reason, at) in [
        (State::Closed, State::Open, Reason::FailureRate, 0),
        (State::Open, State::HalfOpen, Reason::CooldownOver, 5),
        (State::HalfOpen, State::Closed, Reason::ProbesSucceeded, 7),
    ] {
        let seen = transitions.recv().await.unwrap();
        assert_eq!(
            (seen.breaker(), seen.from(), seen.to(), seen.reason(), seen.at()),
            ("orders", from, to, reason, start + secs(at))
        );
    }
    let line = |level, change| {
        format!(
            " {level} resilient: breaker changed state breaker=\"orders\" {change} calls=2 failed=1 slow=0 keyed=false"
        )
    };
    assert_eq!(
        logs.with(""),
        [
            line("WARN", "from=closed to=open reason=failure-rate"),
            line("INFO", "from=open to=half-open reason=cooldown-over"),
            line("INFO", "from=half-open to=closed reason=probes-succeeded"),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_healthy_call_logs_nothing_and_a_failing_one_no_secrets() {
    let (_guard, logs) = (isolate(), Logs::capture());
    configured("orders", BreakerConfig::classic().min_calls(3));
    order("hunter2", true).await.unwrap();
    assert!(logs.with("").is_empty());

    order("hunter2", false).await.unwrap();
    let call = "function=\"runtime::observing::order\" breaker=\"orders\"";
    let failed =
        format!("failed {call} cause=\"failure\" error=\"(turn on `log_details` to see it)\"");
    assert!(logs.with(call)[0].contains("this error has no verdict"));
    assert_eq!(
        logs.with(call)[1..],
        [
            format!(" WARN resilient: {failed}"),
            format!("DEBUG resilient: retrying {call} retry=1 wait_ms=100 cause=\"failure\""),
            format!("DEBUG resilient: {failed}"),
            format!(
                "DEBUG resilient: giving up {call} retries=1 reason=\"no retries left\" cause=\"failure\""
            ),
            format!("DEBUG resilient: falling back {call} cause=\"failure\""),
        ]
    );
    assert_eq!((logs.with("keyed=true").len(), logs.with("hunter2").len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn refusals_log_a_line_every_thirty_seconds() {
    let (_guard, logs) = (isolate(), Logs::capture());
    resilient::breaker("orders").set_mode(Mode::ForcedOpen);
    for _ in 0..60 {
        order("a", true).await.unwrap();
        advance(secs(1)).await;
    }
    assert_eq!(logs.with("cause=\"open\"").len(), 2);
}

struct OnEvent<F>(F);

impl<S: tracing::Subscriber, F: Fn() + 'static> Layer<S> for OnEvent<F> {
    fn on_event(&self, _: &tracing::Event<'_>, _: Context<'_, S>) {
        (self.0)();
    }
}

fn on_every_event(act: impl Fn() + Send + Sync + 'static) -> impl Sized {
    let logs = Logs::capture();
    (tracing::subscriber::set_default(tracing_subscriber::registry().with(OnEvent(act))), logs)
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_may_read_and_reset_the_breaker() {
    let _guard = isolate();
    let mut transitions = resilient::transitions();
    let breaker = configured("orders", BreakerConfig::classic().min_calls(1));
    let _subscriber = on_every_event(|| {
        if resilient::snapshot().breakers().any(|(_, stats)| stats.state() == State::Open) {
            resilient::breaker("orders").reset();
        }
    });
    feed(&breaker, "FF");
    let seen: Vec<_> = std::iter::from_fn(|| transitions.try_recv())
        .map(|each| (each.from(), each.to()))
        .collect();
    assert_eq!(seen, [(State::Closed, State::Open), (State::Open, State::Closed)].repeat(2));
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_panics_leaks_no_slot_and_silences_nothing() {
    let _guard = isolate();
    let breaker = owned(BreakerConfig::classic().min_calls(1).max_concurrent(1));
    feed(&breaker, "F");
    advance(secs(5)).await;
    let subscriber = on_every_event(|| resume_unwind(Box::new("boom")));
    assert!(catch_unwind(AssertUnwindSafe(|| breaker.try_acquire())).is_err());
    drop(subscriber);

    let mut transitions = resilient::transitions();
    feed(&breaker, "F");
    assert_eq!(transitions.try_recv().unwrap().to(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_never_reads_loses_the_oldest_and_blocks_nothing() {
    let _guard = isolate();
    let mut transitions = resilient::transitions();
    let breaker = owned(BreakerConfig::classic().min_calls(1));
    for _ in 0..1_000 {
        feed(&breaker, "F");
        breaker.reset();
    }
    assert_eq!(
        (std::iter::from_fn(|| transitions.try_recv()).count(), transitions.missed()),
        (1_024, 976)
    );
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_name_is_warned_of_once() {
    #[resilient(breaker = name)]
    async fn guarded(name: &'static str) -> Result<(), Fault> {
        Ok(())
    }

    let (_guard, logs) = (isolate(), Logs::capture());
    configured("orders", BreakerConfig::classic());
    configured("orders2", BreakerConfig::classic());
    resilient::budget("payments").configure(BudgetConfig::new()).unwrap();
    for name in ["orders", "orders2", "users", "ordres", "ordres"] {
        guarded(name).await.unwrap();
        Policy::new().retries(1).budget("paymnets").call(|| after(ms(1), Ok(()))).await.unwrap();
    }
    let warnings = logs.with("WARN");
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(
        warnings[0].contains(
            "name=\"paymnets\" similar=\"payments\" call_site=tests/runtime/observing.rs:"
        )
    );
    assert!(
        warnings[1]
            .contains("name=\"ordres\" similar=\"orders\" call_site=tests/runtime/observing.rs:")
    );
}

#[tokio::test(start_paused = true)]
async fn the_snapshot_is_a_table_in_which_names_stay_text() {
    let _guard = isolate();
    feed(&configured("a\n\"b", BreakerConfig::classic().min_calls(2)), "SF");
    resilient::budget("users");
    advance(secs(2)).await;
    let table = resilient::snapshot().to_string();
    let rows: Vec<_> =
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows[1], r#"a\n\"b open failure-rate, 2s ago 0 0/0 0.0ns 0.0ns - - - 0 -"#);
    assert_eq!(rows[4], format!(r#"a\n\"b 1/1 1/1{}"#, " 0/0".repeat(9)));
    assert_eq!((&*rows[7], rows.len()), ("users 20 0 0 0 0", 8));
}

#[tokio::test(start_paused = true)]
async fn a_slip_at_either_end_of_a_name_is_found_among_thousands() {
    let (_guard, logs) = (isolate(), Logs::capture());
    for name in (0..2_000).map(|number| format!("service-{number}")).chain(["payments".into()]) {
        configured(&name, BreakerConfig::classic());
    }
    for slip in ["zayments", "paymenst", "Payments"] {
        feed(&resilient::breaker(slip), "S");
    }
    assert_eq!(logs.with("similar=\"payments\"").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_order_that_reaches_every_key_is_one_warning_and_a_key_s_own_opening_is_another() {
    let (logs, breaker) =
        (Logs::capture(), owned(BreakerConfig::classic().consecutive_failures(1)));
    let [failing, _, _] = ["a", "b", "c"].map(|key| breaker.for_key(key));
    feed(&failing, "F");
    breaker.set_mode(Mode::ForcedOpen);
    assert_eq!((logs.with("WARN").len(), logs.with("DEBUG").len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn the_name_of_a_breaker_that_its_user_owns_is_no_model_for_spelling() {
    let (_guard, logs) = (isolate(), Logs::capture());
    Breaker::new("orders", BreakerConfig::new()).unwrap().configure(BreakerConfig::new()).unwrap();
    feed(&resilient::breaker("ordres"), "S");
    assert!(logs.with("misspelt").is_empty());
}
