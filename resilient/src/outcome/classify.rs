//! Verdicts for errors.

use std::sync::Arc;

use super::error::{Error, ErrorKind};
use super::verdict::{Retry, Verdict};
use crate::base::time::nanos;

/// An error that knows what it means for the breaker and for retries.
///
/// Derive it with [`#[derive(Classify)]`](macro@crate::Classify), or write it by hand:
///
/// ```
/// use resilient::{Classify, Verdict};
///
/// struct Status(u16);
///
/// impl Classify for Status {
///     fn classify(&self) -> Verdict {
///         match self.0 {
///             429 => Verdict::ignored().retry(),
///             500.. => Verdict::failure().retry(),
///             _ => Verdict::healthy(),
///         }
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which errors count against the breaker",
    label = "this type needs `resilient::Classify`",
    note = "add `#[derive(resilient::Classify)]` to it or, if the type is not yours, use `Policy::call_with`"
)]
pub trait Classify {
    /// The verdict on this error.
    fn classify(&self) -> Verdict;
}

/// The verdict on an error that nothing is known about.
pub(crate) const UNKNOWN: Verdict = Verdict::failure().retry();

impl Classify for Error {
    fn classify(&self) -> Verdict {
        match self.kind() {
            ErrorKind::Timeout => Verdict::failure().retry(),
            #[cfg(feature = "chaos")]
            ErrorKind::Injected => Verdict::failure().retry(),
            ErrorKind::DeadlineExceeded => {
                Verdict { retry: Retry::IfPersisting, ..Verdict::ignored() }
            }
            ErrorKind::Open | ErrorKind::Busy => Verdict {
                retry: Retry::IfFailingOver,
                not_before: self.retry_after().map_or(0, nanos),
                ..Verdict::ignored().not_applied()
            },
        }
    }
}

impl<E: Classify + ?Sized> Classify for Box<E> {
    fn classify(&self) -> Verdict {
        E::classify(self)
    }
}

impl<E: Classify + ?Sized> Classify for Arc<E> {
    fn classify(&self) -> Verdict {
        E::classify(self)
    }
}
