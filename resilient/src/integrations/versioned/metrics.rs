//! The snapshot as metrics, for whichever version of `metrics` the parent module names.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::metrics::{Label, counter, describe_counter, describe_gauge, gauge, with_recorder};
use crate::{Snapshot, State, breaker, extend, snapshot};

/// Hands the current figures of every named breaker, budget and function to the recorder.
///
/// Calls emit no metrics themselves. Call this just before you render `/metrics`, or on an interval
/// if your exporter pushes or listens by itself. It keeps no handles, so the recorder may be
/// installed at any time. Each counter is incremented by what is new since the last call.
///
/// Names go into labels as they are. metrics-exporter-prometheus drops a backslash that stands before a quote
/// or another backslash. Under its `with_recommended_naming`, the buckets' name ends in `_bucket_total`.
///
/// | Metric | Labels | Value |
/// |---|---|---|
/// | `resilient_breaker_state` | `breaker`, `state` | 1 for the current one of `closed`, `open` and `half-open`, else 0 |
/// | `resilient_breaker_events_total` | `breaker`, `event` | each of the [`Counts`](crate::Counts), since the start |
/// | `resilient_breaker_window_events` | `breaker`, `event` | the same, in the window |
/// | `resilient_breaker_in_flight` | `breaker` | attempts running |
/// | `resilient_breaker_waiting` | `breaker` | calls waiting for a place or a turn |
/// | `resilient_breaker_limit` | `breaker` | the adaptive limit, or 0 while there is none |
/// | `resilient_breaker_cost_left` | `breaker` | what is left of `max_cost`, if it has one |
/// | `resilient_breaker_learnt_rate` | `breaker` | the cost in a second that `learn_quota` keeps to, or 0 while there is none |
/// | `resilient_breaker_keys`, `resilient_breaker_open_keys`, `resilient_breaker_limited_keys` | `breaker` | keyed breakers, those not closed, and those with an adaptive limit |
/// | `resilient_breaker_latency_p50_seconds`, `resilient_breaker_latency_p99_seconds` | `breaker` | of recent healthy attempts |
/// | `resilient_breaker_latency_seconds_bucket` | `breaker`, `le` | healthy attempts that took less than `le` seconds: a histogram that can be summed across processes |
/// | `resilient_budget_available_retries` | `budget` | retries that may still be wasted |
/// | `resilient_budget_retries_total`, `resilient_budget_denied_total` | `budget` | retries granted, and denied |
/// | `resilient_function_calls_total` | `function`, `ending` | calls, by the endings of [`FunctionStats`](crate::FunctionStats) |
/// | `resilient_function_events_total` | `function`, `event` | `attempt_timeouts`, `retries`, `hedges`, `shared` and `fallbacks` |
pub fn publish() {
    let snapshot = snapshot();
    for (name, stats) in snapshot.breakers() {
        let breaker = label("breaker", name);
        let with = |key, value: &str| vec![breaker.clone(), label(key, value)];
        for state in [State::Closed, State::Open, State::HalfOpen] {
            let is_current = u8::from(state == stats.state()).into();
            set(
                "resilient_breaker_state",
                "1 for the breaker's current state",
                with("state", &state.to_string()),
                is_current,
            );
        }
        for ((event, total), (_, in_window)) in stats.total().named().zip(stats.window().named()) {
            count(
                "resilient_breaker_events_total",
                "Events since the start",
                with("event", event),
                total,
            );
            set(
                "resilient_breaker_window_events",
                "Events in the window",
                with("event", event),
                in_window as f64,
            );
        }
        let seconds = |latency: Option<Duration>| latency.map(|latency| latency.as_secs_f64());
        for (metric, help, value) in [
            ("resilient_breaker_in_flight", "Attempts running", Some(stats.in_flight() as f64)),
            (
                "resilient_breaker_waiting",
                "Calls waiting for a place or a turn",
                Some(stats.waiting() as f64),
            ),
            (
                "resilient_breaker_limit",
                "The adaptive limit, or 0 for none",
                Some(stats.limit().unwrap_or(0) as f64),
            ),
            (
                "resilient_breaker_limited_keys",
                "Keyed breakers with an adaptive limit",
                Some(stats.limited_keys() as f64),
            ),
            (
                "resilient_breaker_cost_left",
                "What is left of max_cost",
                stats.cost_left().map(|left| left as f64),
            ),
            (
                "resilient_breaker_learnt_rate",
                "The learnt cost per second, or 0 for none",
                Some(stats.learnt_rate().unwrap_or(0.0)),
            ),
            ("resilient_breaker_keys", "Keyed breakers held", Some(stats.keys() as f64)),
            (
                "resilient_breaker_open_keys",
                "Keyed breakers open or half-open",
                Some(stats.open_keys() as f64),
            ),
            (
                "resilient_breaker_latency_p50_seconds",
                "Median of recent healthy attempts",
                seconds(stats.p50()),
            ),
            (
                "resilient_breaker_latency_p99_seconds",
                "99th percentile of recent healthy attempts",
                seconds(stats.p99()),
            ),
        ] {
            if let Some(value) = value {
                set(metric, help, vec![breaker.clone()], value);
            }
        }
    }
    publish_latencies(&snapshot);
    for (name, stats) in snapshot.functions() {
        let with = |key, value| vec![label("function", name), label(key, value)];
        for (ending, calls) in stats.endings() {
            count(
                "resilient_function_calls_total",
                "Calls, by how they ended",
                with("ending", ending),
                calls,
            );
        }
        for (event, total) in stats.events() {
            count(
                "resilient_function_events_total",
                "Events since the start",
                with("event", event),
                total,
            );
        }
    }
    for (name, stats) in snapshot.budgets() {
        let budget = || vec![label("budget", name)];
        set(
            "resilient_budget_available_retries",
            "Retries that the budget would grant now",
            budget(),
            stats.available() as f64,
        );
        count("resilient_budget_retries_total", "Retries granted", budget(), stats.total_retries());
        count("resilient_budget_denied_total", "Retries denied", budget(), stats.total_denied());
    }
}

