//! Spans, as an OpenTelemetry exporter gets them.

use std::io;

use axum::Router;
use axum::http::StatusCode;
use opentelemetry::Value;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use resilient::reqwest_0_13::{Error, send};
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;

use crate::http::{client, serve};
use crate::prelude::*;

/// The spans of `run`, in the order that they ended. The last is the `request` around them all.
async fn spans_of(run: impl Future) -> Vec<SpanData> {
    let (_logs, exporter) = (Logs::capture(), InMemorySpanExporter::default());
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    run.instrument(tracing::info_span!("request")).await;
    let mut spans = exporter.get_finished_spans().unwrap();
    spans.retain(|span| ["request", "retry", "hedge", "body"].contains(&&*span.name));
    spans
}

fn names(spans: &[SpanData]) -> Vec<&str> {
    spans.iter().map(|span| &*span.name).collect()
}

fn field(span: &SpanData, name: &str) -> Option<Value> {
    span.attributes.iter().find(|it| it.key.as_str() == name).map(|it| it.value.clone())
}

#[tokio::test]
async fn a_retried_request_has_a_span_with_its_resend_count() {
    #[resilient(retries = 3, backoff = "1ms", breaker = "orders")]
    async fn get(url: &str) -> Result<reqwest::Response, Error> {
        send(client().get(url)).await
    }

    let (_guard, seen) = (isolate(), Arc::new(AtomicUsize::new(0)));
    let answer = move || {
        let is_back = seen.fetch_add(1, Relaxed) >= 2;
        async move { if is_back { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE } }
    };
    let url = serve(Router::new().fallback(answer)).await;
    let spans = spans_of(async { get(&url).await.unwrap() }).await;
    assert_eq!(names(&spans), ["retry", "retry", "request"]);
    for (span, count) in spans.iter().zip([1, 2]) {
        assert_eq!(field(span, "http.request.resend_count"), Some(Value::I64(count)));
        assert_eq!(field(span, "attempt"), Some(Value::I64(count + 1)));
        assert_eq!(
            field(span, "function"),
            Some(
                "integrations::traces::a_retried_request_has_a_span_with_its_resend_count::get"
                    .into()
            )
        );
        assert_eq!(field(span, "cause"), Some("failure".into()));
        assert_eq!(span.parent_span_id, spans[2].span_context.span_id());
    }
    assert_eq!(names(&spans_of(async { get(&url).await.unwrap() }).await), ["request"]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_holds_its_own_work_and_not_that_of_the_attempt_beside_it() {
    let _guard = isolate();
    let policy = Policy::new().hedge(ms(10));
    let spans = spans_of(policy.call(|| async {
        sleep(ms(if resilient::attempt().is_some_and(|it| it.is_hedge()) { 5 } else { 12 })).await;
        drop(tracing::info_span!("body"));
        sleep(ms(20)).await;
        io::Result::Ok(())
    }))
    .await;
    assert_eq!(names(&spans), ["body", "body", "hedge", "request"]);
    let [hedge, request] = [2, 3].map(|at| spans[at].span_context.span_id());
    assert_eq!([spans[0].parent_span_id, spans[1].parent_span_id], [request, hedge]);
    assert_eq!(field(&spans[2], "cause"), Some("slow".into()));
    assert_eq!(field(&spans[2], "http.request.resend_count"), None);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_dropped_or_panics_leaves_its_span() {
    let _guard = isolate();
    let policy = Policy::new().timeout(secs(1)).retries(1).jitter(false);
    let spans = spans_of(async {
        let hung = policy.call(std::future::pending::<io::Result<()>>);
        tokio::time::timeout(ms(1_500), hung).await.unwrap_err();
        let panicking = policy.call(|| async {
            if resilient::attempt().is_some_and(|it| it.number() > 1) {
                std::panic::resume_unwind(Box::new("boom"));
            }
            Err::<(), _>(DOWN)
        });
        let caught = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(panicking));
        caught.await.unwrap_err();
        drop(tracing::info_span!("body"));
    })
    .await;
    assert_eq!(names(&spans), ["retry", "retry", "body", "request"]);
    assert_eq!(field(&spans[0], "cause"), Some("timeout".into()));
    assert_eq!(spans[2].parent_span_id, spans[3].span_context.span_id());
}

#[tokio::test(start_paused = true)]
async fn no_span_or_event_in_one_holds_an_error_s_text_a_key_or_a_tenant() {
    let _guard = isolate();
    let policy = Policy::new().retries(9).hedge(ms(1)).breaker("db").key("secret").tenant("secret");
    let spans = spans_of(policy.call(|| async {
        sleep(ms(5)).await;
        Err::<(), _>(io::Error::other("secret"))
    }))
    .await;
    let all = format!("{spans:?}");
    assert!(all.contains("\"hedge\"") && all.contains("retrying") && !all.contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_retry_s_span_ends_with_its_attempt_and_not_after_the_next_wait() {
    let _guard = isolate();
    let spans = spans_of(async {
        let policy = Policy::new().retries(2).jitter(false);
        tokio::join!(policy.call(|| async { Err::<(), _>(DOWN) }), async {
            sleep(ms(200)).await;
            drop(tracing::info_span!("body"));
        })
    })
    .await;
    assert_eq!(names(&spans), ["retry", "body", "retry", "request"]);
}
