//! Finds the name that someone probably meant.

use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::Arc;

use super::sync::RwLock;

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

/// How many names on each side of a newcomer are compared with it, in each order.
const NEIGHBOURS: usize = 16;

/// Names, kept so that one is checked against few of them. A slip leaves the start or the end of a
/// name as it was, so the name that was meant sorts nearby, forwards or backwards.
#[derive(Debug, Default)]
struct Dictionary {
    forwards: BTreeSet<(String, Arc<str>)>,
    backwards: BTreeSet<(String, Arc<str>)>,
}

impl Dictionary {
    fn insert(&mut self, name: &str) {
        let [forwards, backwards] = entries(name);
        self.forwards.insert(forwards);
        self.backwards.insert(backwards);
    }

    /// The name that this one, which is not listed, is a slip of the finger away from.
    fn likely_meant(&self, name: &str) -> Option<&str> {
        let [forwards, backwards] = entries(name);
        if self.forwards.contains(&forwards) {
            return None;
        }
        let orders = [(&self.forwards, &forwards), (&self.backwards, &backwards)];
        let nearby = orders.into_iter().flat_map(|(names, entry)| {
            let before = names.range(..entry).rev().take(NEIGHBOURS);
            before.chain(names.range(entry..).take(NEIGHBOURS))
        });
        nearest(name, nearby.map(|(_, name)| &**name))
    }
}

fn entries(name: &str) -> [(String, Arc<str>); 2] {
    let (folded, name) = (name.to_lowercase(), Arc::<str>::from(name));
    [(folded.clone(), name.clone()), (folded.chars().rev().collect(), name)]
}

/// Names that others are checked against.
#[derive(Default)]
pub(crate) struct Names(RwLock<Dictionary>);

impl Names {
    pub(crate) fn insert(&self, name: &str) {
        self.0.write().insert(name);
    }

    #[cfg(any(feature = "chaos", feature = "fleet"))]
    pub(crate) fn contains(&self, name: &str) -> bool {
        let [forwards, _] = entries(name);
        self.0.read().forwards.contains(&forwards)
    }

    pub(crate) fn likely_meant(&self, name: &str) -> Option<String> {
        self.0.read().likely_meant(name).map(str::to_owned)
    }

    /// For the first use of a name, when these are the names that have been configured.
    #[cold]
    pub(crate) fn warn_if_misspelt(&self, kind: &str, name: &str, at: &Location<'_>) {
        if let Some(similar) = self.likely_meant(name) {
            tracing::warn!(
                target: "resilient",
                name,
                similar,
                call_site = %at,
                "this {kind} has the default settings, but one with a similar name is configured: is it misspelt?"
            );
        }
    }
}
