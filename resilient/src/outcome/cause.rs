//! Why a call has no good answer.

use std::fmt;

use super::error::Error;

/// Why a call has no good answer. A fallback closure gets one, and
/// [`Policy::call_with`](crate::Policy::call_with) returns one.
#[derive(Clone, Debug)]
pub enum Cause<T, E> {
    /// The library ended the call.
    Stopped(Error),
    /// The last attempt returned this error.
    Failed(E),
    /// The last attempt returned this value, and `classify` did not find it healthy.
    BadValue(T),
}

impl<T, E> Cause<T, E> {
    /// What the caller would have got with no fallback.
    ///
    /// ```
    /// # use resilient::resilient;
    /// #[resilient(timeout = "1s")]
    /// #[fallback(|cause| {
    ///     eprintln!("no stock figure: {cause}");
    ///     cause.into_result()
    /// })]
    /// async fn stock() -> anyhow::Result<u32> { Ok(3) }
    /// ```
    pub fn into_result(self) -> Result<T, E>
    where
        E: From<Error>,
    {
        match self {
            Self::Stopped(error) => Err(error.into()),
            Self::Failed(error) => Err(error),
            Self::BadValue(value) => Ok(value),
        }
    }
}

impl<T, E: fmt::Display> fmt::Display for Cause<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped(error) => error.fmt(f),
            Self::Failed(error) => error.fmt(f),
            Self::BadValue(_) => f.write_str("the answer was classified as unhealthy"),
        }
    }
}

impl<T: fmt::Debug, E: std::error::Error> std::error::Error for Cause<T, E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Failed(error) => error.source(),
            Self::Stopped(_) | Self::BadValue(_) => None,
        }
    }
}
