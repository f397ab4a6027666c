//! A request's body, kept so that it can be sent again.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use tonic::Status;
use tonic::body::Body;

#[derive(Clone)]
enum Entry {
    Data(Bytes),
    Trailers(HeaderMap),
    Failed(Status),
}

struct Log {
    /// `None` once it has ended.
    source: Option<Body>,
    entries: VecDeque<Entry>,
    /// What may still be kept. `None` once the body can't be sent again.
    room: Option<usize>,
    /// Only the cursors of this round may read. The transport may poll an abandoned attempt's body
    /// for a while, and must not take frames from the next.
    round: u64,
    reader: Option<Waker>,
}

impl Log {
    /// Adds the source's next frame, or notes its end.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(source) = &mut self.source else { return Poll::Ready(()) };
        let (entry, size) = match ready!(Pin::new(source).poll_frame(cx)) {
            Some(Ok(frame)) => match frame.into_data() {
                Ok(data) => (Some(Entry::Data(data.clone())), data.len().max(1)),
                Err(frame) => (frame.into_trailers().ok().map(Entry::Trailers), 0),
            },
            Some(Err(status)) => (Some(Entry::Failed(status)), usize::MAX),
            None => (None, 0),
        };
        if !matches!(entry, Some(Entry::Data(_))) {
            self.source = None;
        }
        self.entries.extend(entry);
        self.room = self.room.and_then(|room| room.checked_sub(size));
        Poll::Ready(())
    }
}

#[derive(Clone)]
pub(super) struct Replay {
    log: Arc<Mutex<Log>>,
    size: SizeHint,
}

impl Replay {
    /// Reads what is ready and never waits, since a two-way stream may be waiting for the response.
    pub(super) fn start(source: Body, most_kept: usize, cx: &mut Context<'_>) -> Self {
        let (size, entries, room) = (source.size_hint(), VecDeque::new(), Some(most_kept));
        let mut log = Log { source: Some(source), entries, room, round: 0, reader: None };
        while log.source.is_some() && log.room.is_some() && log.poll_source(cx).is_ready() {}
        Self { log: Arc::new(Mutex::new(log)), size }
    }

    /// Whether all of it is kept, so that two cursors can read at once.
    pub(super) fn is_whole(&self) -> bool {
        let log = self.log();
        log.source.is_none() && log.room.is_some()
    }

    /// The caller's own stream has failed, which is no news of the peer.
    pub(super) fn has_failed(&self) -> bool {
        matches!(self.log().entries.back(), Some(Entry::Failed(_)))
    }

    pub(super) fn body(&self) -> Body {
        let round = self.log().round;
        Body::new(Cursor { replay: self.clone(), round, next: 0, sent: 0 })
    }

    /// Cuts off the bodies given so far, and says whether another can start from the beginning.
    pub(super) fn rewind(&self) -> bool {
        let mut log = self.log();
        log.round += 1;
        let (reader, can_start_over) = (log.reader.take(), log.room.is_some());
        drop(log);
        reader.into_iter().for_each(Waker::wake);
        can_start_over
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Cursor {
    replay: Replay,
    round: u64,
    next: usize,
    sent: u64,
}

impl http_body::Body for Cursor {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let mut log = this.replay.log();
        // An error and not an end, so that the peer doesn't take a part for the whole.
        if log.round != this.round {
            return Poll::Ready(Some(Err(Status::cancelled("the attempt is over"))));
        }
        if this.next == log.entries.len() {
            if log.room.is_none() && log.source.is_some() {
                log.entries.clear();
                this.next = 0;
            }
            if log.poll_source(cx).is_pending() {
                log.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
        let Some(entry) = log.entries.get(this.next).cloned() else { return Poll::Ready(None) };
        this.next += 1;
        Poll::Ready(Some(match entry {
            Entry::Data(data) => {
                this.sent += data.len() as u64;
                Ok(Frame::data(data))
            }
            Entry::Trailers(trailers) => Ok(Frame::trailers(trailers)),
            Entry::Failed(status) => Err(status),
        }))
    }

    fn is_end_stream(&self) -> bool {
        let log = self.replay.log();
        log.round == self.round && log.source.is_none() && self.next == log.entries.len()
    }

    fn size_hint(&self) -> SizeHint {
        let (whole, mut left) = (&self.replay.size, SizeHint::new());
        left.set_lower(whole.lower().saturating_sub(self.sent));
        whole.upper().into_iter().for_each(|upper| left.set_upper(upper.saturating_sub(self.sent)));
        left
    }
}
