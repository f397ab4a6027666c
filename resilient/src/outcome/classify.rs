//! Verdicts for errors.

use std::error::Error as StdError;
use std::ops::Deref;
use std::sync::Arc;

use super::error::{Error, ErrorKind};
use super::text::log_text_with_sources;
use super::verdict::{Health, Retry, Verdict};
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
    /// By default it is `None`. The attribute then does as the derive would, and a [`Policy`](crate::Policy)
    /// logs no text.
    fn log_text(&self) -> Option<String> {
        None
    }
}

/// The verdict on an error that nothing is known about.
pub(crate) const UNKNOWN: Verdict =
    Verdict { health: Health::Unexplained, ..Verdict::failure().retry() };

impl Classify for Error {
    log_text_with_sources!();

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
}

impl<E: Classify + ?Sized> Classify for Arc<E> {
    fn classify(&self) -> Verdict {
        E::classify(self)
    }

    fn log_text(&self) -> Option<String> {
        E::log_text(self)
    }
}

/// An error that a [`Policy`](crate::Policy) can judge: one that is [`Classify`], or anyhow's or eyre's.
///
/// `How` is inferred. It lets the two implementations exist side by side.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which errors count against the breaker",
    label = "this type needs `resilient::Classify`",
    note = "add `#[derive(resilient::Classify)]` to it or, if the type is not yours, use `Policy::call_with`"
)]
pub trait HasVerdict<How> {
    #[doc(hidden)]
    fn __verdict(&self) -> Verdict;
    #[doc(hidden)]
    fn __log_text(&self) -> Option<String> {
        None
    }
}

#[doc(hidden)]
pub enum Labelled {}
#[doc(hidden)]
pub enum Chained {}

#[diagnostic::do_not_recommend]
impl<E: Classify> HasVerdict<Labelled> for E {
    fn __verdict(&self) -> Verdict {
        self.classify()
    }

    fn __log_text(&self) -> Option<String> {
        self.log_text()
    }
}

/// The `AsRef` leaves out a `Box`, which is `Classify` already.
#[diagnostic::do_not_recommend]
impl<E> HasVerdict<Chained> for E
where
    E: Deref<Target = dyn StdError + Send + Sync> + AsRef<dyn StdError>,
{
    fn __verdict(&self) -> Verdict {
        (**self).classify()
    }

    fn __log_text(&self) -> Option<String> {
        (**self).log_text()
    }
}
