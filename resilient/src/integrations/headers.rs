//! The headers that carry deadlines, priorities and "do not retry". Their values come from strangers.

#[cfg(any(feature = "axum-0_8", feature = "reqwest-0_12", feature = "reqwest-0_13"))]
pub(super) const TIMEOUT_MS: &str = "x-envoy-expected-rq-timeout-ms";
#[cfg(any(feature = "axum-0_8", feature = "reqwest-0_12", feature = "reqwest-0_13"))]
pub(super) const SHOULD_RETRY: &str = "x-should-retry";

/// On the response to a request that was shed.
#[cfg(any(feature = "axum-0_8", feature = "reqwest-0_12", feature = "reqwest-0_13"))]
pub(super) const NOT_APPLIED: &str = "x-resilient-not-applied";
pub(super) const PRIORITY: &str = "x-resilient-priority";

/// The header's value for the running call, unless that is `Normal`.
#[cfg(any(feature = "reqwest-0_12", feature = "reqwest-0_13", feature = "tonic-0_14"))]
pub(super) fn priority() -> Option<&'static str> {
    use crate::outcome::priority::Priority;

    match crate::context::inherited().1.priority {
        Priority::Low => Some("low"),
        Priority::Normal => None,
        Priority::High => Some("high"),
    }
}

/// Every value of a header that is text.
pub(super) fn texts<'a>(
    headers: &'a http::HeaderMap,
    name: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}

/// Digits only, so no sign. A number too large to hold is the largest that can be held.
pub(super) fn number(text: &str) -> Option<u64> {
    let is_digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_digits.then(|| text.parse().unwrap_or(u64::MAX))
}

/// Rounded up, and at least one: zero would mean "no limit" or "at once".
pub(super) fn whole_units(time: std::time::Duration, unit: std::time::Duration) -> u64 {
    time.as_nanos().div_ceil(unit.as_nanos()).try_into().unwrap_or(u64::MAX).max(1)
}

#[cfg(any(feature = "reqwest-0_12", feature = "reqwest-0_13"))]
pub(super) fn send_context(headers: &mut http::HeaderMap) {
    if let Some(priority) = priority() {
        headers.insert(PRIORITY, http::HeaderValue::from_static(priority));
    }
    if let Some(left) = crate::context::deadline::remaining() {
        headers.insert(TIMEOUT_MS, whole_units(left, std::time::Duration::from_millis(1)).into());
    }
}
