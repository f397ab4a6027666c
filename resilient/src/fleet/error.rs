//! Why the fleet could not do what it was asked.

use std::fmt;

const BARE_ERR: &str =
    "Redis answered ERR: check the URL's password and database, and that it allows scripts";

/// An argument was wrong, or Redis could not be used. The message never holds the URL's password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetError(pub(super) String);

impl FleetError {
    /// A server's own words may quote a command's arguments, and so the password.
    pub(super) fn from_redis(error: redis::RedisError) -> Self {
        Self(match error.code() {
            _ if error.is_io_error() => format!("Redis can't be reached: {error}"),
            Some("ERR") => BARE_ERR.into(),
            Some(code) => format!("Redis answered {}", code.escape_debug()),
            None => format!("Redis can't be used: {}", error.category()),
        })
    }
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for FleetError {}
