//! One call's search for a replica that has room.
//!
//! It waits in the queue of every replica that it would take, so each queue's priorities and tenants hold for the set.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::Replica;
use super::health::Kind;
use super::lease::Lease;
use super::members::{Members, Named};
use super::pool::{Choice, Use, Wish};
use crate::base::guard::OnDrop;
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};
use crate::base::timer::Timer;
use crate::breaker::Breaker;
use crate::call::permit::Permit;
use crate::context::asker::Asker;
use crate::context::feedback::Feedback;
use crate::context::picks::Picker;
use crate::outcome::error::{Error, Name, Refusal, Stop};

/// A waiter looks again for what wakes nobody: a new member, or the end of a rest. It does so after a quarter of its wait
/// so far, within these bounds, so that a long queue costs little.
const LOOK_AGAIN: (Nanos, Nanos) = (250 * MILLISECOND, 30 * SECOND);
/// And this often if the set is empty, or its own attempt may be about to finish with a replica.
const LOOK_AGAIN_SOON: Nanos = 10 * MILLISECOND;
/// For a set to have members again, as when `set` follows a DNS record that is being replaced.
const WAIT_FOR_MEMBERS: Nanos = SECOND;
/// For a replica's pause to end. It is the longest delay that a retry obeys by default.
const WAIT_FOR_A_PAUSE: Nanos = 10 * SECOND;

type Queue = Pin<Box<dyn Future<Output = Result<Permit, Refusal>> + Send + Sync>>;

/// A replica whose limits it has asked, and their answer so far.
struct Asked {
    id: u64,
    limits: Breaker,
    queue: Result<Queue, Refusal>,
}

struct Candidate<T> {
    id: u64,
    index: usize,
    member: Arc<Named<T>>,
}

enum Look<T> {
    Found(Replica<T>),
    /// It has a place in a queue.
    Queued,
    Refused(Option<Breaker>, Refusal),
}

pub(super) struct Search<'a, T> {
    members: &'a Members<T>,
    key: Option<u64>,
    location: &'static Location<'static>,
    picker: Picker,
    asker: Asker,
    began: Tick,
    can_queue: bool,
    /// Where it looks in a large set. `None` until its first look is over.
    offset: Option<usize>,
    asked: Vec<Asked>,
}

impl<'a, T> Search<'a, T> {
    pub(super) fn new(
        members: &'a Members<T>,
        key: Option<u64>,
        location: &'static Location<'static>,
    ) -> Self {
        let (picker, began) = (Picker::here(), Tick::now());
        picker.release_finished(Arc::as_ptr(&members.set).addr());
        let (asker, asked) = (Asker::here(began), Vec::new());
        Self { members, key, location, picker, asker, began, can_queue: false, offset: None, asked }
    }

    /// A refusal is left to the call, which can wait between its attempts.
    pub(super) fn pick(&mut self) -> Result<Replica<T>, Error> {
        let (limits, refusal) = match self.look(&mut Context::from_waker(Waker::noop()), self.began)
        {
            Look::Found(replica) => return Ok(replica),
            Look::Refused(limits, refusal) => (limits, refusal),
            Look::Queued => (None, Refusal::StoppedWaiting),
        };
        if !matches!(refusal, Refusal::ForcedOpen | Refusal::TooCostly { .. }) {
            self.picker.note_refusal(refusal, self.began);
        }
        Err(self.refuse(limits, refusal))
    }

    pub(super) async fn acquire(mut self) -> Result<Replica<T>, Error> {
        // A hedge is spare load, which is sent only where there is room.
        self.can_queue = !self.asker.is_hedge;
        let (picker, mut timer) = (Picker::here(), Timer::default());
        let _stop_waiting = OnDrop(|| picker.note_wait(None));
        poll_fn(|cx| self.poll(&mut timer, cx)).await
    }

    fn poll(&mut self, timer: &mut Timer, cx: &mut Context<'_>) -> Poll<Result<Replica<T>, Error>> {
        loop {
            let now = Tick::now();
            let is_using_one = self.picker.release_finished(Arc::as_ptr(&self.members.set).addr());
            let gap = match self.look(cx, now) {
                Look::Found(replica) => return Poll::Ready(Ok(replica)),
                Look::Queued if is_using_one => LOOK_AGAIN_SOON,
                Look::Queued => (now.since(self.began) / 4).clamp(LOOK_AGAIN.0, LOOK_AGAIN.1),
                Look::Refused(_, Refusal::Resting { wait }) => wait.min(LOOK_AGAIN.0),
                Look::Refused(_, Refusal::NoReplicas)
                    if now < self.waits_until(WAIT_FOR_MEMBERS) =>
                {
                    LOOK_AGAIN_SOON
                }
                Look::Refused(limits, refusal) => {
                    return Poll::Ready(Err(self.refuse(limits, refusal)));
                }
            };
            self.picker.note_wait(Some(now..now.after(gap + SECOND)));
            ready!(timer.poll_until(now.after(gap), cx));
        }
    }

    /// Half of the time to a deadline is kept for the attempt.
    fn waits_until(&self, longest: Nanos) -> Tick {
        let can_wait = self.can_queue || self.asker.can_retry;
        self.began.after(if can_wait {
            longest.min(self.asker.deadline.since(self.began) / 2)
        } else {
            0
        })
    }

