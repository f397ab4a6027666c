//! What is known of one replica. Pure: the time is an argument. Latencies are nanoseconds.

use super::breaks::Breaks;
use super::rejections::Rejections;
use super::rest::Rest;
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};
use crate::context::picks::Reply;
use crate::outcome::attempt::AttemptOutcome;

/// So many failures in a row set it aside.
const FAILURES_TO_SET_ASIDE: u32 = 3;
/// A latency of this many times the set's usual one sets it aside, and a sample under half of that brings it back.
const TOO_SLOW: f64 = 8.0;
/// A failure scores as this many times the usual latency, or a replica that fails fast would draw every call.
const FAILURE: f64 = 4.0;
/// What one answer counts for in its latency.
const WEIGHT: f64 = 0.4;

/// Below this, differences in latency are the timer's and the scheduler's.
pub(super) const LEAST_LATENCY: f64 = MILLISECOND as f64;

/// However few the picks, a latency is forgotten after this long.
const FADES_IN: Nanos = 30 * SECOND;

/// One that is new or back starts at a tenth of its load, and has all of it after this long.
const WARM_UP: Nanos = 10 * SECOND;

/// A stream may be open, or quiet, for hours. So streams weigh on the choice for another stream, and not for a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Call,
    Stream,
}

/// What a reply says of a replica.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum News {
    Value,
    /// An error that is classified as healthy, or as ignored.
    Rejection {
        is_healthy: bool,
    },
    Throttle,
    Failure,
    TimedOut,
    /// A breaker of ours refused a call that was meant for it.
    Unreached,
    /// The attempt ended first.
    Nothing,
}

impl News {
    pub(super) fn of(Reply { outcome, verdict, is_error }: Reply) -> Self {
        match outcome {
            AttemptOutcome::Succeeded if !is_error => Self::Value,
            AttemptOutcome::Succeeded => Self::Rejection { is_healthy: true },
            AttemptOutcome::Ignored if verdict.is_throttled() => Self::Throttle,
            AttemptOutcome::Ignored if !verdict.is_refusal => Self::Rejection { is_healthy: false },
            AttemptOutcome::Ignored | AttemptOutcome::Relayed => Self::Unreached,
            AttemptOutcome::Failed | AttemptOutcome::Unexplained => Self::Failure,
            AttemptOutcome::TimedOut => Self::TimedOut,
            AttemptOutcome::CutShort | AttemptOutcome::Outrun => Self::Nothing,
        }
    }

    pub(super) fn is_failure(self) -> bool {
        matches!(self, Self::Failure | Self::TimedOut)
    }
}

/// The picks of one kind.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    in_use: u32,
    /// Those of them that have no reply yet.
    awaited: u32,
    /// When the replica last replied, or else when one was last awaited after none.
    heard: Tick,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Health {
    /// By `Kind`.
    loads: [Load; 2],
    /// Zero until it is known.
    latency: f64,
    pub(super) failures: u32,
    pub(super) rest: Rest,
    pub(super) rejections: Rejections,
    pub(super) breaks: Breaks,
    /// The number of the set's pick that last chose it, and when that was.
    pub(super) last_pick: u64,
    pub(super) picked: Tick,
    warm_at: Tick,
}

impl Health {
    pub(super) fn warming(now: Tick) -> Self {
        Self { warm_at: now.after(WARM_UP), ..Self::default() }
    }

    pub(super) fn latency(&self) -> Option<f64> {
        (self.latency > 0.0).then_some(self.latency)
    }

    /// The share of its load that it should have by now.
    pub(super) fn warmth(&self, now: Tick) -> f64 {
        if now >= self.warm_at {
            1.0
        } else {
            1.0 - 0.9 * self.warm_at.since(now) as f64 / WARM_UP as f64
        }
    }

    fn loads_for(&self, kind: Kind) -> impl Iterator<Item = &Load> {
        self.loads[..=kind as usize].iter()
    }

    /// The picks that weigh on one of this kind.
    pub(super) fn load(&self, kind: Kind) -> u32 {
        self.loads_for(kind).map(|load| load.in_use).sum()
    }

    pub(super) fn is_awaited(&self, kind: Kind) -> bool {
        self.loads_for(kind).any(|load| load.awaited > 0)
    }

    fn silence(&self, kind: Kind, now: Tick) -> f64 {
        let awaited = self.loads_for(kind).filter(|load| load.awaited > 0);
        awaited.map(|load| now.since(load.heard)).max().unwrap_or(0) as f64
    }

