//! Verdicts for PostgreSQL's error codes.

use super::verdict::Verdict;

/// The classes that blame the request: its data, size or SQL, a constraint, or a function's `RAISE`.
const HEALTHY_CLASSES: [&str; 25] = [
    "03", "09", "0A", "0B", "0F", "0L", "0P", "0Z", "20", "21", "22", "23", "24", "25", "27", "2B",
    "2D", "2F", "34", "3B", "3F", "42", "44", "54", "P0",
];

/// How a line of context starts for a wait on a row or an index, a foreign key's check, and a `COPY`.
const OWN_WORK: [&str; 3] = ["while ", "SQL statement \"SELECT 1 FROM ", "COPY "];

impl Verdict {
    /// The verdict on a database's SQLSTATE, by PostgreSQL's codes.
    ///
    /// A wrong value, a violated constraint and wrong SQL are healthy. A serialization failure or a deadlock is
    /// ignored, and worth a retry. A lost connection is a failure worth retrying. A code that it does not know is ignored.
    ///
    /// It is never [`not_applied`](Self::not_applied), since the code may come from a procedure that has committed.
    /// [`from_postgres`](Self::from_postgres) can tell.
    pub fn from_sqlstate(code: &str) -> Self {
        // A driver seldom sends a wrong bind, and PgBouncer gives that code to all of its own errors.
        by_code(code, code == "08P01").not_applied_if(false)
    }

    /// The verdict on an error from PostgreSQL, for a driver that shows more of it than its code.
    ///
    /// It is fatal if its severity is FATAL or PANIC, and so ends the session or stops one from starting. `context`
    /// is its CONTEXT field, if it has one, which lists what the server was doing.
    pub fn from_postgres(code: &str, is_fatal: bool, context: Option<&str>) -> Self {
        let verdict = by_code(code, is_fatal);
        // A procedure may commit, and fail afterwards. The server may translate these words, so all
        // that is not known to be one statement's own work is taken for a routine.
        let outermost = context.and_then(|context| context.lines().last());
        let is_in_routine =
            outermost.is_some_and(|line| !OWN_WORK.iter().any(|it| line.starts_with(it)));
        verdict.not_applied_if(verdict.not_applied && !is_in_routine)
    }
}

fn by_code(code: &str, is_fatal: bool) -> Verdict {
    let class = code.get(..2).unwrap_or_default();
    match code {
        // A serialization failure or a deadlock, which rolled the transaction back.
        "40001" | "40P01" => Verdict::ignored().retry().not_applied(),
        // The connection was turned away. If not fatal, it was a running statement's, as by dblink.
        "53300" | "57P03" | "08001" | "08004" => {
            Verdict { not_applied: is_fatal, ..Verdict::failure().retry() }
        }
        // The connection was lost, perhaps after a commit.
        "57P01" | "57P02" | "08000" | "08003" | "08006" | "08007" | "40003" => {
            Verdict::failure().retry()
        }
        // Each of PgBouncer's own errors, even for a server that died in the middle of a query.
        "08P01" if is_fatal => Verdict::failure().retry(),
        // The login was rejected: the user, the database, the right to it, or it is closed.
        "28000" | "28P01" | "3D000" | "42501" | "55000" if is_fatal => {
            Verdict::failure().not_applied()
        }
        // The server ended an idle session.
        "57P05" | "25P03" => Verdict::ignored().retry(),
        // `statement_timeout`, which is often our own deadline.
        "57014" => Verdict::out_of_time(),
        // `transaction_timeout`; no database, disk or memory; a system error; corruption.
        "25P04" | "57P04" | "53000" | "53100" | "53200" | "58000" | "58030" | "XX001" | "XX002" => {
            Verdict::failure()
        }
        // Only if fatal: any error that has no code of its own gets this one, even for a search text.
        "XX000" if is_fatal => Verdict::failure(),
        // A demoted primary, or a write in a read-only transaction.
        "25006" => Verdict::ignored(),
        _ if is_fatal => Verdict::ignored(),
        // A wrong bind; a constraint checked at the commit.
        "08P01" | "40002" => Verdict::healthy(),
        _ if HEALTHY_CLASSES.contains(&class) => Verdict::healthy(),
        // What can be an outage or a caller's mistake, as 55P03 is both `lock_timeout` and NOWAIT.
        _ => Verdict::ignored(),
    }
}
