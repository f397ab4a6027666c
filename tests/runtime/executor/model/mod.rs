//! The manual's rules as straight-line code, on a clock that is just a number.

use resilient::Classify;

use super::script::{Answer, Layer, Script, Trace};
use crate::prelude::*;

const NEVER: u64 = u64::MAX;

/// Something further out has dropped this call.
struct Dropped;

/// A result, and what has happened since the body last waited.
struct Returned {
    result: Result<(), Fault>,
    gave_up: bool,
    out_of_time: bool,
}

#[derive(Clone, Default)]
struct LayerState {
    attempts: usize,
    retries_paid: u32,
    failures_in_a_row: u32,
    is_open: bool,
    /// For the running call: the layers below that failed after retrying, in this attempt and before.
    spent_now: [bool; 3],
    spent_earlier: [bool; 3],
    /// What the running call has done, and the calls nested in its running attempt.
    effect: Effect,
    nested_effect: Effect,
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
}

pub fn run(script: &Script) -> Trace {
    let layers = vec![LayerState::default(); script.layers.len()];
    let mut world = World { script, now: 0, layers, starts: Vec::new() };
    let result = world.call(0, NEVER, script.dropped_at).ok().map(|returned| returned.result);
    Trace { result, ended_at: world.now, starts: world.starts }
}

fn stopped_by(kind: ErrorKind) -> Returned {
    let verdict = match kind {
        ErrorKind::Timeout => Verdict::failure().retry(),
        ErrorKind::DeadlineExceeded => Verdict::ignored(),
        _ => Verdict::ignored().not_applied(),
    };
    let out_of_time = kind == ErrorKind::DeadlineExceeded;
    Returned { result: Err(Fault::Stopped(kind, verdict)), gave_up: false, out_of_time }
}

fn is_not_applied(verdict: Verdict) -> bool {
    verdict == verdict.not_applied()
}

fn delay_of(verdict: Verdict) -> u64 {
    (0..12).find(|delay| verdict == verdict.retry_after(ms(*delay))).unwrap_or(0)
}

