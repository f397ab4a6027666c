//! The manual's rules as straight-line code, on a clock that is just a number.

mod budget;
mod hedge;

use resilient::Classify;

use self::budget::Account;
use super::script::{Answer, Layer, Script, Trace};
use crate::prelude::*;

const NEVER: u64 = u64::MAX;
/// How long `persist` waits for a breaker that stays open.
const LONGEST_DELAY: u64 = 300_000;

/// Something further out has dropped this call.
struct Dropped;

/// A result, and what has happened since the body last waited.
struct Returned {
    result: Result<(), Fault>,
    gave_up: bool,
    /// It gave up only for lack of its caller's time.
    ran_short: bool,
    out_of_time: bool,
}

#[derive(Clone, Default)]
struct LayerState {
    attempts: usize,
    budget: Account,
    failures_in_a_row: u32,
    is_open: bool,
    /// When the peer told the other attempt of a hedged pair to come back.
    come_back_at: u64,
    /// For the running call: the layers below that failed after retrying, in this attempt and before.
    spent_now: [bool; 3],
    spent_earlier: [bool; 3],
    /// What the running call has done, and the calls nested in its running attempt.
    effect: Effect,
    nested_effect: Effect,
    has_failed_call: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    #[default]
    None,
    OfFailure,
    OfWrite,
}

struct World<'a> {
    script: &'a Script,
    now: u64,
    layers: Vec<LayerState>,
    starts: Vec<(usize, u64)>,
    hedges: usize,
}

pub fn run(script: &Script) -> Trace {
    let mut layers = vec![LayerState::default(); script.layers.len()];
    layers.iter_mut().zip(&script.layers).for_each(|(it, layer)| it.budget.reserve = layer.budget);
    let mut world = World { script, now: 0, layers, starts: Vec::new(), hedges: 0 };
    let result = world.call(0, NEVER, script.dropped_at).ok().map(|returned| returned.result);
    Trace { result, ended_at: world.now, starts: world.starts, hedges: world.hedges }
}

fn stopped_by(kind: ErrorKind) -> Returned {
    let verdict = match kind {
        ErrorKind::Timeout => Verdict::failure().retry(),
        ErrorKind::DeadlineExceeded => Verdict::ignored(),
        _ => Verdict::ignored().not_applied(),
    };
    let out_of_time = kind == ErrorKind::DeadlineExceeded;
    Returned {
        result: Err(Fault::Stopped(kind, verdict)),
        gave_up: false,
        ran_short: false,
        out_of_time,
    }
}

fn delay_of(verdict: Verdict) -> u64 {
    verdict.delay().map_or(0, |delay| delay.as_millis() as u64)
}

/// Why a retry that was asked for is not made.
#[derive(PartialEq)]
enum Obstacle {
    NestedGaveUp,
    Budget,
    Other,
}

impl Layer {
    fn until(&self, started: u64, deadline: u64) -> u64 {
        self.timeout.map_or(NEVER, |limit| started + limit).min(deadline)
    }

    fn was_hung(&self, ran: u64) -> bool {
        self.timeout.or(self.deadline).is_some_and(|limit| 10 * ran >= 9 * limit)
    }
}

