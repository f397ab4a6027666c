//! Finds the name that someone probably meant.

/// Comparing is quadratic in the length.
const LONGEST_COMPARED: usize = 128;

/// The candidate that `name` is a slip of the finger away from.
pub(crate) fn nearest<'a>(
    name: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let slips_allowed = if name.len() < 8 { 1 } else { 2 };
    let comparable = candidates.filter(|other| name.len().max(other.len()) <= LONGEST_COMPARED);
    let distances = comparable
        .map(|other| (strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase()), other));
    distances.min().filter(|(slips, _)| *slips <= slips_allowed).map(|(_, other)| other)
}
