//! Whether a replica gives far more errors than the others, of the kind that says it is healthy. Pure.
//!
//! A revoked key looks just like a "not found". Only the other replicas' replies at the same time tell them apart.

use std::ops::{Add, Sub};

use crate::base::time::{Nanos, SECOND, Tick};

const LEAST_ERRORS: u64 = 8;
/// Its share of errors must be this much above the others'.
const LEAST_GAP: f64 = 0.2;
/// The log-likelihood ratio, as in a G-test. Chance reaches it about once in ten million trials.
const PROOF: f64 = 16.0;
/// From here on, its errors are retried elsewhere. Chance reaches it about once in a hundred thousand trials.
const SUSPICION: f64 = 10.0;
/// The same for a run of errors, as minus the logarithm of its chance.
const UNLIKELY_RUN: f64 = 13.0;
/// A run of errors is odd once so many values would usually have come in it.
const ODD_RUN: f64 = 16.0;
/// One that is set aside is back after a run of values that would have had this chance before.
const FLUKE: f64 = 0.02;
/// Errors for a key that it has just rejected count only once it has given no value for this long. A missing key
/// that is much in demand would otherwise condemn its owner.
const NO_VALUE_FOR: Nanos = SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    errors: u64,
    replies: u64,
}

impl Counts {
    fn of(is_error: bool) -> Self {
        Self { errors: is_error.into(), replies: 1 }
    }

    fn share(self) -> f64 {
        self.errors as f64 / self.replies.max(1) as f64
    }

    /// Until there is a history, values are taken to be usual. Earlier errors count with two standard deviations more.
    fn usual_share(self) -> f64 {
        let errors = self.errors as f64 + 2.0 * (self.errors.saturating_sub(1) as f64).sqrt();
        errors.min(self.replies as f64) / (self.replies + LEAST_ERRORS) as f64
    }

    pub(super) fn is_odd_run(self, errors: u32) -> bool {
        errors > 0 && f64::from(errors) * (1.0 - self.usual_share()) >= ODD_RUN
    }

    pub(super) fn is_unlikely_run(self, errors: u32) -> bool {
        errors > 2 && f64::from(errors) * self.usual_share().ln() <= -UNLIKELY_RUN
    }

    fn log_likelihood(self) -> f64 {
        let term =
            |count: u64| count as f64 * (count.max(1) as f64 / self.replies.max(1) as f64).ln();
        term(self.errors) + term(self.replies - self.errors)
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { errors: self.errors + other.errors, replies: self.replies + other.replies }
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { errors: self.errors - other.errors, replies: self.replies - other.replies }
    }
}

/// It begins with an error, and lasts while the replica's share is far above the others'.
#[derive(Clone, Copy, Debug)]
struct Trial {
    own: Counts,
    /// The others' counts as it began, and at its last reply.
    others_before: Counts,
    others_seen: Counts,
    /// The others' latest values, each of which lets one of its errors count.
    unmatched: u64,
    evidence: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rejections {
    pub(super) in_a_row: u32,
    /// What it has added to the set's standard.
    in_standard: Counts,
    trial: Option<Trial>,
    /// Of the last keys that it has rejected, the newest first.
    keys: [u32; 8],
    last_value: Tick,
    /// While it is set aside: the values in a row that would bring it back, and how many it has given.
    penance: Option<(u32, u32)>,
}

impl Rejections {
    pub(super) fn are_a_habit(&self) -> bool {
        self.penance.is_some()
    }

    pub(super) fn are_suspect(&self) -> bool {
        self.are_a_habit()
            || self.trial.is_some_and(|it| it.own.errors > 1 && it.evidence >= SUSPICION)
    }

    /// `standard` counts the set's replies that followed a value, so that bad replicas don't excuse one another.
    pub(super) fn note(
        &mut self,
        is_error: bool,
        key: Option<u64>,
        standard: &mut Counts,
        now: Tick,
    ) {
        if is_error && key.is_some_and(|key| self.is_repeat(key as u32, now)) {
            return;
        }
        let reply = Counts::of(is_error);
        if self.in_a_row == 0 {
            (*standard, self.in_standard) = (*standard + reply, self.in_standard + reply);
        }
        self.in_a_row = if is_error { self.in_a_row.saturating_add(1) } else { 0 };
        self.last_value = if is_error { self.last_value } else { now };
        match self.penance {
            Some((needed, _)) if is_error => self.penance = Some((needed, 0)),
            Some((needed, given)) => {
                self.penance = (given + 1 < needed).then_some((needed, given + 1))
            }
            None if is_error || self.trial.is_some() => {
                self.weigh(reply, *standard - self.in_standard)
            }
            None => {}
        }
    }

    fn is_repeat(&mut self, key: u32, now: Tick) -> bool {
        let is_known = self.keys.contains(&key);
        if !is_known {
            self.keys.rotate_right(1);
            self.keys[0] = key;
        }
        is_known && now.since(self.last_value) < NO_VALUE_FOR
    }

    fn weigh(&mut self, reply: Counts, others: Counts) {
        let Some(trial) = &mut self.trial else {
            self.trial = Some(Trial {
                own: reply,
                others_before: others,
                others_seen: others,
                unmatched: 0,
                evidence: 0.0,
            });
            return;
        };
        // While no other replica gives values, as in a run of missing rows, its errors prove nothing.
        let new = others - std::mem::replace(&mut trial.others_seen, others);
        trial.unmatched = if new.errors == 0 { trial.unmatched + new.replies } else { 1 };
        let Some(unmatched) = trial.unmatched.checked_sub(reply.errors) else { return };
        trial.unmatched = unmatched;
        trial.own = trial.own + reply;
        let (own, others) = (trial.own, others - trial.others_before);
        trial.evidence =
            own.log_likelihood() + others.log_likelihood() - (own + others).log_likelihood();
        if own.share() <= others.share() + LEAST_GAP {
            self.trial = None;
        } else if reply.errors > 0 && own.errors >= LEAST_ERRORS && trial.evidence >= PROOF {
            let needed = (FLUKE.ln() / (1.0 - own.share()).ln()).ceil() as u32;
            (self.trial, self.penance) = (None, Some((needed.max(1), 0)));
        }
    }
}
