//! The headers that carry deadlines, priorities and "do not retry". Their values come from strangers.

use std::time::{Duration, SystemTime};

use http::header::DATE;
use http::{HeaderMap, HeaderValue};

use crate::context;
use crate::outcome::error::Error;
use crate::outcome::priority::Priority;

pub(super) const TIMEOUT_MS: &str = "x-envoy-expected-rq-timeout-ms";
pub(super) const SHOULD_RETRY: &str = "x-should-retry";
/// On the response to a request that was shed.
pub(super) const NOT_APPLIED: &str = "x-resilient-not-applied";
const PRIORITY: &str = "x-resilient-priority";

/// The headers that a [`Server`](super::Server) reads or changes. A framework that has header types of its own need
/// convert only these.
pub const SERVERS_HEADERS: &[&str] =
    &[TIMEOUT_MS, PRIORITY, SHOULD_RETRY, NOT_APPLIED, "retry-after"];

/// Sends the running call's priority, unless that is `Normal`.
pub(super) fn send_priority(headers: &mut HeaderMap) {
    let value = match context::inherited().1.priority {
        Priority::Low => "low",
        Priority::Normal => return,
        Priority::High => "high",
    };
    headers.insert(PRIORITY, HeaderValue::from_static(value));
}

pub(super) fn sent_priority(headers: &HeaderMap) -> Option<Priority> {
    match &*texts(headers, PRIORITY).next()?.to_ascii_lowercase() {
        "low" => Some(Priority::Low),
        "high" => Some(Priority::High),
        _ => None,
    }
}

pub(super) fn send_time_left(headers: &mut HeaderMap) {
    if let Some(left) = context::deadline::remaining() {
        headers.insert(TIMEOUT_MS, whole_units(left, Duration::from_millis(1)).into());
    }
}

/// The shortest of several. Zero means no limit.
pub(super) fn sent_time(headers: &HeaderMap) -> Option<Duration> {
    let all = texts(headers, TIMEOUT_MS).flat_map(|joined| joined.split(','));
    all.filter_map(|value| number(value.trim()))
        .filter(|ms| *ms > 0)
        .min()
        .map(Duration::from_millis)
}

/// How long a refused caller should stay away. A second, where no cooldown says.
pub(super) fn retry_delay(refusal: &Error) -> Duration {
    refusal.retry_after().filter(|left| !left.is_zero()).unwrap_or(Duration::from_secs(1))
}

/// Every value of a header that is text.
pub(super) fn texts<'a>(
    headers: &'a HeaderMap,
    name: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}

/// Digits only, so no sign. A number too large to hold is the largest that can be held.
pub(super) fn number(text: &str) -> Option<u64> {
    let is_digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_digits.then(|| text.parse().unwrap_or(u64::MAX))
}

/// A decimal number of units, with no sign or exponent.
pub(super) fn decimal_time(text: &str, seconds_in_unit: f64) -> Option<Duration> {
    let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let units = text.parse::<f64>().ok().filter(|_| is_decimal)?;
    Duration::try_from_secs_f64(units * seconds_in_unit).ok()
}

/// A date in a response is on the server's clock, which may be far from ours.
pub(super) fn servers_time(headers: &HeaderMap) -> SystemTime {
    let date = texts(headers, DATE.as_str()).find_map(|it| httpdate::parse_http_date(it).ok());
    date.unwrap_or_else(SystemTime::now)
}

/// Rounded up, and at least one: zero would mean "no limit" or "at once".
pub(super) fn whole_units(time: Duration, unit: Duration) -> u64 {
    time.as_nanos().div_ceil(unit.as_nanos()).try_into().unwrap_or(u64::MAX).max(1)
}
