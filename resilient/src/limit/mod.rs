//! How many attempts a breaker lets run at once.

pub(crate) mod places;
