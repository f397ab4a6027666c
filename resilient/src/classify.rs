//! Verdicts for errors.

use std::error::Error as StdError;
use std::io;
use std::sync::Arc;

use crate::recognize::first_known;
use crate::{Error, ErrorKind, Verdict};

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
        inside(self).unwrap_or_else(|| by_kind(self.kind()))
    }
}

/// The verdict on a known error that this one carries. `source` skips that payload.
pub(crate) fn inside(error: &io::Error) -> Option<Verdict> {
    first_known(error.get_ref()?)
}

pub(crate) fn by_kind(kind: io::ErrorKind) -> Verdict {
    use io::ErrorKind as Kind;

    match kind {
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
        /// The outermost known error in the chain decides; with none, it is a failure worth retrying.
        impl Classify for $object {
            fn classify(&self) -> Verdict {
                first_known(self).unwrap_or(UNKNOWN)
            }
        }
    )*};
}

classify_by_chain!(dyn StdError, dyn StdError + Send, dyn StdError + Send + Sync);
