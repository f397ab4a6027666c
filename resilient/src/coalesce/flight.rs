//! The calls that share one key, and the hand-over among them.
//!
//! A flight that has waiters always has a runner. One that has neither is closed, and nobody enters it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use super::ending::Ending;
use super::key::Key;
use super::standing::Standing;
use super::table::Table;
use crate::base::sync::Mutex;
use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::context::runs::{Obstacle, Run};

/// A runner that is woken and not polled for this long is parked, as in a `buffered` stream whose consumer is the waiter.
const PARKED_AFTER: Nanos = 100 * MILLISECOND;

/// Bounds the time under the lock. Further calls that can wait for none of them go alone.
const MOST_RUNNERS: usize = 16;

pub(crate) struct Flight {
    pub(super) key: Key,
    pub(crate) number: u64,
    state: Mutex<State>,
}

/// Each seat has an id, in the order of arrival.
#[derive(Default)]
struct State {
    runners: Vec<Runner>,
    waiters: BTreeMap<u64, Member>,
    by_deadline: BTreeSet<(Tick, u64)>,
    last_id: u64,
    is_turn_of_oldest: bool,
    ending: Option<Arc<Ending>>,
}

struct Member {
    standing: Standing,
    waker: Option<Waker>,
}

struct Runner {
    id: u64,
    member: Member,
    run: Arc<Run>,
    /// `None` until it has learnt that it runs.
    began: Option<Tick>,
    /// When a waiter woke it, if it has not been polled since.
    woken_at: Option<Tick>,
}

/// What a waiter knows of its own place.
pub(crate) struct Looker<'a> {
    pub(crate) waker: &'a Waker,
    pub(crate) now: Tick,
    /// It has waited a while, and wakes the runners to learn whether anything still polls them.
    pub(crate) is_in_doubt: bool,
    pub(crate) runs_around: &'a [Arc<Run>],
    /// Whether it is nested in a permit of this breaker.
    pub(crate) is_nested_in: fn(u64) -> bool,
}

pub(crate) enum Turn {
    Run(Arc<Run>),
    /// For the runs around the waiter: the one that it waits for, and what holds that up.
    Wait(Vec<Obstacle>),
    Ended(Arc<Ending>),
    GoAlone,
}

impl State {
    fn remove_waiter(&mut self, id: u64) -> Option<Member> {
        let member = self.waiters.remove(&id)?;
        self.by_deadline.remove(&(member.standing.deadline, id));
        Some(member)
    }

    fn add_runner(&mut self, id: u64, member: Member) {
        self.runners.push(Runner { id, member, run: Arc::default(), began: None, woken_at: None });
    }

    /// Makes a waiter the runner, and gives its waker.
    ///
    /// The one with the most time goes first, or each heir could run out of time in turn. But callers may leave before
    /// their deadlines, so every other turn goes to the oldest, which has shown that it stays.
    fn hand_over(&mut self) -> Option<Waker> {
        let id = match self.is_turn_of_oldest {
            true => *self.waiters.first_key_value()?.0,
            false => self.by_deadline.last()?.1,
        };
        self.is_turn_of_oldest = !self.is_turn_of_oldest;
        let heir = self.remove_waiter(id)?;
        let waker = heir.waker.clone();
        self.add_runner(id, heir);
        waker
    }

    fn turn_of(&mut self, id: u64, looker: &Looker<'_>, to_wake: &mut Vec<Waker>) -> Turn {
        if let Some(runner) = self.runners.iter_mut().find(|runner| runner.id == id) {
            runner.began = Some(looker.now);
            return Turn::Run(runner.run.clone());
        }
        if let Some(ending) = &self.ending {
            return Turn::Ended(ending.clone());
        }
        let Some(waiter) = self.waiters.get_mut(&id) else { return Turn::GoAlone };
        let count = self.runners.len();
        for runner in self.runners.iter_mut().rev() {
            let mut obstacles = runner.run.obstacles();
            if !looker.runs_around.is_empty() {
                obstacles.push(runner.run.as_obstacle());
            }
            if looker.runs_around.iter().any(|own| obstacles.contains(&own.as_obstacle())) {
                // That run is waiting for this very call.
                return Turn::GoAlone;
            }
            if !runner.serves(waiter, &obstacles, count, looker) {
                continue;
            }
            if looker.is_in_doubt && runner.woken_at.is_none() {
                runner.woken_at = Some(looker.now);
                to_wake.extend(runner.member.waker.clone());
            }
            waiter.listen(looker.waker);
            return Turn::Wait(obstacles);
        }
        let Some(member) = self.remove_waiter(id).filter(|_| count < MOST_RUNNERS) else {
            return Turn::GoAlone;
        };
        self.add_runner(id, member);
        self.turn_of(id, looker, to_wake)
    }
}

