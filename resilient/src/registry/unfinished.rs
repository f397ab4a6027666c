//! The futures that have written and have not finished, for `drain`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;

use crate::base::time::Nanos;

/// One such future holds it.
pub(crate) type Ticket = watch::Receiver<()>;

#[derive(Default)]
pub(crate) struct Unfinished {
    /// A server may say that it has stopped a moment before it drops its last handler, so these count too.
    in_place: watch::Sender<()>,
    longest_limit: AtomicU64,
    moved: watch::Sender<()>,
}

impl Unfinished {
    pub(crate) fn in_place(&self, limit: Nanos) -> Ticket {
        self.longest_limit.fetch_max(limit, Relaxed);
        self.in_place.subscribe()
    }

    /// Take it before the other is dropped, so that the future is always counted.
    pub(crate) fn moved(&self) -> Ticket {
        self.moved.subscribe()
    }

    pub(crate) async fn wait(&self) {
        // Nothing ends one that is in place and is not being polled.
        let limit = Duration::from_nanos(self.longest_limit.load(Relaxed));
        _ = tokio::time::timeout(limit, self.in_place.closed()).await;
        self.moved.closed().await;
    }
}