impl World<'_> {
    fn sleep(&mut self, length: u64, dropped_at: u64) -> Result<(), Dropped> {
        let is_cut = length > 0 && self.now + length > dropped_at;
        self.now = if is_cut { dropped_at } else { self.now + length };
        if is_cut { Err(Dropped) } else { Ok(()) }
    }

    fn body(&mut self, depth: usize, deadline: u64, dropped_at: u64) -> Result<Returned, Dropped> {
        let body = self.script.layers[depth].body(self.layers[depth].attempts);
        self.layers[depth].attempts += 1;
        self.starts.push((depth, self.now));
        self.sleep(body.before, dropped_at)?;
        let mut returned =
            Returned { result: Ok(()), gave_up: false, ran_short: false, out_of_time: false };
        if depth + 1 < self.layers.len() {
            returned = self.call(depth + 1, deadline, dropped_at)?;
        }
        self.sleep(body.after, dropped_at)?;
        if body.after > 0 {
            (returned.gave_up, returned.ran_short, returned.out_of_time) = (false, false, false);
        }
        if let Answer::Own(result) = body.answer {
            returned.result = result;
        }
        Ok(returned)
    }

    fn call(
        &mut self,
        depth: usize,
        callers_deadline: u64,
        dropped_at: u64,
    ) -> Result<Returned, Dropped> {
        let mut has_paid = false;
        let ended = self.attempts(depth, callers_deadline, dropped_at, &mut has_paid);
        let is_well = ended.as_ref().is_ok_and(|returned| match &returned.result {
            Ok(()) => true,
            Err(fault) => {
                fault.classify().is_healthy()
                    && !(fault.classify().is_retryable()
                        && (returned.gave_up || returned.ran_short))
            }
        });

        let own = std::mem::take(&mut self.layers[depth].spent_now);
        let earlier = std::mem::take(&mut self.layers[depth].spent_earlier);
        let effect = std::mem::take(&mut self.layers[depth].effect);
        if let Some(caller) = self.layers[..depth].last_mut() {
            let hides_writes = self.script.layers[depth].idempotent == Some(true);
            caller.has_failed_call = ended.as_ref().is_ok_and(|it| it.result.is_err());
            caller.nested_effect = match effect {
                Effect::OfWrite
                    if hides_writes && ended.as_ref().is_ok_and(|it| it.result.is_ok()) =>
                {
                    Effect::None
                }
                Effect::OfWrite if hides_writes => Effect::OfFailure,
                effect => effect,
            };
            (0..3).for_each(|layer| caller.spent_now[layer] |= own[layer] || earlier[layer]);
            caller.spent_now[depth] |= has_paid && !self.script.layers[depth].persist;
        }
        for caller in self.layers[..depth].iter_mut().filter(|_| is_well) {
            (caller.spent_now[depth], caller.spent_earlier[depth]) = (false, false);
        }
        ended
    }

    fn attempts(
        &mut self,
        depth: usize,
        callers_deadline: u64,
        dropped_at: u64,
        has_paid: &mut bool,
    ) -> Result<Returned, Dropped> {
        let layer = &self.script.layers[depth];
        let own_deadline = layer.deadline.map_or(NEVER, |limit| self.now + limit);
        let deadline = own_deadline.min(callers_deadline);
        let own_limit = layer.timeout.or(layer.deadline);
        let missed_deadline = |has_paid: bool| Returned {
            gave_up: has_paid && own_deadline < callers_deadline,
            ..stopped_by(ErrorKind::DeadlineExceeded)
        };
        let (mut retried, mut waits) = (0, 0);
        self.layers[depth].budget.paid = None;
        loop {
            if self.now >= deadline && (own_limit.is_some() || layer.opens_after.is_some()) {
                return Ok(missed_deadline(*has_paid));
            }
            if self.layers[depth].is_open {
                if layer.persist && self.now + LONGEST_DELAY < deadline {
                    self.sleep(LONGEST_DELAY, dropped_at)?;
                }
                return Ok(Returned { gave_up: *has_paid, ..stopped_by(ErrorKind::Open) });
            }
            let (started, body) = match layer.hedge.filter(|_| layer.idempotent != Some(false)) {
                Some(delay) => self.race(depth, delay, deadline, dropped_at),
                None => {
                    let until = layer.until(self.now, deadline);
                    let cut = if own_limit.is_some() { until.min(dropped_at) } else { dropped_at };
                    (self.now, self.body(depth, until, cut))
                }
            };
            let until = layer.until(started, deadline);
            let lacked_time = self.now >= until
                && body.as_ref().map_or(true, |body| body.out_of_time && body.result.is_err());
            let was_hung = layer.was_hung(self.now - started);
            let state = &mut self.layers[depth];
            let nested_effect = std::mem::take(&mut state.nested_effect);
            let told = std::mem::take(&mut state.come_back_at).saturating_sub(self.now);
            let result = body
                .as_ref()
                .ok()
                .filter(|_| !(lacked_time && own_limit.is_some()))
                .map(|body| &body.result);
            let fault = result.and_then(|result| result.as_ref().err()).map(Fault::classify);
            let had_no_effect =
                nested_effect == Effect::None && fault.is_some_and(|it| it.is_not_applied());
            let is_dropped = body.is_err() && !(lacked_time && own_limit.is_some());
            let may_have_written = std::mem::take(&mut state.has_failed_call) || !had_no_effect;
            state.effect = match state.effect.max(nested_effect) {
                _ if layer.idempotent == Some(false) && may_have_written => Effect::OfWrite,
                Effect::OfWrite => Effect::OfWrite,
                _ if is_dropped => state.effect,
                _ if result == Some(&Ok(())) => Effect::None,
                so_far
                    if had_no_effect
                        || fault
                            .is_some_and(|fault| fault.is_healthy() && !fault.is_retryable()) =>
                {
                    so_far
                }
                _ => Effect::OfFailure,
            };
            let (mut nested_gave_up, mut ran_short) =
                body.as_ref().map_or((false, false), |body| (body.gave_up, body.ran_short));
            if until < deadline {
                ran_short &= layer.retries == 0;
            } else if own_deadline < callers_deadline {
                nested_gave_up |= ran_short;
            }

            let mut returned = match body {
                _ if lacked_time && own_limit.is_some() && until == deadline => {
                    self.record(
                        depth,
                        if was_hung { Verdict::failure() } else { Verdict::ignored() },
                    );
                    self.layers[depth].budget.note_failure(retried > 0);
                    let missed = missed_deadline(*has_paid);
                    let gave_up = missed.gave_up || nested_gave_up;
                    return Ok(Returned { gave_up, ran_short, ..missed });
                }
                _ if lacked_time && own_limit.is_some() => Returned {
                    gave_up: nested_gave_up,
                    ran_short,
                    ..stopped_by(ErrorKind::Timeout)
                },
                Err(Dropped) => {
                    self.record(
                        depth,
                        if was_hung { Verdict::failure() } else { Verdict::ignored() },
                    );
                    return Err(Dropped);
                }
                Ok(returned) => Returned { gave_up: nested_gave_up, ran_short, ..returned },
            };
            let Err(verdict) = returned.result.as_ref().map_err(Fault::classify) else {
                self.record(depth, Verdict::healthy());
                self.layers[depth].budget.note_success(true);
                return Ok(Returned {
                    result: Ok(()),
                    gave_up: false,
                    ran_short: false,
                    out_of_time: false,
                });
            };
            let is_cut_short = lacked_time && own_limit.is_none();
            self.record(depth, if is_cut_short { Verdict::ignored() } else { verdict });
            if verdict.is_healthy() {
                self.layers[depth].budget.note_success(!verdict.is_retryable());
            }
            let stop = stopped(returned.result.clone());
            let is_free = stop == Some(ErrorKind::Open) && (layer.retry_nested || layer.persist);
            let outlasts_a_deadline = stop == Some(ErrorKind::DeadlineExceeded) && layer.persist;
            if !(verdict.is_retryable() || is_free || outlasts_a_deadline) || layer.retries == 0 {
                return Ok(returned);
            }

            self.layers[depth].budget.paid = None;
            if !verdict.is_healthy() {
                self.layers[depth].budget.note_failure(retried > 0);
            }

            if layer.persist && self.now - started > layer.max_backoff {
                waits = 0;
            }
            let delay =
                if is_free && layer.persist { LONGEST_DELAY } else { delay_of(verdict).max(told) };
            let mut wait = (layer.backoff << waits).min(layer.max_backoff).max(delay);
            let has_budget = !is_free && !layer.persist;
            let mut lacks_time = false;
            let obstacle = if is_cut_short {
                lacks_time = true;
                Some(Obstacle::Other)
            } else if (returned.gave_up || ran_short) && !layer.retry_nested && !layer.persist {
                Some(Obstacle::NestedGaveUp)
            } else if retried >= layer.retries
                || (has_budget && self.is_spent(depth))
                || (!layer.persist && delay > layer.max_backoff)
            {
                Some(Obstacle::Other)
            } else if self.now + wait >= deadline {
                lacks_time = true;
                Some(Obstacle::Other)
            } else if (self.layers[depth].effect == Effect::OfWrite
                && layer.idempotent != Some(true))
                || (!layer.persist && self.layers[depth].is_open)
            {
                Some(Obstacle::Other)
            } else if has_budget && !self.layers[depth].budget.grant_retry() {
                let left = layer.retries - retried;
                let backoffs: u64 = (waits..waits + left)
                    .map(|n| (layer.backoff << n).min(layer.max_backoff))
                    .sum();
                let left = u64::from(left);
                let patience = backoffs.max(delay * left) + (self.now - started) * left;
                let backoff = std::mem::take(&mut wait);
                let is_granted =
                    self.wait_for_budget(depth, backoff, patience, deadline, dropped_at)?;
                (!is_granted).then_some(Obstacle::Budget)
            } else {
                None
            };
            if let Some(obstacle) = obstacle {
                let gives_up = !is_free && (*has_paid || obstacle == Obstacle::Budget);
                if lacks_time && own_deadline >= callers_deadline && delay == 0 {
                    returned.ran_short |= gives_up;
                } else if obstacle != Obstacle::NestedGaveUp {
                    returned.gave_up |= gives_up;
                }
                return Ok(returned);
            }
            (retried, waits) = (retried + 1, waits + 1);
            *has_paid |= !is_free;
            let state = &mut self.layers[depth];
            (0..3).for_each(|below| {
                state.spent_earlier[below] |= std::mem::take(&mut state.spent_now[below])
            });
            self.sleep(wait, dropped_at)?;
        }
    }

    fn wait_for_budget(
        &mut self,
        depth: usize,
        backoff: u64,
        patience: u64,
        deadline: u64,
        dropped_at: u64,
    ) -> Result<bool, Dropped> {
        let (since, left) = (self.now, deadline - self.now);
        let ends = since + patience.min(left.div_ceil(2));
        while self.now < ends && 2 * backoff <= left {
            let again = self.now + 25 + (self.now - since).max(25);
            self.sleep(again.max(since + backoff).min(ends) - self.now, dropped_at)?;
            if self.layers[depth].budget.grant_to_waiter(self.now) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_spent(&self, depth: usize) -> bool {
        self.layers[..depth].iter().any(|caller| caller.spent_earlier[depth])
    }

    fn record(&mut self, depth: usize, verdict: Verdict) {
        let state = &mut self.layers[depth];
        state.failures_in_a_row = if verdict.is_healthy() {
            0
        } else {
            state.failures_in_a_row + u32::from(verdict.is_failure())
        };
        state.is_open |= Some(state.failures_in_a_row) == self.script.layers[depth].opens_after;
    }
}
