//! On whose behalf a call is made.

use std::fmt::{self, Display, Write};
use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};

use once_cell::sync::Lazy;

use super::priority::Priority;

/// What nested calls inherit, beside the deadline.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Caller {
    pub(crate) priority: Priority,
    pub(crate) tenant: Tenant,
}

/// A hash of the tenant's name, so the name is never kept or shown. Two that collide share one turn. The
/// hash is keyed, so a stranger can't choose whom to collide with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tenant(u32);

impl Tenant {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn of(name: &(impl Display + ?Sized)) -> Self {
        static KEYS: Lazy<RandomState> = Lazy::new(RandomState::new);
        let mut text = Hashed(KEYS.build_hasher());
        _ = write!(text, "{name}");
        Self((text.0.finish() as u32).max(1))
    }

    #[inline]
    pub(crate) fn or(self, other: Self) -> Self {
        if self == Self::NONE { other } else { self }
    }
}

/// Hashes text as it is formatted, which allocates nothing.
struct Hashed(DefaultHasher);

impl Write for Hashed {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write(text.as_bytes());
        Ok(())
    }
}
