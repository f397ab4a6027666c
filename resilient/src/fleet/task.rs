//! The one task that talks to Redis.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::error::FleetError;
use super::format::ROUND_MS;
use super::member::Member;
use super::snapshot::FleetSnapshot;
use super::store::Store;
use crate::base::time::{Tick, nanos};
use crate::breaker::state::Mode;

const LOOK_FOR_WISHES: Duration = Duration::from_millis(10);

pub(super) type Reply<T> = oneshot::Sender<Result<T, FleetError>>;

pub(super) enum Request {
    SetMode { breaker: String, mode: Mode, lasting: Duration, reply: Reply<()> },
    Snapshot(Reply<FleetSnapshot>),
}

#[derive(PartialEq)]
enum Contact {
    /// Or not tried yet.
    Made,
    Lost,
}

pub(super) struct Task {
    name: String,
    member: Member,
    store: Store,
    /// When it reports within each round. Members spread out, and leave time for being late.
    offset_ms: u64,
    contact: Contact,
}

impl Task {
    pub(super) fn new(name: String, member: Member, store: Store, random: u64) -> Self {
        let offset_ms = ROUND_MS / 20 + random % (ROUND_MS / 2);
        Self { name, member, store, offset_ms, contact: Contact::Made }
    }

    /// It ends when the `Fleet` is dropped.
    pub(super) async fn run(
        mut self,
        mut requests: mpsc::Receiver<Request>,
        has_begun: watch::Sender<bool>,
    ) {
        while !requests.is_closed() {
            let wait = self.round().await;
            has_begun.send_replace(true);
            let due = Instant::now() + wait;
            // Once in a round, so that a crowd that is refused does not load the server.
            let mut may_ask = self.member.may_want_passes();
            while Instant::now() < due {
                may_ask = may_ask && !self.fetch_passes().await;
                let until = if may_ask { due.min(Instant::now() + LOOK_FOR_WISHES) } else { due };
                match minding(&mut self.member, timeout_at(until, requests.recv())).await {
                    Ok(Some(request)) => self.serve(request).await,
                    Ok(None) => return,
                    Err(_) => {}
                }
            }
        }
    }

    /// Gives whether any breaker wanted one.
    async fn fetch_passes(&mut self) -> bool {
        let wishes = self.member.pass_wishes(Tick::now());
        for (breaker, wish) in &wishes {
            match minding(&mut self.member, self.store.take_pass(breaker, *wish)).await {
                Ok(is_given) => self.member.hear_of_pass(breaker, *wish, is_given, Tick::now()),
                Err(error) => {
                    self.note_contact(Some(&error));
                    self.member.go_alone(Tick::now());
                    break;
                }
            }
        }
        !wishes.is_empty()
    }

    /// Gives the time until the next.
    async fn round(&mut self) -> Duration {
        let (report, sums) = self.member.report(Tick::now());
        let answer = minding(&mut self.member, self.store.report(&self.name, &report, &sums)).await;
        self.note_contact(answer.as_ref().map_or_else(Some, |answer| answer.refusal.as_ref()));
        let Ok(answer) = answer else {
            self.member.go_alone(Tick::now());
            return Duration::from_millis(ROUND_MS);
        };
        self.member.follow(&answer, Tick::now());
        Duration::from_millis(ROUND_MS - answer.now_ms % ROUND_MS + self.offset_ms)
    }

    fn note_contact(&mut self, error: Option<&FleetError>) {
        let contact = if error.is_none() { Contact::Made } else { Contact::Lost };
        match (error, std::mem::replace(&mut self.contact, contact)) {
            (None, Contact::Lost) => tracing::info!(target: "resilient", "back in the fleet"),
            (Some(error), Contact::Made) => {
                tracing::warn!(target: "resilient", %error, "cut off from the fleet: carrying on alone")
            }
            _ => {}
        }
    }

    /// A request that nobody waits for any more is skipped, or a backlog of them would hold up the switch.
    async fn serve(&mut self, request: Request) {
        match request {
            Request::SetMode { breaker, mode, lasting, reply } if !reply.is_closed() => {
                let _ = reply.send(self.set_mode(&breaker, mode, lasting).await);
            }
            Request::Snapshot(reply) if !reply.is_closed() => {
                let _ = reply.send(minding(&mut self.member, self.store.snapshot()).await);
            }
            Request::SetMode { .. } | Request::Snapshot(_) => {}
        }
    }

    async fn set_mode(
        &mut self,
        breaker: &str,
        mode: Mode,
        lasting: Duration,
    ) -> Result<(), FleetError> {
        let before = minding(&mut self.member, self.store.set_mode(breaker, mode, lasting)).await?;
        self.member.set_mode(breaker, mode, nanos(lasting), Tick::now());
        let before = before.map_err(|error| {
            FleetError(format!("{error}. The mode is stored, but the server may evict it, and members of an earlier release do not read it"))
        })?;
        if mode == Mode::Automatic { Ok(()) } else { self.member.check_spelling(breaker, &before) }
    }
}

/// Overrides expire on time, however long Redis takes.
async fn minding<T>(member: &mut Member, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        member.expire_overrides(Tick::now());
        if let Ok(output) = timeout(Duration::from_millis(200), &mut future).await {
            return output;
        }
    }
}
