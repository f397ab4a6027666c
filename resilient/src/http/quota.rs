//! What a response's headers say is left of a quota.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

use super::headers::{number, texts};
use super::status::servers_time;
use crate::base::time::{Tick, is_safe_to_parse, nanos};
use crate::context::usage::Remaining;

/// `x-ratelimit-reset` is a time since 1970 at GitHub, and a wait elsewhere. No wait is this long.
const EPOCH_FROM: u64 = 1_000_000_000;

/// In requests, and in tokens. Of several for one unit, the one with least left counts.
pub(super) fn remaining(headers: &HeaderMap) -> [Option<Remaining>; 2] {
    if !headers.keys().any(|name| name.as_str().contains("ratelimit")) {
        return [None; 2];
    }
    let until = |time: SystemTime| time.duration_since(servers_time(headers)).ok();
    let pair = |left: &str, reset: &str, read: &dyn Fn(&str) -> Option<Duration>| {
        texts(headers, left)
            .filter_map(number)
            .min()
            .zip(texts(headers, reset).filter_map(read).max())
    };
    let of_models = |unit: &str| {
        let open_ai = ["remaining", "reset"].map(|what| format!("x-ratelimit-{what}-{unit}"));
        let anthropic =
            ["remaining", "reset"].map(|what| format!("anthropic-ratelimit-{unit}-{what}"));
        [
            pair(&open_ai[0], &open_ai[1], &length),
            pair(&anthropic[0], &anthropic[1], &|text| until(humantime::parse_rfc3339(text).ok()?)),
        ]
    };
    let git_hub = pair("x-ratelimit-remaining", "x-ratelimit-reset", &|text| match number(text)? {
        wait @ ..EPOCH_FROM => Some(Duration::from_secs(wait)),
        time => until(SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time))?),
    });
    let ietf = texts(headers, "ratelimit").flat_map(|list| list.split(',')).map(|item| {
        let parameter = |name| item.split(';').find_map(|it| number(it.trim().strip_prefix(name)?));
        parameter("r=").zip(parameter("t=").map(Duration::from_secs))
    });
    let requests = of_models("requests").into_iter().chain([git_hub]).chain(ietf).flatten().min();
    let tokens = of_models("tokens").into_iter().flatten().min();
    [requests, tokens]
        .map(|it| it.map(|(left, wait)| Remaining { left, resets: Tick::now().after(nanos(wait)) }))
}

/// A time such as `6m0s`.
fn length(text: &str) -> Option<Duration> {
    is_safe_to_parse(text).then(|| humantime::parse_duration(text).ok())?
}
