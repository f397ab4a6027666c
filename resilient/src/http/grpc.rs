//! The headers of gRPC that carry a deadline and a delay.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};

use super::headers;
use crate::context::{deadline, history};
use crate::outcome::error::Error;

const TIMEOUT: &str = "grpc-timeout";
const PREVIOUS_ATTEMPTS: &str = "grpc-previous-rpc-attempts";
const PUSHBACK: &str = "grpc-retry-pushback-ms";

/// The units of `grpc-timeout`, finest first.
const UNITS: [(char, Duration); 6] = [
    ('n', Duration::from_nanos(1)),
    ('u', Duration::from_micros(1)),
    ('m', Duration::from_millis(1)),
    ('S', Duration::from_secs(1)),
    ('M', Duration::from_secs(60)),
    ('H', Duration::from_secs(3_600)),
];
const MOST_UNITS: u64 = 99_999_999;

/// The shortest `grpc-timeout` that can be read.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let parse = |text: &str| {
        let (digits, unit) =
            UNITS.iter().find_map(|(symbol, unit)| Some((text.strip_suffix(*symbol)?, unit)))?;
        let count = headers::number(digits).filter(|count| *count <= MOST_UNITS)?;
        Some(*unit * count as u32)
    };
    headers::texts(headers, TIMEOUT).filter_map(parse).min()
}

/// Sends the time left as `grpc-timeout`, unless the request has a shorter one, and the priority. On a retry it also
/// sends `grpc-previous-rpc-attempts`.
pub fn send_context(headers: &mut HeaderMap) {
    if let Some(left) = time_left(headers) {
        headers.insert(TIMEOUT, left);
    }
    headers::send_priority(headers);
    if let earlier @ 1.. = history::earlier_attempts() {
        headers.insert(PREVIOUS_ATTEMPTS, earlier.into());
    }
}

/// The header's new value, unless it has a shorter one or there is no deadline.
fn time_left(headers: &HeaderMap) -> Option<HeaderValue> {
    let already = timeout(headers);
    let left = deadline::remaining().filter(|left| already.is_none_or(|already| *left < already));
    // Rounded up, so that tonic's own timer, which reads this header, does not fire before ours.
    let in_units = |(symbol, unit): &(char, Duration)| {
        let count =
            Some(headers::whole_units(left?, *unit)).filter(|count| *count <= MOST_UNITS)?;
        format!("{count}{symbol}").parse().ok()
    };
    UNITS.iter().find_map(in_units)
}

/// What a server says of a retry, in `grpc-retry-pushback-ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushback {
    /// Not before this long.
    After(Duration),
    /// Not at all: the give-up mark. A value that is negative or unreadable means this.
    Never,
}

impl Pushback {
    /// What these headers say, if anything.
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let ms = headers.get(PUSHBACK)?.to_str().ok().and_then(headers::number);
        Some(ms.map_or(Self::Never, |ms| Self::After(Duration::from_millis(ms))))
    }

    /// How long the caller of a refused call should stay away. A second, where no cooldown says.
    pub fn of_refusal(refusal: &Error) -> Self {
        Self::After(headers::retry_delay(refusal))
    }

    /// Replaces what these headers say.
    pub fn write(self, headers: &mut HeaderMap) {
        // Other clients read it as a signed 32-bit number.
        let ms = match self {
            Self::After(delay) => {
                headers::whole_units(delay, Duration::from_millis(1)).try_into().unwrap_or(i32::MAX)
            }
            Self::Never => -1,
        };
        headers.insert(PUSHBACK, ms.into());
    }
}
