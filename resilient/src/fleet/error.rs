//! Why the fleet could not do what it was asked.

use std::fmt;

const BARE_ERR: &str = "Redis answered ERR: check the URL's password and database, and that its user has `+@read +@write +@scripting +@connection +time`";
const NO_PROVIDER: &str = "rustls has no crypto provider: turn on one of its features `ring` and `aws_lc_rs`, or call `CryptoProvider::install_default`";

/// An argument was wrong, or Redis could not be used. The message never holds the URL's password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetError(pub(super) String);

impl FleetError {
    /// A server's own words may quote a command's arguments, and so the password.
    pub(super) fn from_redis(error: redis::RedisError) -> Self {
        Self(match error.code() {
            _ if error.is_io_error() => format!("Redis can't be reached: {error}"),
            Some(code) => return Self::from_code(code),
            None => format!("Redis can't be used: {}", error.category()),
        })
    }

    pub(super) fn from_code(code: &str) -> Self {
        Self(match code {
            "ERR" => BARE_ERR.into(),
            "OOM" => "Redis is out of memory".into(),
            "READONLY" => "Redis is a read-only replica: give the primary's address".into(),
            code => format!("Redis answered {}", code.escape_debug()),
        })
    }

    pub(super) fn from_connecting(ended: &tokio::task::JoinError) -> Self {
        let lacks_provider = ended.to_string().contains("CryptoProvider");
        Self(
            if lacks_provider {
                NO_PROVIDER
            } else {
                "connecting to Redis has panicked, or was cancelled"
            }
            .into(),
        )
    }

    pub(super) fn stopped() -> Self {
        Self("the runtime that joined the fleet has stopped".into())
    }
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for FleetError {}
