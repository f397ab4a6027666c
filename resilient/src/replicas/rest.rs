//! The pause that a replica has asked for. Pure: the time is an argument.
//!
//! A delay is often far longer than needed: a bucket that refills within milliseconds still says "one second". So
//! while others are awake it is obeyed in full. When all rest, callers hold back only for as long as the replica
//! has already gone without answering.

use crate::base::time::{Nanos, SECOND, Tick};

/// After a throttle that gives no delay, it rests for as long as it has been throttling, within these bounds.
const GUESS: (Nanos, Nanos) = (SECOND / 2, 10 * SECOND);
/// Whatever it has said, another call tries it after this long.
const LONGEST_REST: Nanos = 60 * SECOND;
/// With no delay, and with one.
const LONGEST_PAUSE: (Nanos, Nanos) = (SECOND, 10 * SECOND);

#[derive(Clone, Debug, Default)]
pub(super) struct Rest {
    /// Its first throttle since its last answer, and its latest.
    throttled: Option<(Tick, Tick)>,
    answered: Option<Tick>,
    /// Nobody who can wait sends before this.
    pub(super) paused_until: Tick,
    /// Calls go elsewhere until this.
    rests_until: Tick,
    /// The end of its own delay, which the call that it was given to obeys.
    pub(super) told_until: Tick,
}

impl Rest {
    /// `delay` is zero if it gave none.
    pub(super) fn begin(&mut self, delay: Nanos, now: Tick) {
        let first = self.throttled.map_or(now, |(first, _)| first);
        let (rest, longest_pause) = match delay {
            0 => (now.since(first).clamp(GUESS.0, GUESS.1), LONGEST_PAUSE.0),
            _ => (delay.min(LONGEST_REST), LONGEST_PAUSE.1),
        };
        let silence = self.answered.map_or(Nanos::MAX, |at| now.since(at));
        self.throttled = Some((first, now));
        self.paused_until = now.after(rest.min(silence).min(longest_pause));
        (self.rests_until, self.told_until) = (now.after(rest), now.after(delay));
    }

    /// An answer to an attempt from before the throttle says nothing of the present.
    pub(super) fn note_answer(&mut self, started: Tick, now: Tick) {
        if self.throttled.is_some_and(|(_, latest)| started > latest) {
            *self = Self::default();
        }
        self.answered = Some(now);
    }

    pub(super) fn is_on(&self, now: Tick) -> bool {
        now < self.rests_until
    }

    /// Whether it has yet to answer since its last throttle.
    pub(super) fn is_unproven(&self) -> bool {
        self.throttled.is_some()
    }
}