impl Runner {
    fn serves(
        &self,
        waiter: &Member,
        obstacles: &[Obstacle],
        runners: usize,
        looker: &Looker<'_>,
    ) -> bool {
        let (own, theirs, now) = (&self.member.standing, &waiter.standing, looker.now);
        let is_parked = self.woken_at.is_some_and(|at| now.since(at) >= PARKED_AFTER);
        let has_just_come = waiter.waker.is_none();
        let is_too_late =
            has_just_come && theirs.comes_too_late(own, obstacles, self.began.unwrap_or(now), now);
        !is_parked
            && !is_too_late
            && theirs.can_wait_for(own, obstacles, runners, looker.is_nested_in)
    }
}

impl Member {
    fn listen(&mut self, waker: &Waker) {
        if !self.waker.as_ref().is_some_and(|old| old.will_wake(waker)) {
            self.waker = Some(waker.clone());
        }
    }
}

/// One call's place in a flight. If it is the last runner, dropping it hands the run over.
pub(crate) struct Seat<'t> {
    table: &'t Table,
    pub(crate) flight: Arc<Flight>,
    id: u64,
}

impl<'t> Seat<'t> {
    pub(super) fn in_new_flight(
        table: &'t Table,
        key: Key,
        number: u64,
        standing: Standing,
    ) -> Self {
        let mut state = State::default();
        state.add_runner(0, Member { standing, waker: None });
        Self { table, flight: Arc::new(Flight { key, number, state: Mutex::new(state) }), id: 0 }
    }

    /// `None` if the flight is closed.
    pub(super) fn of_waiter(
        table: &'t Table,
        flight: &Arc<Flight>,
        standing: Standing,
    ) -> Option<Self> {
        let mut state = flight.state.lock();
        if state.runners.is_empty() {
            return None;
        }
        state.last_id += 1;
        let id = state.last_id;
        state.waiters.insert(id, Member { standing, waker: None });
        state.by_deadline.insert((standing.deadline, id));
        Some(Self { table, flight: flight.clone(), id })
    }

    pub(crate) fn look(&self, looker: &Looker<'_>) -> Turn {
        let mut to_wake = Vec::new();
        let turn = self.flight.state.lock().turn_of(self.id, looker, &mut to_wake);
        to_wake.into_iter().for_each(Waker::wake);
        turn
    }

    /// A runner calls this after each poll that leaves it pending.
    pub(crate) fn note_poll(&self, waker: &Waker) {
        let mut state = self.flight.state.lock();
        if let Some(runner) = state.runners.iter_mut().find(|runner| runner.id == self.id) {
            runner.woken_at = None;
            runner.member.listen(waker);
        }
    }

    /// Closes the flight. Any other runners go on alone. `ending` may run the user's `Clone`, so it is called outside
    /// the lock, and only if somebody waits.
    pub(crate) fn end(&self, ending: impl FnOnce() -> Ending) {
        let (made, mut state);
        state = self.flight.state.lock();
        if !state.waiters.is_empty() {
            drop(state);
            made = Arc::new(ending());
            state = self.flight.state.lock();
            // Another runner may have been quicker.
            state.ending.get_or_insert_with(|| made.clone());
        }
        let State { runners, waiters, .. } = &mut *state;
        let (runners, waiters) = (std::mem::take(runners), std::mem::take(waiters));
        state.by_deadline.clear();
        drop(state);
        if !runners.is_empty() {
            self.table.remove(&self.flight);
        }
        // An heir that has not looked yet has been woken already.
        waiters.into_values().filter_map(|waiter| waiter.waker).for_each(Waker::wake);
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut state = self.flight.state.lock();
        let Some(at) = state.runners.iter().position(|runner| runner.id == self.id) else {
            let _waiter = state.remove_waiter(self.id);
            return drop(state);
        };
        let _runner = state.runners.remove(at);
        // The waiters of a runner that leaves may not be able to wait for the older ones.
        let heir = if at == state.runners.len() { state.hand_over() } else { None };
        let is_closed = state.runners.is_empty();
        drop(state);
        heir.into_iter().for_each(Waker::wake);
        if is_closed {
            self.table.remove(&self.flight);
        }
    }
}
