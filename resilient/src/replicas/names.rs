//! A member's name, which may be a URL with a secret in it.

use super::pool::mix;

/// A name without the parts of a URL or a connection string that may be secret.
pub(super) fn label(name: &str, id: u64) -> String {
    let after_scheme = name.split_once("://").map(|(_, rest)| rest);
    let after_user = after_scheme.unwrap_or(name).rsplit('@').next().unwrap_or_default();
    let is_end = |letter| letter == '?' || (after_scheme.is_some() && "/#;".contains(letter));
    let host = after_user.split(is_end).next().unwrap_or_default();
    // In `password=a@b`, what follows the `@` is no host.
    let is_pairs = after_scheme
        .map_or(name.split('?').next(), |_| Some(host))
        .is_some_and(|it| it.contains('='));
    if is_pairs || host.is_empty() { format!("#{id}") } else { host.into() }
}

/// What stands for it in a breaker's name. `None` if its label leaves out more than a scheme, and so could be another's too.
pub(super) fn plain_name(name: &str) -> Option<&str> {
    let plain =
        name.split_once("://").map_or(name, |(_, rest)| rest.strip_suffix('/').unwrap_or(rest));
    (label(name, 0) == plain).then_some(plain)
}

/// Unlike std's hashers, it is the same in every process and every release.
pub(super) fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(1, |hash, byte| mix(hash ^ u64::from(byte)))
}
