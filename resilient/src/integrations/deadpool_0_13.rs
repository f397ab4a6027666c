use deadpool::managed::{HookError, PoolError};

use crate::extend::known;
use crate::{Classify, Verdict};

known!(PoolError<std::io::Error>);
#[cfg(feature = "redis-1")]
known!(PoolError<redis::RedisError>);
#[cfg(feature = "tokio-postgres-0_7")]
known!(PoolError<tokio_postgres::Error>);

/// A timeout counts against the breaker, and was not applied. The backend judges its own errors.
impl<E: Classify> Classify for PoolError<E> {
    fn classify(&self) -> Verdict {
        match self {
            Self::Timeout(_) | Self::PostCreateHook(_) => Verdict::failure().retry().not_applied(),
            // Not marked `not_applied`: `?` puts a query's error here too.
            Self::Backend(error) => error.classify(),
            Self::Closed | Self::NoRuntimeSpecified => Verdict::ignored().not_applied(),
        }
    }

    fn log_text(&self) -> Option<String> {
        match self {
            Self::Backend(error) | Self::PostCreateHook(HookError::Backend(error)) => {
                error.log_text()
            }
            Self::PostCreateHook(HookError::Message(message)) => Some(message.to_string()),
            Self::Timeout(stage) => Some(format!("the pool timed out: {stage:?}")),
            Self::Closed => Some("the pool is closed".into()),
            Self::NoRuntimeSpecified => Some("the pool has a timeout, but no runtime".into()),
        }
    }
}