    fn wish(&self) -> Wish<'_> {
        let Asker { tried, is_in_an_attempt, can_retry, is_stream, is_hedge, .. } = &self.asker;
        Wish {
            key: self.key,
            kind: if *is_stream { Kind::Stream } else { Kind::Call },
            tried,
            as_sample: (*is_in_an_attempt && tried.is_empty() && !is_hedge).then_some(*can_retry),
            waits_until: self.waits_until(WAIT_FOR_A_PAUSE),
        }
    }

    fn look(&mut self, cx: &mut Context<'_>, now: Tick) -> Look<T> {
        self.members.find_any_new_limits();
        let is_first_look = self.offset.is_none();
        let list = self.members.list.read();
        let mut pool = self.members.set.pool.lock();
        if is_first_look {
            pool.note_demand(now);
        }
        let (index, is_sample) = match pool.choose(&self.wish(), now) {
            Choice::Member(index) => (index, false),
            Choice::Sample(index) => (index, true),
            none => {
                drop((pool, list));
                (self.offset, self.asked) = (self.offset.or(Some(0)), Vec::new());
                let Choice::WaitUntil(at) = none else {
                    return Look::Refused(None, Refusal::NoReplicas);
                };
                return Look::Refused(None, Refusal::Resting { wait: at.since(now) });
            }
        };
        let best = Candidate { id: pool.members[index].id, index, member: list[index].clone() };
        if best.member.limits.get().is_none() {
            let used = pool.begin(best.id, index, &self.wish(), is_sample, now);
            drop((pool, list));
            return Look::Found(self.lease(best.member, used, None));
        }
        drop((pool, list));
        let found =
            (is_first_look || is_sample).then(|| self.ask(best, is_sample, cx, now)).flatten();
        found.map_or_else(|| self.look_further(cx, now), Look::Found)
    }

    fn look_further(&mut self, cx: &mut Context<'_>, now: Tick) -> Look<T> {
        let offset = *self.offset.get_or_insert_with(|| fastrand::usize(..));
        let (list, pool) = (self.members.list.read(), self.members.set.pool.lock());
        let candidate = |index: usize| Candidate {
            id: pool.members[index].id,
            index,
            member: list[index].clone(),
        };
        let all =
            Vec::from_iter(pool.alternatives(&self.wish(), offset, now).into_iter().map(candidate));
        drop((pool, list));
        self.asked.retain(|asked| all.iter().any(|it| it.id == asked.id));
        if let Some(replica) = all.into_iter().find_map(|it| self.ask(it, false, cx, now)) {
            return Look::Found(replica);
        }
        if self.asked.iter().any(|asked| asked.queue.is_ok()) {
            return Look::Queued;
        }
        // The caller hears of the replica that will have room first.
        let refusals =
            self.asked.iter().filter_map(|it| Some((&it.limits, *it.queue.as_ref().err()?)));
        let soonest = refusals.min_by_key(|(_, refusal)| match refusal {
            Refusal::ForcedOpen => Nanos::MAX,
            Refusal::TooCostly { max_cost } => Nanos::MAX - (*max_cost).min(Nanos::MAX / 2),
            refusal => refusal.lasts().unwrap_or(0),
        });
        soonest.map_or(Look::Refused(None, Refusal::NoReplicas), |(limits, it)| {
            Look::Refused(Some(limits.clone()), it)
        })
    }

    /// Takes the replica if it has room. Otherwise it keeps a place in its queue, or notes its refusal.
    fn ask(
        &mut self,
        candidate: Candidate<T>,
        is_sample: bool,
        cx: &mut Context<'_>,
        now: Tick,
    ) -> Option<Replica<T>> {
        let Candidate { id, index, member } = candidate;
        let permit = match member.limits.get() {
            Some(limits) => Some(self.ask_limits(id, limits, cx)?),
            None => None,
        };
        let used = self.members.set.pool.lock().begin(id, index, &self.wish(), is_sample, now);
        Some(self.lease(member, used, permit))
    }

    fn ask_limits(&mut self, id: u64, limits: &Breaker, cx: &mut Context<'_>) -> Option<Permit> {
        let at = self.asked.iter().position(|asked| asked.id == id).unwrap_or_else(|| {
            let deadline = self.can_queue.then_some(self.asker.deadline);
            let queue = Box::pin(limits.clone().acquire_for_replica(
                self.asker.cost,
                deadline,
                self.location,
            ));
            self.asked.push(Asked { id, limits: limits.clone(), queue: Ok(queue) });
            self.asked.len() - 1
        });
        let queue = &mut self.asked[at].queue;
        let Poll::Ready(answer) = queue.as_mut().ok()?.as_mut().poll(cx) else { return None };
        answer.map_err(|refusal| *queue = Err(refusal)).ok()
    }

    fn lease(&self, member: Arc<Named<T>>, used: Use, permit: Option<Permit>) -> Replica<T> {
        let lease = Arc::new(Lease::new(self.members.set.clone(), used, permit));
        self.picker.add(&lease);
        Replica { member, _lease: lease }
    }

    fn refuse(&self, limits: Option<Breaker>, refusal: Refusal) -> Error {
        limits.map(|limits| limits.refuse(refusal)).unwrap_or_else(|| {
            // This error is `not_applied`, and must not be taken for an earlier write's.
            Feedback::of_refusal().send();
            Error::new(Stop::Refused(refusal), Some(Name::Shared(self.members.set.name.clone())))
        })
    }
}
