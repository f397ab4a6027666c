//! What a call inherits from the calls around it, and what it reports back to them.
//!
//! It lives in thread-locals, but only while a body is polled or dropped: each future puts its own
//! values in first, and restores the old ones after. So it belongs to the future. None of the
//! thread-locals has a destructor, so a call works at any point in a thread's life.

pub(crate) mod attempt;
pub mod deadline;
pub(crate) mod findings;
pub(crate) mod frame;
pub(crate) mod holds;
pub(crate) mod inbox;
pub(crate) mod keys;
pub(crate) mod notes;
pub(crate) mod time_left;
pub(crate) mod write;
pub(crate) mod writes;
