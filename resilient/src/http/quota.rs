//! What a response's headers say of a quota.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::AGE;

use super::headers::{decimal_time, number, servers_time, texts};
use crate::base::time::{MILLISECOND, is_safe_to_parse, nanos};
use crate::context::usage::{Refill, Remaining};

/// A reset is a wait at some peers, and a time since 1970 at others, in seconds or in milliseconds. No wait is
/// as long as the first of these, and no time in seconds is as late as the second.
const EPOCH_SECONDS: Duration = Duration::from_secs(1_000_000_000);
const EPOCH_MILLISECONDS: Duration = Duration::from_secs(1_000_000_000_000);

/// A later reset is a mistake, and is ignored.
const LATEST_RESET: Duration = Duration::from_secs(366 * 86_400);

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Requests,
    Tokens,
}

/// What comes before and after `limit`, `remaining` and `reset` in the names of a family's headers.
const FAMILIES: [(&str, &str, Unit, Refill); 8] = [
    ("ratelimit-", "", Unit::Requests, Refill::AsSpent),
    ("x-ratelimit-", "", Unit::Requests, Refill::AsSpent),
    ("x-ratelimit-", "-requests", Unit::Requests, Refill::Evenly),
    ("x-ratelimit-", "-tokens", Unit::Tokens, Refill::Evenly),
    ("anthropic-ratelimit-requests-", "", Unit::Requests, Refill::Evenly),
    ("anthropic-ratelimit-tokens-", "", Unit::Tokens, Refill::Evenly),
    ("anthropic-ratelimit-input-tokens-", "", Unit::Tokens, Refill::Evenly),
    ("anthropic-ratelimit-output-tokens-", "", Unit::Tokens, Refill::Evenly),
];

/// One quota, as far as the headers give it.
#[derive(Clone, Copy)]
struct Stated {
    unit: Unit,
    refill: Refill,
    limit: Option<u64>,
    left: Option<u64>,
    reset: Option<Duration>,
}

/// In requests, and in tokens. Of several for one unit, the one with least left counts.
pub(super) fn remaining(headers: &HeaderMap) -> [Option<Remaining>; 2] {
    let all = stated(headers);
    [Unit::Requests, Unit::Tokens].map(|unit| {
        let whole = |&Stated { refill, limit, left, reset, .. }: &Stated| {
            let lasts = nanos(reset?).max(MILLISECOND);
            Some(Remaining { left: left?, limit, lasts, refill })
        };
        let of_unit = all.iter().filter(|it| it.unit == unit).filter_map(whole);
        of_unit.min_by_key(|it| (it.left, std::cmp::Reverse(it.lasts)))
    })
}

pub(super) fn is_used_up(headers: &HeaderMap) -> bool {
    stated(headers).iter().any(|it| it.left == Some(0))
}

/// For a throttle: the reset of the quota that can have caused it. One with room is not to blame, as when GitHub
/// throttles a burst. A request may cost more tokens than are left.
pub(super) fn reset_after_throttle(headers: &HeaderMap) -> Option<Duration> {
    let all = stated(headers);
    let latest = |is_cause: fn(&&Stated) -> bool| {
        all.iter().filter(is_cause).filter_map(|it| it.reset).max()
    };
    latest(|it| it.left == Some(0)).or(latest(|it| match (it.left, it.limit) {
        (Some(left), limit) => {
            it.unit == Unit::Tokens && limit.is_none_or(|limit| left < limit / 2)
        }
        (None, _) => true,
    }))
}

fn stated(headers: &HeaderMap) -> Vec<Stated> {
    let is_from_a_cache = || texts(headers, AGE.as_str()).any(|age| number(age) != Some(0));
    if !headers.keys().any(|name| name.as_str().contains("ratelimit")) || is_from_a_cache() {
        return Vec::new();
    }
    let now = servers_time(headers);
    // GitHub sends it. It counts in fixed windows, and may ban a client that tries before the reset.
    let is_fixed = headers.contains_key("x-ratelimit-used");
    let mut name = String::new();
    let families = FAMILIES.map(|(before, after, unit, refill)| {
        let mut values = |what| {
            name.clear();
            name.extend([before, what, after]);
            texts(headers, &name)
        };
        Stated {
            unit,
            refill: if is_fixed { Refill::AtReset } else { refill },
            // The IETF's early drafts list policies after the number.
            limit: values("limit").filter_map(|it| number(it.split([',', ';']).next()?)).min(),
            left: values("remaining").filter_map(number).min(),
            reset: values("reset").filter_map(|it| reset(it, now)).max(),
        }
    });
    // `RateLimit` is one quota in the IETF's draft 7, and a list of them since.
    let lists = || texts(headers, "ratelimit");
    let draft_7 = lists().map(|all| parameters(all, [&["limit"], &["remaining"], &["reset"]], now));
    let items = lists().flat_map(|list| list.split(','));
    let later = items.map(|item| parameters(item, [&[], &["r", "a"], &["t", "w"]], now));
    let all = families.into_iter().chain(draft_7).chain(later);
    all.filter(|it| it.left.is_some() || it.reset.is_some()).collect()
}

fn parameters(text: &str, [limit, left, resets]: [&[&str]; 3], now: SystemTime) -> Stated {
    let value = |names: &[&str]| {
        let mut pairs = text.split([',', ';']).filter_map(|it| it.trim().split_once('='));
        pairs.find(|(name, _)| names.contains(name)).map(|(_, value)| value)
    };
    Stated {
        unit: Unit::Requests,
        refill: Refill::AsSpent,
        limit: value(limit).and_then(number),
        left: value(left).and_then(number),
        reset: value(resets).and_then(|it| reset(it, now)),
    }
}

/// From `30`, `1m26.4s`, a time since 1970, or a date.
fn reset(text: &str, now: SystemTime) -> Option<Duration> {
    let until = |time: SystemTime| time.duration_since(now).ok();
    let wait = match decimal_time(text, 1.0) {
        Some(wait) if wait < EPOCH_SECONDS => wait,
        Some(time) => {
            let time = if time < EPOCH_MILLISECONDS { time } else { time / 1_000 };
            until(SystemTime::UNIX_EPOCH.checked_add(time)?)?
        }
        None if is_safe_to_parse(text) => humantime::parse_duration(text).ok()?,
        None => until(humantime::parse_rfc3339(text).ok()?)?,
    };
    Some(wait).filter(|wait| *wait <= LATEST_RESET)
}
