//! Which calls go first when a breaker's limits leave room for only some.

/// How much a call matters, when a dependency can't take every call. Nested calls inherit it.
///
/// Waiting calls go in order of priority. Within one, tenants take turns, and each one's calls go in order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// May use 80% of the slots, and at least one.
    Low,
    /// May use every slot, or 90% of them if a `High` call was seen within the breaker's window.
    #[default]
    Normal,
    /// May use every slot.
    High,
}
