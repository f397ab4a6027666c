//! The verdict on an HTTP response, from its status and headers.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};

use super::headers::{self, SHOULD_RETRY};
use crate::outcome::verdict::Verdict;

/// The milliseconds are the more exact, so they win.
const DELAYS_IN_MS: [&str; 2] = ["retry-after-ms", "x-ms-retry-after-ms"];

/// A longer delay is a mistake, and is ignored.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The verdict on a response: that of [its status](Verdict::from_status), and what its headers say of a retry.
pub fn verdict(status: StatusCode, headers: &HeaderMap) -> Verdict {
    let verdict = match status.as_u16() {
        ..400 => return Verdict::healthy(),
        403 if delay(headers).is_some() || has_no_quota_left(headers) => Verdict::throttled(),
        status => Verdict::from_status(status),
    };
    with_headers(verdict, headers)
}

/// Adds what the peer says of a retry.
pub(super) fn with_headers(mut verdict: Verdict, headers: &HeaderMap) -> Verdict {
    let says = |word: &str| {
        let all = [SHOULD_RETRY, "stripe-should-retry"].map(|name| headers::texts(headers, name));
        all.into_iter().flatten().any(|value| value.eq_ignore_ascii_case(word))
    };
    if says("true") {
        verdict = verdict.retry();
    }
    if let Some(delay) = delay(headers).filter(|_| verdict.asks_for_retry()) {
        verdict = verdict.retry_after(delay);
    }
    Verdict { peer_gave_up: says("false"), ..verdict }
}

fn has_no_quota_left(headers: &HeaderMap) -> bool {
    let plain =
        ["x-ratelimit-remaining", "ratelimit-remaining"].map(|name| headers::texts(headers, name));
    let parameters = headers::texts(headers, "ratelimit").flat_map(|list| list.split([',', ';']));
    let listed = parameters.filter_map(|parameter| parameter.trim().strip_prefix("r="));
    plain.into_iter().flatten().chain(listed).any(|left| headers::number(left) == Some(0))
}

fn delay(headers: &HeaderMap) -> Option<Duration> {
    let in_ms = DELAYS_IN_MS.into_iter().flat_map(|name| headers::texts(headers, name));
    in_ms.filter_map(|text| time(text, 0.001)).max().or_else(|| {
        let now = servers_time(headers);
        let read = |text| time(text, 1.0).or_else(|| date(text)?.duration_since(now).ok());
        headers::texts(headers, RETRY_AFTER.as_str())
            .filter_map(read)
            .filter(|it| *it < CENTURY)
            .max()
    })
}

fn date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}

/// A date in a response is on the server's clock, which may be far from ours.
pub(super) fn servers_time(headers: &HeaderMap) -> SystemTime {
    headers::texts(headers, DATE.as_str()).find_map(date).unwrap_or_else(SystemTime::now)
}

/// A decimal number of units.
fn time(text: &str, seconds_in_unit: f64) -> Option<Duration> {
    let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let seconds = text.parse::<f64>().ok().filter(|_| is_decimal)? * seconds_in_unit;
    Duration::try_from_secs_f64(seconds).ok().filter(|time| *time < CENTURY)
}