/// The buckets are counters of our own. A `metrics` histogram takes its samples one by one, which would
/// cost as much as there were calls, and some exporters turn it into quantiles that can't be summed.
fn publish_latencies(snapshot: &Snapshot) {
    for (name, _) in snapshot.breakers() {
        for (bound, under) in breaker(name).latency_histogram() {
            let bound = match bound {
                Duration::MAX => "+Inf".into(),
                bound => (bound.as_micros() as f64 / 1e6).to_string(),
            };
            count(
                "resilient_breaker_latency_seconds_bucket",
                "Healthy attempts that took less than le seconds",
                vec![label("breaker", name), label("le", &bound)],
                under,
            );
        }
    }
}

fn label(key: &'static str, value: &str) -> Label {
    Label::new(key, value.to_owned())
}

fn set(name: &'static str, help: &'static str, labels: Vec<Label>, value: f64) {
    describe_gauge!(name, help);
    gauge!(name, labels).set(value);
}

/// What each counter has been given so far.
#[derive(Default)]
struct Published(Mutex<BTreeMap<Series, u64>>);

/// The recorder's address, the counter's name and its labels.
type Series = (usize, &'static str, Vec<String>);

/// An increment is all that the exporters for statsd and OpenTelemetry take.
fn count(name: &'static str, help: &'static str, labels: Vec<Label>, total: u64) {
    let recorder = with_recorder(|recorder| std::ptr::from_ref(recorder).addr());
    let series = (recorder, name, labels.iter().map(|label| label.value().to_owned()).collect());
    let state = extend::state::<Published>();
    let mut published = state.0.lock().unwrap_or_else(PoisonError::into_inner);
    let before = published.entry(series).or_default();
    // Of two threads that publish at once, the one with the older total may come second.
    let new = total.saturating_sub(*before);
    *before += new;
    drop(published);
    describe_counter!(name, help);
    counter!(name, labels).increment(new);
}
