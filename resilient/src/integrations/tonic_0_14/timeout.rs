//! The headers that tell a server about the attempt.

use std::time::Duration;

use http::HeaderMap;
use tonic::Status;
use tonic::metadata::MetadataValue;

use crate::context::{deadline, history};
use crate::integrations::headers;

pub(super) const TIMEOUT: &str = "grpc-timeout";
pub(super) const PREVIOUS_ATTEMPTS: &str = "grpc-previous-rpc-attempts";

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

pub(super) fn timeout_in(headers: &HeaderMap) -> Option<Duration> {
    let parse = |text: &str| {
        let (digits, unit) =
            UNITS.iter().find_map(|(symbol, unit)| Some((text.strip_suffix(*symbol)?, unit)))?;
        let count = headers::number(digits).filter(|count| *count <= MOST_UNITS)?;
        Some(*unit * count as u32)
    };
    headers::texts(headers, TIMEOUT).filter_map(parse).min()
}

/// An interceptor that sends the time left as `grpc-timeout`, unless the request has a shorter one, and the priority. On a
/// retry it also sends `grpc-previous-rpc-attempts`.
///
/// Give it to a generated client, as in `OrdersClient::with_interceptor(channel, propagate)`.
pub fn propagate(mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
    if let Some(value) = time_left(request.metadata().as_ref()) {
        request.metadata_mut().insert(TIMEOUT, value);
    }
    if let Some(priority) = headers::priority() {
        request.metadata_mut().insert(headers::PRIORITY, MetadataValue::from_static(priority));
    }
    if let earlier @ 1.. = history::earlier_attempts() {
        request.metadata_mut().insert(PREVIOUS_ATTEMPTS, earlier.into());
    }
    Ok(request)
}

/// The header's new value, unless it has a shorter one or there is no deadline.
pub(super) fn time_left<V: std::str::FromStr>(headers: &HeaderMap) -> Option<V> {
    let already = timeout_in(headers);
    let left = deadline::remaining().filter(|left| already.is_none_or(|already| *left < already));
    // Rounded up, so that tonic's own timer, which reads this header, does not fire before ours.
    let in_units = |(symbol, unit): &(char, Duration)| {
        let count =
            Some(headers::whole_units(left?, *unit)).filter(|count| *count <= MOST_UNITS)?;
        format!("{count}{symbol}").parse().ok()
    };
    UNITS.iter().find_map(in_units)
}