    pub(super) fn is_overdue(&self, waited: f64, usual: f64) -> bool {
        waited > FAILURE * usual.max(self.latency)
    }

    /// Whether it may have hung.
    pub(super) fn is_suspect(&self, kind: Kind, usual: f64, now: Tick) -> bool {
        self.is_overdue(self.silence(kind, now), usual)
    }

    /// After a rest it gets one attempt at a time, until it has answered.
    pub(super) fn is_awake(&self, kind: Kind, now: Tick) -> bool {
        !self.rest.is_unproven() || !(self.rest.is_on(now) || self.is_awaited(kind))
    }

    /// Lower is better. A high latency fades by `fading` for each pick that passes it over, so that one slow
    /// moment does not starve it.
    pub(super) fn score(&self, kind: Kind, usual: f64, pick: u64, fading: f64, now: Tick) -> f64 {
        let faded = ((pick - self.last_pick) as f64 * fading)
            .max(now.since(self.picked) as f64 * (1.0 / FADES_IN as f64));
        let trust = if self.latency == 0.0 { 0.0 } else { (1.0 - faded).max(0.0) };
        let latency = trust * self.latency.max(LEAST_LATENCY) + (1.0 - trust) * 0.8 * usual;
        latency.max(self.silence(kind, now)) * (f64::from(self.load(kind)) + 1.0)
    }

    pub(super) fn begin(&mut self, kind: Kind, pick: u64, now: Tick) {
        let load = &mut self.loads[kind as usize];
        if load.awaited == 0 {
            load.heard = now;
        }
        (load.in_use, load.awaited) = (load.in_use + 1, load.awaited + 1);
        (self.last_pick, self.picked) = (pick, now);
    }

    pub(super) fn stop_awaiting(&mut self, kind: Kind) {
        self.loads[kind as usize].awaited -= 1;
    }

    pub(super) fn release(&mut self, kind: Kind) {
        self.loads[kind as usize].in_use -= 1;
    }

    /// `ran` is `None` if the attempt's time says nothing of its latency.
    pub(super) fn learn(
        &mut self,
        news: News,
        kind: Kind,
        started: Tick,
        ran: Option<f64>,
        usual: f64,
        now: Tick,
    ) {
        let is_silent = self.loads[kind as usize].heard <= started;
        let latency = if self.latency == 0.0 { usual } else { self.latency };
        let (ran, as_failure) = (ran.unwrap_or(latency.min(usual)), latency.max(FAILURE * usual));
        let toward = |sample: f64| latency + WEIGHT * (sample - latency);
        let more = |failures: u32| self.failures.saturating_add(failures);
        (self.latency, self.failures) = match news {
            // What a failure scored was no measurement, so an answer replaces it.
            News::Value => (if self.failures > 0 { ran } else { toward(ran) }.max(1.0), 0),
            // However quick, an error never makes it look fast.
            News::Rejection { is_healthy: true } if self.failures > 0 => (ran.max(usual), 0),
            News::Rejection { is_healthy: true } | News::Throttle => (self.latency, self.failures),
            News::Rejection { is_healthy: false } | News::Unreached => (as_failure, self.failures),
            News::TimedOut if is_silent => (latency, more(FAILURES_TO_SET_ASIDE)),
            News::TimedOut | News::Failure => (as_failure, more(1)),
            // It would have taken at least this long.
            News::Nothing => (toward(ran.max(latency)), more((is_silent && ran > latency).into())),
        };
        if matches!(news, News::Value | News::Rejection { is_healthy: true }) {
            self.loads.iter_mut().for_each(|load| load.heard = now);
            self.rest.note_answer(started, now);
            self.breaks.note_answer(now);
        }
    }

    /// Whether it is set aside for what it replies, and not for being slow.
    pub(super) fn is_failing(&self) -> bool {
        self.failures >= FAILURES_TO_SET_ASIDE
            || self.rejections.are_a_habit()
            || self.breaks.are_a_habit()
    }

    pub(super) fn is_slow(&self, usual: f64) -> bool {
        self.latency > 3.0 * usual
    }

    pub(super) fn is_too_slow(&self, usual: f64) -> bool {
        self.latency > TOO_SLOW * usual
    }

    pub(super) fn is_quick_enough(ran: f64, usual: f64) -> bool {
        ran <= TOO_SLOW / 2.0 * usual
    }

    pub(super) fn forget_latency(&mut self) {
        self.latency = 0.0;
    }

    pub(super) fn come_back(&mut self, latency: f64, now: Tick) {
        (self.latency, self.warm_at) = (latency.max(1.0), now.after(WARM_UP));
    }
}
