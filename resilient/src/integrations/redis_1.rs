use std::error::Error as _;
use std::io;

use redis::{ErrorKind, RedisError, ServerError};

use crate::extend::{chain, first_known, known};
use crate::{Classify, Error, Verdict};

// A `#[error(transparent)]` wrapper hides the error that it wraps, but not that error's source.
known!(RedisError, ServerError);

const LOST: Verdict = Verdict::failure().retry();

/// A lost connection or a server that can't serve counts against the breaker. A wrong type or
/// argument is healthy. An error from a pipeline, a transaction or a script may have been applied.
impl Classify for RedisError {
    as_std_error!();

    fn classify(&self) -> Verdict {
        if let Some(error) = chain(self).find_map(|link| link.downcast_ref::<io::Error>()) {
            // Our own errors travel in here too.
            let by_socket = LOST.not_applied_if(self.is_connection_refusal());
            return error.get_ref().and_then(|inner| first_known(inner)).unwrap_or(by_socket);
        }
        // Only a pipeline's or a transaction's error has no source. Its `code` is the first one's.
        if self.source().is_none() {
            if let Some(errors) = self.clone().into_server_errors() {
                return worst(errors.iter().map(|(_, error)| error.classify()));
            }
        }
        let detail = self.detail().unwrap_or_default();
        let answer = self.code().map(|code| by_answer(code, detail));
        match self.kind() {
            // The server may have turned the login away before it looked at the password.
            ErrorKind::AuthenticationFailed => {
                answer.filter(Verdict::is_failure).unwrap_or(Verdict::failure()).not_applied()
            }
            // Bytes that are not Redis's protocol have the same kind as a reply of the wrong type.
            ErrorKind::Parse if detail.starts_with("Parse error at") => LOST,
            ErrorKind::Parse | ErrorKind::UnexpectedReturnType => Verdict::healthy(),
            ErrorKind::Io | ErrorKind::ClusterConnectionNotFound => LOST,
            // Of this kind, only the TLS libraries' errors have a source.
            ErrorKind::Client if self.source().is_some() => LOST,
            ErrorKind::MasterNameNotFoundBySentinel | ErrorKind::NoValidReplicasFoundBySentinel => {
                LOST.not_applied()
            }
            ErrorKind::InvalidClientConfig | ErrorKind::EmptySentinelList => {
                Verdict::ignored().not_applied()
            }
            _ => answer.unwrap_or(Verdict::ignored()),
        }
    }
}

/// It is never `not_applied`, since it may be one of a pipeline's errors.
impl Classify for ServerError {
    as_std_error!();

    fn classify(&self) -> Verdict {
        by_answer(self.code(), self.details().unwrap_or_default()).not_applied_if(false)
    }
}

fn worst(verdicts: impl Iterator<Item = Verdict>) -> Verdict {
    verdicts
        .max_by_key(|verdict| (verdict.is_failure(), !verdict.is_healthy(), verdict.is_retryable()))
        .unwrap_or(Verdict::ignored())
}

/// The verdict on the server's answer to a single command.
fn by_answer(code: &str, detail: &str) -> Verdict {
    // A script may write and then fail. The server names the script in an error that it raises
    // there, and an error that the script makes up lacks the server's words.
    let is_from_script = detail.contains("@user_script") || detail.contains("@user_function");
    let rejected = |verdict: Verdict, words: &str| {
        verdict.not_applied_if(!is_from_script && detail.contains(words))
    };
    match code {
        "LOADING" => rejected(LOST, "is loading the dataset"),
        "BUSY" => rejected(LOST, "is busy running"),
        "MASTERDOWN" => rejected(LOST, "Link with MASTER is down"),
        "CLUSTERDOWN" if detail.starts_with("Hash slot") => rejected(LOST, "not served"),
        "CLUSTERDOWN" => rejected(LOST, "The cluster is down"),
        "TRYAGAIN" => rejected(LOST, "during rehashing of slot"),
        "ERR" if detail.starts_with("max number of clients") => rejected(LOST, "reached"),
        "OOM" => rejected(Verdict::failure(), "used memory > 'maxmemory'"),
        "MISCONF" if detail.starts_with("Errors writing") => rejected(Verdict::failure(), "AOF"),
        "MISCONF" => rejected(Verdict::failure(), "persist"),
        "NOREPLICAS" => rejected(Verdict::failure(), "Not enough good replicas"),
        "NOAUTH" => rejected(Verdict::failure(), "Authentication required"),
        "WRONGPASS" => rejected(Verdict::failure(), "invalid username-password pair"),
        // A demoted primary, or a write sent to a replica by mistake.
        "READONLY" => rejected(Verdict::ignored(), "only replica"),
        "EXECABORT" => {
            let cause = detail.strip_prefix("Transaction discarded because of: ");
            let (code, detail) = cause.and_then(|cause| cause.split_once(' ')).unwrap_or_default();
            by_answer(code, detail).not_applied_if(false)
        }
        "WRONGTYPE" | "NOSCRIPT" | "NOGROUP" | "BUSYGROUP" | "BUSYKEY" | "CROSSSLOT" => {
            Verdict::healthy()
        }
        "ERR" if MISTAKES.iter().any(|words| detail.starts_with(words)) => Verdict::healthy(),
        _ => Verdict::ignored(),
    }
}

/// How the `ERR`s that blame the request start. A proxy with no server behind it says `ERR` too.
const MISTAKES: &[&str] = &[
    "syntax error",
    "wrong number of arguments",
    "Unsupported option",
    "no such key",
    "value is not",
    "value is out of range",
    "hash value is not",
    "min or max",
    "bit is not",
    "bit offset is not",
    "timeout is",
    "index out of range",
    "offset is out of range",
    "increment or decrement would overflow",
    "increment would produce",
    "resulting score is not a number",
    "string exceeds maximum allowed size",
    "invalid expire time",
    "invalid cursor",
    "invalid longitude,latitude pair",
    "Invalid stream ID",
    "The ID specified in XADD",
];

/// It travels as an I/O error, and keeps its verdict. `is_timeout` is true for a timeout of ours.
impl From<Error> for RedisError {
    fn from(error: Error) -> Self {
        io::Error::from(error).into()
    }
}
