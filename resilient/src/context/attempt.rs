//! What a body can learn about the attempt that it is.

use super::history;

/// The innermost attempt that is running, or `None` outside any.
///
/// ```
/// #[resilient::resilient(timeout = "2s", retries = 3)]
/// async fn pay(cents: u32) -> std::io::Result<()> {
///     let attempt = resilient::attempt().expect("this is an attempt");
///     let idempotency_key = format!("{:032x}", attempt.call_id());
///     println!("attempt {} with key {idempotency_key}", attempt.number());
///     Ok(())
/// }
/// ```
pub fn attempt() -> Option<Attempt> {
    history::identity().map(|identity| Attempt {
        number: identity.earlier_attempts.saturating_add(1),
        is_hedge: identity.is_hedge,
        call_id: identity.call_id.unwrap_or_default(),
    })
}

/// One run of a call's body. See [`attempt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    number: u32,
    is_hedge: bool,
    call_id: u128,
}

impl Attempt {
    /// 1 for the first attempt, and one more for each retry or hedge.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Whether it was started beside a slow attempt.
    pub fn is_hedge(&self) -> bool {
        self.is_hedge
    }

    /// The same for every attempt of a call, and random enough across processes to be an idempotency key.
    ///
    /// A caller's retry would be a new call with a new id. So once this is read, the call counts as a
    /// write for its callers, and they don't retry it.
    pub fn call_id(&self) -> u128 {
        history::note_read(self.call_id);
        self.call_id
    }
}
