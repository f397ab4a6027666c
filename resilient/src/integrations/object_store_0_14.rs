use std::error::Error as StdError;

use object_store::Error;

use crate::extend::{chain, first_known, known};
use crate::{Classify, Verdict};

known!(Error);

/// An object that is missing, exists already or has changed is healthy, in any store. Any other answer is judged by
/// [its status](Verdict::from_status). A request is never `not_applied`, since the store may have sent it before.
impl Classify for Error {
    as_std_error!();

    fn classify(&self) -> Verdict {
        match self {
            Self::Generic { source, .. } => match source.downcast_ref::<crate::Error>() {
                Some(ours) => ours.classify(),
                None => by_cause(&**source).not_applied_if(false),
            },
            Self::NotFound { .. }
            | Self::AlreadyExists { .. }
            | Self::Precondition { .. }
            | Self::NotModified { .. }
            | Self::InvalidPath { .. }
            | Self::PermissionDenied { .. }
            | Self::Unauthenticated { .. } => Verdict::healthy(),
            _ => Verdict::ignored(),
        }
    }
}

fn by_cause(cause: &(dyn StdError + 'static)) -> Verdict {
    let by_request = chain(cause).find_map(|link| by_message(&link.to_string()));
    by_request.or_else(|| first_known(cause)).unwrap_or(Verdict::unknown())
}

/// The type that has a request's status is private, so that shows only in its message.
fn by_message(message: &str) -> Option<Verdict> {
    // No answer came, or S3 has put an error in the body after it had sent a 200.
    if message.starts_with("HTTP error: ")
        || message.starts_with("Server returned error response: ")
    {
        return Some(Verdict::failure().retry());
    }
    let answer = message.strip_prefix("Server returned non-2xx status code: ")?;
    Some(match answer.get(..3)?.parse().ok()? {
        503 if answer.contains("<Code>SlowDown</Code>") => Verdict::throttled(),
        400 if answer.contains("<Code>RequestTimeout</Code>") => Verdict::from_status(408),
        status => Verdict::from_status(status),
    })
}

/// It travels as `Generic`, whose `source` is the original.
impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::Generic { store: "resilient", source: Box::new(error) }
    }
}
