//! Verdicts for errors.

use std::error::Error as StdError;
use std::io;
use std::sync::Arc;

use crate::{Error, ErrorKind, Verdict, integrations};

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
            ErrorKind::DeadlineExceeded => Verdict::ignored(),
            ErrorKind::Open | ErrorKind::Busy => Verdict::ignored().not_applied(),
        }
    }
}

/// A known error inside decides. Otherwise its kind does:
///
/// | Kind | Verdict |
/// |---|---|
/// | `NotFound`, `AlreadyExists`, `PermissionDenied`, `InvalidInput`, `Unsupported`, `IsADirectory`, `NotADirectory`, `DirectoryNotEmpty` | healthy |
/// | `ConnectionRefused`, `AddrNotAvailable` | a failure worth retrying, and not applied |
/// | any other | a failure worth retrying |
impl Classify for io::Error {
    fn classify(&self) -> Verdict {
        use io::ErrorKind as Kind;

        // `source` skips the payload.
        if let Some(verdict) = self.get_ref().and_then(|payload| first_known(payload)) {
            return verdict;
        }
        match self.kind() {
            Kind::ConnectionRefused | Kind::AddrNotAvailable => UNKNOWN.not_applied(),
            Kind::NotFound
            | Kind::AlreadyExists
            | Kind::PermissionDenied
            | Kind::InvalidInput
            | Kind::Unsupported
            | Kind::IsADirectory
            | Kind::NotADirectory
            | Kind::DirectoryNotEmpty => Verdict::healthy(),
            _ => UNKNOWN,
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

macro_rules! classify_by_chain {
    ($($object:ty),*) => {$(
        /// The first known error in the chain decides; with none, it is a failure worth retrying.
        impl Classify for $object {
            fn classify(&self) -> Verdict {
                first_known(self).unwrap_or(UNKNOWN)
            }
        }
    )*};
}

classify_by_chain!(dyn StdError, dyn StdError + Send, dyn StdError + Send + Sync);

/// An error and its sources. Bounded, since nothing stops a chain from being a loop.
pub(crate) fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source()).take(64)
}

pub(crate) fn first_known(error: &(dyn StdError + 'static)) -> Option<Verdict> {
    chain(error).find_map(|link| integrations::KNOWN.iter().find_map(|known| known(link)))
}

pub(crate) type Recognizer = fn(&(dyn StdError + 'static)) -> Option<Verdict>;

pub(crate) fn recognize<E: Classify + StdError + 'static>(
    error: &(dyn StdError + 'static),
) -> Option<Verdict> {
    error.downcast_ref::<E>().map(E::classify)
}
