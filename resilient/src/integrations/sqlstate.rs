//! Verdicts for PostgreSQL's error codes. Classes 08, 40 and 57 mix kinds, so they go by code.

use crate::Verdict;

pub(super) fn verdict(code: &str) -> Verdict {
    match code {
        // A serialization failure or a deadlock, which rolled the transaction back.
        "40001" | "40P01" => Verdict::ignored().retry().not_applied(),
        // The connection was turned away.
        "53300" | "57P03" | "08001" | "08004" => Verdict::failure().retry().not_applied(),
        // The connection was lost, perhaps after a commit.
        "57P01" | "57P02" | "08000" | "08003" | "08006" | "08007" | "40003" => {
            Verdict::failure().retry()
        }
        // `statement_timeout`, which is often our own deadline.
        "57014" => Verdict::PEER_EXPIRED,
        // No database, disk or memory; a system error; an internal error.
        "57P04" | "53100" | "53200" => Verdict::failure(),
        _ if code.starts_with("58") || code.starts_with("XX") => Verdict::failure(),
        _ => Verdict::healthy(),
    }
}
