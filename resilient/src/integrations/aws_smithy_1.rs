use std::error::Error as StdError;
use std::time::Duration;

use aws_smithy_runtime_api::client::result::{ConnectorError, SdkError};
use aws_smithy_runtime_api::http::Response;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use crate::extend::known;
use crate::{Classify, Error, ErrorKind, Verdict};

// `SdkError` is generic, so only this source of it can be found inside anyhow.
known!(ConnectorError);

/// The codes by which AWS's services ask a client to slow down. Most come with a 400.
const THROTTLES: &[&str] = &[
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
];

/// An answer is judged by its code, and then by [its status](Verdict::from_status). A request that was sent is never
/// `not_applied`, since the SDK may have sent it before.
impl<E: ProvideErrorMetadata + StdError + 'static> Classify for SdkError<E, Response> {
    as_std_error!();

    fn classify(&self) -> Verdict {
        if let Some(ours) = self.source().and_then(|source| source.downcast_ref::<Error>()) {
            return ours.classify();
        }
        match (self, self.raw_response()) {
            (_, Some(response)) => by_answer(self.code(), response),
            (Self::ConstructionFailure(_), _) => Verdict::ignored().not_applied(),
            (Self::DispatchFailure(failure), _) => {
                failure.as_connector_error().map_or(Verdict::unknown(), Classify::classify)
            }
            _ => Verdict::failure().retry(),
        }
    }
}

fn by_answer(code: Option<&str>, response: &Response) -> Verdict {
    let verdict = match (code.unwrap_or_default(), response.status().as_u16()) {
        (code, _) if THROTTLES.contains(&code) => Verdict::throttled(),
        ("RequestTimeout" | "RequestTimeoutException", _) => Verdict::from_status(408),
        // The body was cut short, or S3 has put an error in it after it had sent the status.
        (_, ..300) => Verdict::failure().retry(),
        (_, status) => Verdict::from_status(status),
    };
    let delay = response.headers().get("x-amz-retry-after").and_then(|ms| ms.parse().ok());
    match delay {
        Some(ms) if verdict.is_retryable() => verdict.retry_after(Duration::from_millis(ms)),
        _ => verdict,
    }
}

impl Classify for ConnectorError {
    as_std_error!();

    fn classify(&self) -> Verdict {
        if self.is_user() { Verdict::ignored() } else { Verdict::failure().retry() }
    }
}

/// A timeout or a deadline is a `TimeoutError`, and a refusal a `ConstructionFailure`. The original is its `source`.
impl<E, R> From<Error> for SdkError<E, R> {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Open | ErrorKind::Busy => Self::construction_failure(error),
            _ => Self::timeout_error(error),
        }
    }
}
