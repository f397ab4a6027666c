//! Learns the rate of an unknown quota from its throttles. Pure: the time is an argument.
//!
//! A throttle cuts the rate. While it holds calls back, it then climbs along a cubic, as TCP's does:
//! quickly to where it was throttled, slowly past that, and then ever more quickly.

use super::super::slots::Slot;
use super::pacer::Pacer;
use super::rate::LONGEST_PAUSE;
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};

const CUT: f64 = 0.85;
/// The climb back takes at least so many successes, and so many seconds.
const CLIMB_SUCCESSES: f64 = 50.0;
const CLIMB_SECONDS: f64 = 10.0;
/// By then the rate has risen a thousandfold, or a millionfold if it was only a guess.
const LONGEST_CLIMB: f64 = 4.5;
const LONGEST_CLIMB_FROM_A_GUESS: f64 = 5.4;

/// The rate is forgotten once it has held nobody back for this long.
const QUIET_SPELL: Nanos = 120 * SECOND;

/// While every attempt is throttled, as until a window's end, the pauses between them double.
const FIRST_PAUSE: Nanos = 125 * MILLISECOND;
const LONGEST_GUESS: Nanos = 4 * SECOND;

/// After pauses this long, the quota is counted over a long window, which may be a minute.
const LONG_BLOCK: Nanos = 2 * SECOND;
const LONG_CLIMB_SECONDS: f64 = 90.0;

/// The first rate is what was sent in a span of at least a second and so many attempts.
const SPAN_ATTEMPTS: u32 = 8;

#[derive(Clone, Copy, Debug, Default)]
struct Span {
    began: Tick,
    attempts: u32,
    cost: f64,
}

#[derive(Clone, Copy, Debug)]
struct Learnt {
    pacer: Pacer,
    /// The rate that was last throttled, and how far it has climbed: at 1 it is back there.
    ceiling: f64,
    climb: f64,
    climb_seconds: f64,
    /// The ceiling is only what was being sent, which in a quiet spell is far below the quota.
    is_guess: bool,
    /// Attempts up to this one were sent before the last throttle was heard, and are no news.
    heard_at: Slot,
    /// The next pause, or zero if an attempt has succeeded since the last throttle.
    pause: Nanos,
    last_needed: Tick,
}

#[derive(Debug, Default)]
pub(super) struct Learner {
    /// The older, and the newer.
    spans: [Span; 2],
    newest: Option<Slot>,
    /// What has succeeded since the end of the last long block.
    served: Span,
    learnt: Option<Learnt>,
}

impl Learner {
    fn learnt(&self, now: Tick) -> Option<&Learnt> {
        self.learnt.as_ref().filter(|it| now.since(it.last_needed) < QUIET_SPELL)
    }

    pub(super) fn pacer(&self, now: Tick) -> Option<&Pacer> {
        self.learnt(now).map(|learnt| &learnt.pacer)
    }

    pub(super) fn take(&mut self, slot: Slot, cost: u64, wanted: Tick, now: Tick) {
        (self.learnt, self.newest) = (self.learnt(now).copied(), Some(slot));
        let [older, newer] = &mut self.spans;
        let fresh = Span { began: now, ..Span::default() };
        if now.since(newer.began) >= QUIET_SPELL {
            (*older, *newer, self.served) = (fresh, fresh, fresh);
        } else if now.since(newer.began) >= SECOND && newer.attempts >= SPAN_ATTEMPTS {
            (*older, *newer) = (*newer, fresh);
        }
        (newer.attempts, newer.cost) = (newer.attempts.saturating_add(1), newer.cost + cost as f64);
        if let Some(learnt) = self.learnt.as_mut().filter(|_| wanted < now) {
            learnt.last_needed = now;
        }
        self.correct(cost.into(), now);
    }

    pub(super) fn correct(&mut self, change: i128, now: Tick) {
        let Some(Learnt { pacer, .. }) = &mut self.learnt else { return };
        match u64::try_from(change) {
            Ok(more) => pacer.take(more, now),
            Err(_) => pacer.refund(change.unsigned_abs() as u64),
        }
        pacer.forgive_after(now.after(LONGEST_PAUSE));
    }

    pub(super) fn note_success(&mut self, slot: Slot, cost: u64, had_waited: bool, now: Tick) {
        self.served.cost += cost as f64;
        let Some(it) = self.learnt.as_mut().filter(|it| slot > it.heard_at) else { return };
        if std::mem::take(&mut it.pause) >= LONG_BLOCK {
            // The window let a burst through, so only the mean over all of it shows the quota.
            let served =
                std::mem::replace(&mut self.served, Span { began: now, ..Span::default() });
            let lasted = now.since(served.began).max(SECOND);
            if lasted <= QUIET_SPELL {
                let mean = served.cost.max(1.0) * SECOND as f64 / lasted as f64;
                it.ceiling = mean.clamp(it.ceiling / 100.0, it.ceiling);
            }
            it.climb_seconds = LONG_CLIMB_SECONDS;
            it.pacer.change(CUT * it.ceiling, now);
        }
        // A rate that holds nobody back has not been tried.
        if had_waited {
            let seconds = cost as f64 / it.pacer.per_second();
            let step = seconds / it.climb_seconds;
            it.climb = if it.is_guess {
                (it.climb + step).min(LONGEST_CLIMB_FROM_A_GUESS)
            } else {
                (it.climb + step.min(1.0 / CLIMB_SUCCESSES)).min(LONGEST_CLIMB)
            };
            it.pacer.change(it.ceiling * CUT.powf((1.0 - it.climb).powi(3)), now);
        }
    }

    /// Gives how long every caller should pause.
    pub(super) fn note_throttle(&mut self, slot: Slot, usual_cost: f64, now: Tick) -> Nanos {
        let (heard_at, before) = (self.newest.unwrap_or(slot), self.learnt(now).copied());
        if let Some(it) = before.filter(|it| slot <= it.heard_at || it.pause > 0) {
            if slot <= it.heard_at {
                return 0;
            }
            // Nothing is getting through, which says nothing more of the rate.
            let pause = (2 * it.pause).min(LONGEST_GUESS);
            self.learnt = Some(Learnt { heard_at, pause, last_needed: now, ..it });
            return it.pause;
        }
        let [older, newer] = self.spans;
        let sent =
            (older.cost + newer.cost) * SECOND as f64 / now.since(older.began).max(SECOND) as f64;
        let least = usual_cost.max(1.0) * SECOND as f64 / LONGEST_PAUSE as f64;
        let ceiling = before.map_or(sent, |it| it.pacer.per_second().min(2.0 * sent)).max(least);
        let mut pacer = before.map_or(Pacer::new(ceiling, now), |it| it.pacer);
        pacer.change(CUT * ceiling, now);
        self.learnt = Some(Learnt {
            pacer,
            ceiling,
            climb: 0.0,
            climb_seconds: before.map_or(CLIMB_SECONDS, |it| it.climb_seconds),
            is_guess: before.is_none_or(|it| {
                it.is_guess && (it.climb == 0.0 || it.pacer.per_second() > 2.0 * sent)
            }),
            heard_at,
            pause: FIRST_PAUSE,
            last_needed: now,
        });
        0
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
