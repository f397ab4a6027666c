//! The verdict on an HTTP response, from its status and headers.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};

use super::headers::{self, SHOULD_RETRY, decimal_time};
use super::quota;
use crate::outcome::verdict::Verdict;

/// The milliseconds are the more exact, so they win.
const DELAYS_IN_MS: [&str; 2] = ["retry-after-ms", "x-ms-retry-after-ms"];

/// A longer delay is a mistake, and is ignored.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The verdict on a response: that of [its status](Verdict::from_status), and what its headers say of a retry.
pub fn verdict(status: StatusCode, headers: &HeaderMap) -> Verdict {
    let verdict = match status.as_u16() {
        ..400 => return Verdict::healthy(),
        403 if delay(headers).is_some() || quota::is_used_up(headers) => Verdict::throttled(),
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
    } else if let Some(reset) = quota::reset_after_throttle(headers).filter(|_| verdict.is_throttle)
    {
        verdict = Verdict { is_until_reset: true, ..verdict.retry_after(reset) };
    }
    Verdict { peer_gave_up: says("false"), ..verdict }
}

fn delay(headers: &HeaderMap) -> Option<Duration> {
    let is_sane = |delay: &Duration| *delay < CENTURY;
    let in_ms = DELAYS_IN_MS.into_iter().flat_map(|name| headers::texts(headers, name));
    in_ms.filter_map(|text| decimal_time(text, 0.001)).filter(is_sane).max().or_else(|| {
        let now = headers::servers_time(headers);
        let until = |text| httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
        let read = |text| decimal_time(text, 1.0).or_else(|| until(text));
        headers::texts(headers, RETRY_AFTER.as_str()).filter_map(read).filter(is_sane).max()
    })
}
