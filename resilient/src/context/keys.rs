//! The `Idempotency-Key`s that a call has sent, so that a retry can be held to them. Pure.

/// Bounds the memory of a long attempt. A keyed request past this many counts as a plain write.
const MAX_KEYS: usize = 1_000;

/// The hashes of a request's method and path, and of its host and key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyedRequest {
    pub(crate) target: u64,
    pub(crate) key: u64,
}

/// How a request stands to those of earlier attempts. Where calls differ, the last of these decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precedent {
    None,
    /// An earlier attempt sent another key to this target, which this attempt has yet to send.
    OtherKey,
    SameKey,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sent {
    InThisAttempt,
    Earlier,
    EarlierAndAgain,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SentKeys {
    requests: Vec<(KeyedRequest, Sent)>,
    /// Whether the call is being retried only because its keys make that safe.
    pub(super) are_binding: bool,
}

impl SentKeys {
    /// Returns `false` if there is no room.
    pub(super) fn add(&mut self, request: KeyedRequest) -> bool {
        let is_known = self.requests.iter().any(|(known, _)| *known == request);
        let fits = self.requests.len() < MAX_KEYS;
        if fits && !is_known {
            self.requests.push((request, Sent::InThisAttempt));
        }
        fits || is_known
    }

    /// Notes that the request is being sent. A body may send several keys to one target, so a new key
    /// is taken for a new request once all the earlier ones have been sent again.
    pub(super) fn precedent(&mut self, request: KeyedRequest) -> Precedent {
        let mut precedent = Precedent::None;
        for (known, sent) in &mut self.requests {
            if *known == request && *sent != Sent::InThisAttempt {
                *sent = Sent::EarlierAndAgain;
                return Precedent::SameKey;
            }
            if known.target == request.target && *sent == Sent::Earlier && self.are_binding {
                precedent = Precedent::OtherKey;
            }
        }
        precedent
    }

    pub(super) fn next_attempt(&mut self, are_binding: bool) {
        self.are_binding = are_binding;
        self.requests.iter_mut().for_each(|(_, sent)| *sent = Sent::Earlier);
    }

    pub(super) fn into_requests(self) -> impl Iterator<Item = KeyedRequest> {
        self.requests.into_iter().map(|(request, _)| request)
    }
}
