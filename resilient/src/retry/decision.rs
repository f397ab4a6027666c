//! The one decision between attempts: go, wait until, or end. Pure.

use super::retries::{Halt, Retries, Situation};
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};
use crate::outcome::error::Refusal;

/// A call that is denied asks again after this long at least, and a random time more.
const ASK_AGAIN: Nanos = 25 * MILLISECOND;

/// After a cooldown, new calls have this long to become the probe before a retry asks. A run of jobs that always
/// fail would otherwise take every probe, and keep a healthy dependency's breaker open.
const HEAD_START: Nanos = 200 * MILLISECOND;

/// A breaker whose next probe is no further off than this may be worth a wait, whatever the call's patience.
/// The default cooldown is always shorter.
pub(crate) const SOON: Nanos = SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Go,
    /// And then ask again.
    WaitUntil(Tick),
    End(Halt),
}

/// Who has said no to the next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    Budget,
    Breaker(Refusal),
}

/// The time from one attempt's end, or from a first attempt's refusal, to the next attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    since: Tick,
    backoff_ends: Tick,
    patience_ends: Tick,
    /// Halfway to the deadline, so that the attempt has time.
    latest: Tick,
    /// Its caller would come straight back with another call.
    pub(crate) is_in_a_loop: bool,
}

/// Whether a breaker's next probe is too far off for a call to wait at all.
#[inline]
pub(crate) fn is_far_off(cooldown_left: Nanos, patience: Nanos) -> bool {
    cooldown_left > SOON.max(patience)
}

impl Wait {
    /// With no `patience`, any denial ends the call.
    pub(crate) fn new(backoff: Nanos, patience: Nanos, deadline: Tick, now: Tick) -> Self {
        let latest = if patience == 0 { now } else { now.after(deadline.since(now) / 2) };
        Self {
            since: now,
            backoff_ends: now.after(backoff),
            patience_ends: now.after(patience.max(backoff)).min(latest),
            latest,
            is_in_a_loop: false,
        }
    }

    pub(crate) fn end_with(&mut self, earlier: &Self) {
        self.patience_ends = self.patience_ends.min(earlier.patience_ends);
    }

    pub(crate) fn waited(&self, now: Tick) -> Nanos {
        now.since(self.since)
    }

    pub(crate) fn patience_left(&self, now: Tick) -> Nanos {
        self.patience_ends.since(now)
    }

    pub(crate) fn decide(&self, denial: Option<Denial>, retries: &Retries, at: &Situation) -> Next {
        use Refusal::{ForcedOpen, Open, Overloaded, TooCostly};

        let now = at.now;
        let (lasts, ends, halt) = match denial {
            None if now < self.backoff_ends => return Next::WaitUntil(self.backoff_ends),
            None => return Next::Go,
            Some(Denial::Budget) => (0, self.patience_ends, Halt::Budget),
            Some(Denial::Breaker(TooCostly { .. })) => return Next::End(Halt::Breaker),
            Some(Denial::Breaker(refusal)) if retries.persist => {
                let backoff = retries.after_refusal(refusal.lasts().unwrap_or(0), at);
                return backoff.map_or_else(Next::End, |it| Next::WaitUntil(now.after(it)));
            }
            Some(Denial::Breaker(ForcedOpen)) => return Next::End(Halt::Breaker),
            Some(Denial::Breaker(Open { cooldown_left })) => {
                (cooldown_left, self.ends_at_open_breaker(cooldown_left, now), Halt::Breaker)
            }
            // The retry has had its wait, in the adaptive limit's queue. That limit takes each ask for new demand, so
            // asking again would starve the clients with the lowest limits, and draw out the overload's end.
            Some(Denial::Breaker(Overloaded { .. })) => return Next::End(Halt::Breaker),
            Some(Denial::Breaker(limit)) => {
                let lasts = limit.lasts().unwrap_or(0);
                let is_in_reach = lasts <= self.patience_left(now);
                (lasts, if is_in_reach { self.patience_ends } else { now }, Halt::Breaker)
            }
        };
        if now >= ends || self.backoff_ends > ends {
            return Next::End(halt);
        }
        // A crowd that has piled up comes back as a plain loop's would, over as long as it has waited.
        let spread = if self.is_in_a_loop { 0 } else { self.waited(now) };
        let pause = match (lasts, at.has_failed) {
            (0, _) => ASK_AGAIN,
            (_, false) => 0,
            (_, true) if self.is_in_a_loop => ASK_AGAIN,
            (_, true) => HEAD_START,
        };
        let again = now
            .after(lasts)
            .after(pause)
            .after(retries.backoff.jittered(spread.max(ASK_AGAIN), at.random));
        Next::WaitUntil(again.max(self.backoff_ends).min(ends))
    }

    fn ends_at_open_breaker(&self, cooldown_left: Nanos, now: Tick) -> Tick {
        let has_probe_failed = cooldown_left > 0 && now >= self.patience_ends;
        if is_far_off(cooldown_left, self.patience_left(now)) {
            now
        } else if self.is_in_a_loop && !has_probe_failed {
            // A plain loop's last attempt would have seen a recovery that the breaker learns of only at its
            // next probe. To give up before that probe would lose a job for each worker.
            self.patience_ends.after(SOON).min(self.latest)
        } else {
            self.patience_ends
        }
    }
}
