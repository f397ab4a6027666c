//! The client's half: what a request carries, and what it means for the record of writes.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use http::header::{IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use once_cell::sync::Lazy;

use super::headers::{self, NOT_APPLIED};
use super::{quota, status};
use crate::context::feedback::{Feedback, When};
use crate::context::freshness::EndOfWrite;
use crate::context::keys::{KeyedRequest, Precedent};
use crate::context::writes::{Failure, Kind, Write};
use crate::context::{history, span, usage};
use crate::extend::known;
use crate::outcome::classify::Classify;
use crate::outcome::verdict::Verdict;

static HASHER: Lazy<RandomState> = Lazy::new(RandomState::new);

/// A request that is on its way.
///
/// [`begin`](Self::begin) it just before you send, inside the attempt. End it with [`answered`](Self::answered) or
/// [`failed`](Self::failed), and make the verdict that they return that of your error. Dropped, it leaves a write
/// counted, as a timeout needs.
///
/// A POST, a PATCH or a conditional PUT or DELETE is a [write](macro@crate::resilient#idempotent), which the
/// functions around it don't repeat. With an `Idempotency-Key`, the nearest one that has retries does.
#[derive(Debug)]
#[must_use]
pub struct Sending {
    write: Option<Write>,
    /// The hash of where it was sent.
    url: u64,
    /// An earlier attempt sent it, with the same key.
    is_repeat: bool,
    /// For a DELETE: whether an earlier attempt may have applied it.
    delete: Option<bool>,
    _end: Option<EndOfWrite>,
}

/// A retry came to the same method and path with another `Idempotency-Key`, or on another host.
#[derive(Debug)]
#[non_exhaustive]
pub struct KeyChanged;

impl std::error::Error for KeyChanged {}

impl Classify for KeyChanged {
    fn classify(&self) -> Verdict {
        Verdict::ignored()
    }

    fn as_std_error(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self)
    }
}

known!(KeyChanged);

impl fmt::Display for KeyChanged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "the request was not sent again: its Idempotency-Key or its host differs from that of an earlier attempt, \
             which may have been applied. Make the key outside the function that retries, or from `call_id()`",
        )
    }
}

impl Sending {
    /// Adds the time left and the priority to `headers`, and notes the request if it is a write. `url` is absolute.
    ///
    /// After an error, don't send the request.
    pub fn begin(method: &Method, url: &str, headers: &mut HeaderMap) -> Result<Self, KeyChanged> {
        headers::send_priority(headers);
        headers::send_time_left(headers);
        span::note_http_request();
        if method.is_safe() {
            return Ok(Self { write: None, url: 0, is_repeat: false, delete: None, _end: None });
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
        Ok(Self { write: Some(Write::begin(kind)), url, is_repeat, delete, _end: Some(EndOfWrite) })
    }

    /// Whether this response only says that an earlier attempt's DELETE has worked. `url` is the response's.
    pub fn was_deleted_earlier(&self, status: StatusCode, url: &str) -> bool {
        self.delete == Some(true) && status == StatusCode::NOT_FOUND && hash_of(url) == self.url
    }

    fn note_nothing_deleted(&self) {
        if self.delete.is_some() {
            history::take_back_delete(self.url);
        }
    }

    /// No response came. It takes the verdict on the client's error, and gives it back as this request bears on it.
    ///
    /// Say [`not_applied`](Verdict::not_applied) only if no byte of it can have arrived. A client that follows redirects,
    /// or retries by itself, can't know that.
    pub fn failed(self, verdict: Verdict) -> Verdict {
        let Some(write) = self.write else { return verdict };
        if verdict.not_applied {
            self.note_nothing_deleted();
            write.take_back();
            return verdict;
        }
        write.fail(Failure::Request);
        Verdict { is_on_a_write: true, ..verdict }
    }

    /// A response came. It takes the [`verdict`](super::verdict) on it, or your own, and gives it back as this request
    /// bears on it. It also tells the breaker what the headers say of a quota.
    ///
    /// `url` is where the response came from, after any redirect.
    pub fn answered(
        self,
        verdict: Verdict,
        status: StatusCode,
        url: &str,
        headers: &HeaderMap,
    ) -> Verdict {
        usage::note_remaining(quota::remaining(headers));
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
            return status::with_headers(Verdict::ignored().retry(), headers);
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
