//! The verdict on an HTTP response, from its status and headers.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};

use super::headers::{self, SHOULD_RETRY};
use crate::outcome::verdict::Verdict;

pub(super) fn verdict(status: StatusCode, headers: &HeaderMap) -> Verdict {
    let verdict = match status.as_u16() {
        ..400 => return Verdict::healthy(),
        // A proxy turned the request away, so the dependency has not been heard from.
        407 => Verdict::ignored(),
        408 => Verdict::healthy().retry(),
        429 => Verdict::ignored().retry(),
        502 | 503 => Verdict::failure().retry(),
        504 => Verdict::PEER_EXPIRED.retry(),
        500.. => Verdict::failure(),
        _ => Verdict::healthy(),
    };
    with_headers(verdict, headers)
}

/// Adds what the peer says of a retry.
pub(super) fn with_headers(mut verdict: Verdict, headers: &HeaderMap) -> Verdict {
    if let Some(delay) = retry_after(headers).filter(|_| verdict.asks_for_retry()) {
        verdict = verdict.retry_after(delay);
    }
    let peer_gave_up =
        headers::texts(headers, SHOULD_RETRY).any(|value| value.eq_ignore_ascii_case("false"));
    Verdict { peer_gave_up, ..verdict }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let date = |text| httpdate::parse_http_date(text).ok();
    // A date is on the server's clock, which may be far from ours.
    let now = headers::texts(headers, DATE.as_str()).find_map(date).unwrap_or_else(SystemTime::now);
    let delay = |text| {
        let seconds = headers::number(text).map(Duration::from_secs);
        seconds.or_else(|| date(text)?.duration_since(now).ok())
    };
    headers::texts(headers, RETRY_AFTER.as_str()).filter_map(delay).max()
}