/// Why a retry that was asked for is not made.
#[derive(PartialEq)]
enum Obstacle {
    NestedGaveUp,
    Budget,
    Other,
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
        let mut returned = Returned { result: Ok(()), gave_up: false, out_of_time: false };
        if depth + 1 < self.layers.len() {
            returned = self.call(depth + 1, deadline, dropped_at)?;
        }
        self.sleep(body.after, dropped_at)?;
        if body.after > 0 {
            (returned.gave_up, returned.out_of_time) = (false, false);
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
        let mut retried = 0;
        let ended = self.attempts(depth, callers_deadline, dropped_at, &mut retried);
        let is_well = ended.as_ref().is_ok_and(|returned| match &returned.result {
            Ok(()) => true,
            Err(fault) => {
                fault.classify().is_healthy()
                    && !(fault.classify().is_retryable() && returned.gave_up)
            }
        });

        let own = std::mem::take(&mut self.layers[depth].spent_now);
        let earlier = std::mem::take(&mut self.layers[depth].spent_earlier);
        let effect = std::mem::take(&mut self.layers[depth].effect);
        if let Some(caller) = self.layers[..depth].last_mut() {
            caller.nested_effect = effect;
            (0..3).for_each(|layer| caller.spent_now[layer] |= own[layer] || earlier[layer]);
            caller.spent_now[depth] |= retried > 0;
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
        retried: &mut u32,
    ) -> Result<Returned, Dropped> {
        let layer = &self.script.layers[depth];
        let own_deadline = layer.deadline.map_or(NEVER, |limit| self.now + limit);
        let deadline = own_deadline.min(callers_deadline);
        let own_limit = layer.timeout.or(layer.deadline);
        let missed_deadline = |retried: u32| Returned {
            gave_up: retried > 0 && own_deadline < callers_deadline,
            ..stopped_by(ErrorKind::DeadlineExceeded)
        };
        loop {
            if self.now >= deadline && (own_limit.is_some() || layer.opens_after.is_some()) {
                return Ok(missed_deadline(*retried));
            }
            if self.layers[depth].is_open {
                return Ok(Returned { gave_up: *retried > 0, ..stopped_by(ErrorKind::Open) });
            }
            let started = self.now;
            let until = layer.timeout.map_or(NEVER, |limit| started + limit).min(deadline);
            let body = self.body(
                depth,
                until,
                if own_limit.is_some() { until.min(dropped_at) } else { dropped_at },
            );
            let lacked_time = self.now >= until
                && body.as_ref().map_or(true, |body| body.out_of_time && body.result.is_err());
            let was_hung = own_limit.is_some_and(|limit| 10 * (self.now - started) >= 9 * limit);
            let state = &mut self.layers[depth];
            let nested_effect = std::mem::take(&mut state.nested_effect);
            let result = body
                .as_ref()
                .ok()
                .filter(|_| !(lacked_time && own_limit.is_some()))
                .map(|body| &body.result);
            let fault = result.and_then(|result| result.as_ref().err()).map(Fault::classify);
            let had_no_effect = nested_effect == Effect::None && fault.is_some_and(is_not_applied);
            let is_dropped = body.is_err() && !(lacked_time && own_limit.is_some());
            state.effect = match state.effect.max(nested_effect) {
                _ if !layer.idempotent && !had_no_effect => Effect::OfWrite,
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
            let nested_gave_up = body.as_ref().is_ok_and(|body| body.gave_up);

            let mut returned = match body {
                _ if lacked_time && own_limit.is_some() && until == deadline => {
                    self.record(
                        depth,
                        if was_hung { Verdict::failure() } else { Verdict::ignored() },
                    );
                    let missed = missed_deadline(*retried);
                    return Ok(Returned { gave_up: missed.gave_up || nested_gave_up, ..missed });
                }
                _ if lacked_time && own_limit.is_some() => {
                    Returned { gave_up: nested_gave_up, ..stopped_by(ErrorKind::Timeout) }
                }
                Err(Dropped) => {
                    self.record(
                        depth,
                        if was_hung { Verdict::failure() } else { Verdict::ignored() },
                    );
                    return Err(Dropped);
                }
                Ok(returned) => returned,
            };
            let Err(verdict) = returned.result.as_ref().map_err(Fault::classify) else {
                self.record(depth, Verdict::healthy());
                return Ok(Returned { result: Ok(()), gave_up: false, out_of_time: false });
            };
            let is_cut_short = lacked_time && own_limit.is_none();
            self.record(depth, if is_cut_short { Verdict::ignored() } else { verdict });
            if !verdict.is_retryable() || layer.retries == 0 {
                return Ok(returned);
            }

            let wait = (layer.backoff << *retried).min(layer.max_backoff).max(delay_of(verdict));
            let obstacle = if is_cut_short {
                Some(Obstacle::Other)
            } else if returned.gave_up && !layer.retry_nested {
                Some(Obstacle::NestedGaveUp)
            } else if !(layer.idempotent || had_no_effect)
                || !self.may_retry(depth, layer, verdict, *retried)
                || self.now + wait >= deadline
            {
                Some(Obstacle::Other)
            } else {
                (self.layers[depth].retries_paid >= layer.budget).then_some(Obstacle::Budget)
            };
            if let Some(obstacle) = obstacle {
                returned.gave_up |= *retried > 0 || obstacle != Obstacle::Other;
                return Ok(returned);
            }
            *retried += 1;
            let state = &mut self.layers[depth];
            state.retries_paid += 1;
            (0..3).for_each(|below| {
                state.spent_earlier[below] |= std::mem::take(&mut state.spent_now[below])
            });
            self.sleep(wait, dropped_at)?;
        }
    }

    fn may_retry(&self, depth: usize, layer: &Layer, verdict: Verdict, retried: u32) -> bool {
        retried < layer.retries
            && !self.layers[..depth].iter().any(|caller| caller.spent_earlier[depth])
            && !self.layers[depth].is_open
            && delay_of(verdict) <= layer.max_backoff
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
