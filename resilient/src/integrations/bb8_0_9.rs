use bb8::RunError;

use crate::extend::known;
use crate::{Classify, Verdict};

known!(RunError<std::io::Error>);
#[cfg(feature = "redis-1")]
known!(RunError<redis::RedisError>);
#[cfg(feature = "tokio-postgres-0_7")]
known!(RunError<tokio_postgres::Error>);

/// A timeout counts against the breaker, and was not applied. The backend judges its own errors.
impl<E: Classify> Classify for RunError<E> {
    fn classify(&self) -> Verdict {
        match self {
            Self::TimedOut => Verdict::failure().retry().not_applied(),
            Self::User(error) => error.classify(),
        }
    }

    fn log_text(&self) -> Option<String> {
        match self {
            Self::TimedOut => Some("timed out waiting for the pool".into()),
            Self::User(error) => error.log_text(),
        }
    }
}
