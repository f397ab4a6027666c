//! Verdicts for MySQL's and MariaDB's errors. The number decides first, since the SQLSTATE may be
//! missing, is `HY000` for most, and is that of a syntax error for some outages.

use crate::Verdict;

/// The SQLSTATE classes that blame the request: its data or SQL, a constraint, or a `SIGNAL`.
const HEALTHY_CLASSES: [&str; 12] =
    ["01", "02", "0A", "20", "21", "22", "23", "24", "25", "42", "44", "45"];

pub(super) fn verdict(number: u16, sqlstate: Option<&str>) -> Verdict {
    let class = sqlstate.and_then(|state| state.get(..2)).unwrap_or_default();
    match number {
        // Turned away: too many connections, a user's quota, a blocked host, no thread, offline
        // mode, or a Galera node that is not ready.
        1040 | 1203 | 1226 | 1129 | 1135 | 3032 | 1047 => Verdict::failure().retry().not_applied(),
        // A shutdown, the network or a killed session, perhaps after a commit. A proxy passes on
        // the client library's numbers, from 2002.
        1053 | 1158..=1161 | 1927 | 3169 | 2002 | 2003 | 2006 | 2013 | 2055 => {
            Verdict::failure().retry()
        }
        // The server ended an idle session.
        4031 => Verdict::ignored().retry(),
        // A deadlock, which rolled the transaction back.
        1213 => Verdict::ignored().retry().not_applied(),
        // A lock wait timeout, which rolled back only the statement.
        1205 => Verdict::failure().retry(),
        // MySQL's and MariaDB's statement timeouts, which are often our own deadline.
        3024 | 1969 => Verdict::out_of_time(),
        // A rejected login: the password, the host, or an account that is locked or has expired.
        1045 | 1698 | 1130 | 3118 | 1820 | 1862 => Verdict::failure(),
        // No disk, memory or room for statements.
        1021 | 1114 | 1037 | 1041 | 1461 => Verdict::failure(),
        // A file, engine or commit error; corruption.
        3 | 1024 | 1026 | 1030 | 1180 | 1034 | 1194 | 1195 | 1712 => Verdict::failure(),
        // A database that is forbidden or missing, whether a login or a statement named it.
        1044 | 1049 => Verdict::ignored(),
        // A demoted primary, or a write in a read-only transaction.
        1290 | 1792 | 1836 => Verdict::ignored(),
        // Mistakes under HY000. In values: no default, a wrong value, text or collation, a check.
        1364 | 1366 | 1525 | 1300 | 3854 | 3988 | 1267 | 1270 | 1271 | 3819 => Verdict::healthy(),
        // In SQL: a subquery, an aggregate, arguments, too many binds, NOWAIT, a pattern.
        1093 | 1111 | 1210 | 1390 | 3572 | 3685..=3697 => Verdict::healthy(),
        _ if HEALTHY_CLASSES.contains(&class) => Verdict::healthy(),
        _ => Verdict::ignored(),
    }
}
