//! What each layer is set to, and what its attempts do. All times are milliseconds.

use fastrand::Rng;

use crate::prelude::*;

#[derive(Debug)]
pub struct Script {
    /// Outermost first. Each attempt calls the next layer.
    pub layers: Vec<Layer>,
    pub dropped_at: u64,
}

#[derive(Debug)]
pub struct Layer {
    pub timeout: Option<u64>,
    pub deadline: Option<u64>,
    pub retries: u32,
    pub backoff: u64,
    pub max_backoff: u64,
    pub idempotent: Option<bool>,
    pub retry_nested: bool,
    pub persist: bool,
    /// Only the innermost layer has one.
    pub hedge: Option<u64>,
    pub budget: u32,
    /// The failures in a row that open its breaker, if it has one.
    pub opens_after: Option<u32>,
    bodies: Vec<Body>,
}

#[derive(Clone, Debug)]
pub struct Body {
    pub before: u64,
    pub after: u64,
    pub answer: Answer,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Own(Result<(), Fault>),
    Nested,
}

#[derive(Debug, PartialEq)]
pub struct Trace {
    /// `None` if the call was dropped.
    pub result: Option<Result<(), Fault>>,
    pub ended_at: u64,
    /// Each attempt's layer and time.
    pub starts: Vec<(usize, u64)>,
    pub hedges: usize,
}

fn sometimes<T>(rng: &mut Rng, one_in: u8, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..one_in) == 0).then(|| make(rng))
}

impl Script {
    pub fn random(rng: &mut Rng) -> Self {
        let count = rng.u64(1..=3);
        let layers = (0..count).rev().map(|below| Layer::random(rng, below)).collect();
        Self { layers, dropped_at: sometimes(rng, 4, |rng| rng.u64(1..60)).unwrap_or(999) }
    }
}

impl Layer {
    fn random(rng: &mut Rng, layers_below: u64) -> Self {
        let (scale, backoff) = (1 + 2 * layers_below, rng.u64(1..5));
        Self {
            timeout: sometimes(rng, 2, |rng| rng.u64(1..12 * scale)),
            deadline: sometimes(rng, 3, |rng| rng.u64(1..40 * scale)),
            retries: rng.u32(..5),
            backoff,
            max_backoff: backoff + rng.u64(..8),
            idempotent: [false, true].get(usize::from(rng.u8(..5))).copied(),
            retry_nested: rng.u8(..4) == 0,
            persist: rng.u8(..5) == 0,
            hedge: sometimes(rng, 2, |rng| rng.u64(1..7)).filter(|_| layers_below == 0),
            budget: sometimes(rng, 4, |rng| rng.u32(..4)).unwrap_or(99),
            opens_after: sometimes(rng, 3, |rng| rng.u32(1..6)),
            bodies: (0..7).map(|_| Body::random(rng, layers_below > 0)).collect(),
        }
    }

    pub fn body(&self, earlier_attempts: usize) -> Body {
        self.bodies[earlier_attempts % self.bodies.len()].clone()
    }
}

impl Body {
    fn random(rng: &mut Rng, has_nested: bool) -> Self {
        let (not_applied, retry_after) =
            (rng.u8(..3) == 0, sometimes(rng, 6, |rng| rng.u64(1..12)).unwrap_or(0));
        let health = [Verdict::healthy(), Verdict::ignored()].get(rng.usize(..8)).copied();
        let mut verdict = health.unwrap_or(Verdict::failure());
        if rng.u8(..8) > 0 {
            verdict = verdict.retry_after(ms(retry_after));
        }
        if not_applied {
            verdict = verdict.not_applied();
        }
        let answer = match rng.u8(..8) {
            0 => Answer::Own(Ok(())),
            1..6 if has_nested => Answer::Nested,
            _ => Answer::Own(Err(Fault::Judged(verdict))),
        };
        let after = sometimes(rng, 3, |rng| rng.u64(1..4)).unwrap_or(0);
        Self { before: rng.u64(..8), after, answer }
    }
}
