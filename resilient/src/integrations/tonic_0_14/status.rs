//! A `Status` for each of our errors, and a verdict for each `Status`.

use std::error::Error as _;
use std::sync::Arc;

use tonic::{Code, ConnectError, Status, TimeoutExpired};

use crate::extend::{chain, known};
use crate::http::grpc::Pushback;
use crate::{Classify, Error, ErrorKind, Verdict};

known!(Status, ConnectError);

/// On the response to a call that was shed. tonic removes this header from any `Status` that a handler
/// returns, so the mark is never relayed, even by a server that has no layer of ours.
pub(super) const NOT_APPLIED: (&str, &str) = ("grpc-message-type", "resilient.NotApplied");

/// A refusal is `UNAVAILABLE` with a pushback delay, and the rest `DEADLINE_EXCEEDED`. The message
/// names nothing internal. The original is the status's `source`, which is not sent.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let mut status = match error.kind() {
            ErrorKind::Timeout | ErrorKind::DeadlineExceeded => {
                Self::deadline_exceeded("deadline exceeded")
            }
            #[cfg(feature = "chaos")]
            ErrorKind::Injected => Self::unavailable("service unavailable"),
            ErrorKind::Open | ErrorKind::Busy => {
                let mut status = Self::unavailable("service unavailable");
                Pushback::of_refusal(&error).write(status.metadata_mut().as_mut());
                status
            }
        };
        status.set_source(Arc::new(error));
        status
    }
}

/// How tonic words a response that was reset or ended early, whatever code it gives it.
const BROKEN_OFF: [&str; 4] = [
    "h2 protocol error",
    "protocol error: missing grpc-status trailer",
    "Unexpected EOF decoding stream",
    "Missing response message",
];

/// A peer that relays such a status has words like these too, so the transport must be the source,
/// or the code one that tonic gives.
fn is_broken_off(status: &Status) -> bool {
    (status.source().is_some() || matches!(status.code(), Code::Unknown | Code::Internal))
        && BROKEN_OFF.iter().any(|start| status.message().starts_with(start))
}

/// Whether its message is the transport's own text, which may name a host or a certificate.
pub(super) fn has_transports_text(status: &Status) -> bool {
    // To name tonic's type would turn its transport on for every user.
    let is_transports = |link: &(dyn std::error::Error + 'static)| {
        link.is::<ConnectError>()
            || link.is::<hyper::Error>()
            || format!("{link:?}").starts_with("tonic::transport::Error")
    };
    (is_broken_off(status) || chain(status).skip(1).any(is_transports))
        && !is_from_tonics_timer(status)
}

/// Whether the server's application never saw the call (gRFC A6): it was not sent, or the server turned
/// it away as its connection closed. hyper may have sent the headers of a call that it cancels, but never a message.
/// A broken pipe may come after it was seen.
pub(super) fn was_never_seen(status: &Status) -> bool {
    let is_turned_away = |error: &h2::Error| match error.reason().filter(|_| error.is_remote()) {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM) && error.is_reset(),
    };
    chain(status).any(|link| {
        link.downcast_ref().is_some_and(hyper::Error::is_canceled)
            || link.downcast_ref().is_some_and(is_turned_away)
    })
}

/// Only the message tells this from any other `CANCELLED`.
fn is_from_tonics_timer(status: &Status) -> bool {
    status.code() == Code::Cancelled && status.message() == TimeoutExpired(()).to_string()
}

/// How tonic words a response that is not gRPC.
const NOT_GRPC: &str = "grpc-status header missing";

/// A failure worth retrying, which was not applied.
impl Classify for ConnectError {
    as_std_error!();

    fn classify(&self) -> Verdict {
        Verdict::failure().retry().not_applied()
    }
}

impl Classify for Status {
    as_std_error!();

    fn classify(&self) -> Verdict {
        if let Some(ours) = self.source().and_then(|source| source.downcast_ref::<Error>()) {
            return ours.classify();
        }
        let pushback = Pushback::read(self.metadata().as_ref());
        let verdict = match self.code() {
            _ if was_never_seen(self) || chain(self).any(|link| link.is::<ConnectError>()) => {
                Verdict::failure().retry().not_applied()
            }
            _ if is_broken_off(self) => Verdict::failure().retry(),
            Code::DeadlineExceeded => Verdict::out_of_time(),
            _ if is_from_tonics_timer(self) => Verdict::out_of_time(),
            Code::Unavailable
                if self.metadata().get(NOT_APPLIED.0).is_some_and(|it| it == NOT_APPLIED.1) =>
            {
                Verdict::failure().retry().not_applied()
            }
            Code::Unavailable => Verdict::failure().retry(),
            // A status that came from the peer has no source. These are the transport's.
            Code::Unknown | Code::Internal | Code::Cancelled if self.source().is_some() => {
                Verdict::failure().retry()
            }
            Code::Unknown | Code::Internal | Code::DataLoss => Verdict::failure(),
            Code::ResourceExhausted if pushback.is_some() => Verdict::throttled(),
            Code::ResourceExhausted | Code::Cancelled | Code::Aborted => Verdict::ignored(),
            // A proxy answered in plain HTTP. With a 404, it has no route to the service.
            Code::Unimplemented if self.message().starts_with(NOT_GRPC) => Verdict::failure(),
            _ if self.message().starts_with(NOT_GRPC) => Verdict::ignored(),
            _ => Verdict::healthy(),
        };
        match pushback {
            Some(Pushback::After(delay)) if verdict.is_retryable() => verdict.retry_after(delay),
            Some(Pushback::Never) => verdict.given_up(),
            _ => verdict,
        }
    }
}
