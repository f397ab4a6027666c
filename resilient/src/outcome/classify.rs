//! Verdicts for errors.

use std::error::Error as StdError;
use std::sync::Arc;

use super::error::{Error, ErrorKind};
use super::text;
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
///             429 => Verdict::throttled(),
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

    /// What [`log_details`](crate::log_details) logs of this error. The derive gives its message and its
    /// sources, or else its `Debug`.
    ///
    /// By default it is the text of [`as_std_error`](Self::as_std_error). If that is `None`, the attribute does as
    /// the derive would, and a [`Policy`](crate::Policy) logs no text.
    fn log_text(&self) -> Option<String> {
        self.as_std_error().map(text::with_sources)
    }

    /// `Some(self)`, for a type that is an `Error`. Its text can then be logged, and what
    /// [`recognize`](crate::recognize()) has taught of the type comes before [`classify`](Self::classify).
    fn as_std_error(&self) -> Option<&(dyn StdError + 'static)> {
        None
    }
}

impl Classify for Error {
    fn as_std_error(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self)
    }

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
                is_refusal: true,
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

    fn log_text(&self) -> Option<String> {
        E::log_text(self)
    }

    fn as_std_error(&self) -> Option<&(dyn StdError + 'static)> {
        E::as_std_error(self)
    }
}

impl<E: Classify + ?Sized> Classify for Arc<E> {
    fn classify(&self) -> Verdict {
        E::classify(self)
    }

    fn log_text(&self) -> Option<String> {
        E::log_text(self)
    }

    fn as_std_error(&self) -> Option<&(dyn StdError + 'static)> {
        E::as_std_error(self)
    }
}
