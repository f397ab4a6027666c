//! Verdicts for the errors of tokio-postgres itself, whose kind is private and shows only in the message.

use crate::Verdict;

/// How the messages about a caller's parameters, rows and columns start.
const MISTAKES: &[&str] = &[
    "error serializing parameter",
    "error deserializing column",
    "invalid column",
    "query returned an unexpected number of",
    "expected ",
];

pub(super) fn verdict(message: &str) -> Option<Verdict> {
    Some(match message {
        "error connecting to server" | "error performing TLS handshake" => {
            Verdict::failure().retry().not_applied()
        }
        "connection closed"
        | "error communicating with the server"
        | "timeout waiting for server"
        | "unexpected message from server" => Verdict::failure().retry(),
        "authentication error" => Verdict::failure().not_applied(),
        "invalid connection string" | "invalid configuration" => Verdict::ignored().not_applied(),
        // A NUL in the SQL or too many binds causes either, depending on the method.
        "error encoding message to server" | "error parsing response from server" => {
            Verdict::ignored()
        }
        _ if MISTAKES.iter().any(|start| message.starts_with(start)) => Verdict::healthy(),
        _ => return None,
    })
}
