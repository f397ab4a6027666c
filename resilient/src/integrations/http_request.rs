//! What an HTTP request means for the record of writes.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use http::header::{IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use once_cell::sync::Lazy;

use super::headers::NOT_APPLIED;
use super::{http_quota, http_status};
use crate::context::feedback::{Feedback, When};
use crate::context::keys::{KeyedRequest, Precedent};
use crate::context::writes::{Failure, Kind, Write};
use crate::context::{history, span, usage};
use crate::outcome::verdict::Verdict;

static HASHER: Lazy<RandomState> = Lazy::new(RandomState::new);

/// A request that is on its way. Unless it is a read, dropping this leaves it counted.
pub(super) struct Sending {
    write: Option<Write>,
    /// The hash of where it was sent.
    url: u64,
    /// An earlier attempt sent it, with the same key.
    is_repeat: bool,
    /// For a DELETE: whether an earlier attempt may have applied it.
    delete: Option<bool>,
}

/// A retry came to the same method and path with another `Idempotency-Key`, or on another host.
#[derive(Debug)]
pub(super) struct KeyChanged;

impl fmt::Display for KeyChanged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "the request was not sent again: its Idempotency-Key or its host differs from that of an earlier attempt, \
             which may have been applied. Make the key outside the function that retries, or from `call_id()`",
        )
    }
}

impl Sending {
    pub(super) fn begin(
        method: &Method,
        url: &str,
        headers: &HeaderMap,
    ) -> Result<Self, KeyChanged> {
        span::note_http_request();
        if method.is_safe() {
            return Ok(Self { write: None, url: 0, is_repeat: false, delete: None });
        }
        let key =
            headers.get("idempotency-key").filter(|key| !key.as_bytes().trim_ascii().is_empty());
        // Once it has been applied its condition no longer holds, so a repeat would get a 412.
        let is_conditional = [IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE]
            .iter()
            .any(|name| headers.contains_key(name));
        let (kind, is_repeat) = match key.map(|key| history::check_key(keyed(method, url, key))) {
            Some(Precedent::OtherKey) => return Err(KeyChanged),
            Some(precedent) => (Kind::Keyed, precedent == Precedent::SameKey),
            None if method.is_idempotent() && !is_conditional => (Kind::Repeatable, false),
            None => (Kind::Plain, false),
        };
        let url = hash_of(url);
        let delete = (method == Method::DELETE).then(|| history::note_delete(url));
        Ok(Self { write: Some(Write::begin(kind)), url, is_repeat, delete })
    }

    /// Whether this response only says that an earlier attempt's DELETE has worked.
    pub(super) fn was_deleted_earlier(&self, status: StatusCode, url: &str) -> bool {
        self.delete == Some(true) && status == StatusCode::NOT_FOUND && hash_of(url) == self.url
    }

    fn note_nothing_deleted(&self) {
        if self.delete.is_some() {
            history::take_back_delete(self.url);
        }
    }

    /// No response came. Gives the verdict back, marked if the write still counts.
    pub(super) fn failed(self, verdict: Verdict) -> Verdict {
        let Some(write) = self.write else { return verdict };
        if verdict.not_applied {
            self.note_nothing_deleted();
            write.take_back();
            return verdict;
        }
        write.fail(Failure::Request);
        Verdict { is_on_a_write: true, ..verdict }
    }

    /// Gives the verdict on the response back, as this request bears on it.
    pub(super) fn answered(
        self,
        verdict: Verdict,
        status: StatusCode,
        url: &str,
        headers: &HeaderMap,
    ) -> Verdict {
        usage::note_remaining(http_quota::remaining(headers));
        if verdict.peer_gave_up {
            // The verdict says so too, but the caller may wrap the error in one that hides its verdict.
            Feedback { gave_up: When::JustNow, ..Feedback::default() }.send();
        }
        // After a redirect, the response is to another request, and the write has been applied.
        let is_refused = status.as_u16() >= 400 && self.write.is_some() && hash_of(url) == self.url;
        let Some(write) = self.write.filter(|_| is_refused) else { return verdict };
        let was_shed =
            status == StatusCode::SERVICE_UNAVAILABLE && headers.contains_key(NOT_APPLIED);
        if was_shed || status.is_client_error() {
            self.note_nothing_deleted();
        }
        if was_shed {
            write.take_back();
            return verdict.not_applied();
        }
        // `x-should-retry: true` asks for a retry, and promises nothing.
        if status == StatusCode::TOO_MANY_REQUESTS && !verdict.peer_gave_up {
            write.take_back();
            return verdict;
        }
        write.fail(if status.is_client_error() {
            Failure::RejectedRequest
        } else {
            Failure::Request
        });
        if status == StatusCode::CONFLICT && self.is_repeat {
            // The peer is still running the earlier request.
            return http_status::with_headers(Verdict::ignored().retry(), headers);
        }
        Verdict { is_on_a_write: true, ..verdict }
    }
}

/// A retry may be signed anew in its query, so that is left out. The host goes with the key, since
/// a key means nothing to a host that has not seen it.
fn keyed(method: &Method, url: &str, key: &HeaderValue) -> KeyedRequest {
    let bare = url.split(['?', '#']).next().unwrap_or(url);
    let (origin, path) = bare.split_at(bare.match_indices('/').nth(2).map_or(0, |(at, _)| at));
    KeyedRequest {
        target: HASHER.hash_one((method, path)),
        key: HASHER.hash_one((origin, key.as_bytes())),
    }
}

/// The fragment is not sent, and a response's URL may lack it.
fn hash_of(url: &str) -> u64 {
    HASHER.hash_one(url.split('#').next())
}
