//! What an attempt's result means. Pure: the time is an argument.

use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::call::CallOutcome;
use crate::outcome::error::Stop;
use crate::outcome::verdict::{Health, Retry, Verdict};

/// The most that a peer, and each peer behind it, keeps back from the time that it is sent.
const PEER_MARGINS: Nanos = 250 * MILLISECOND;

/// When an attempt must end, and what it is called if it runs that long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeLimit {
    pub(crate) until: Tick,
    pub(crate) stop: Stop,
    /// `false` if the function has no limit of its own, and only passes its caller's on.
    pub(crate) drops_the_body: bool,
}

/// What came of polling the body.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Seen {
    Value(Verdict),
    Error(Verdict),
    /// An error that came straight after a nested call ran out of time.
    ErrorForLackOfTime(Verdict),
    Nothing,
    #[cfg(feature = "chaos")]
    Injected,
}

impl Seen {
    pub(crate) fn is_healthy(self) -> bool {
        matches!(self, Self::Value(verdict) | Self::Error(verdict) if verdict.is_healthy())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Judgement {
    /// For the breaker.
    pub(crate) attempt: AttemptOutcome,
    /// For the caller, if no attempt follows.
    pub(crate) outcome: CallOutcome,
    /// For the decision on a retry.
    pub(crate) verdict: Verdict,
    /// The call's deadline is as good as gone.
    pub(crate) is_out_of_time: bool,
}

impl Judgement {
    /// The end of a connection that has lasted is routine, and neither a failure nor a reason to pay for a retry.
    pub(crate) fn excused(self) -> Self {
        Self {
            attempt: if self.attempt.has_failed() { AttemptOutcome::Ignored } else { self.attempt },
            verdict: if self.verdict.asks_for_retry() { self.verdict.free() } else { self.verdict },
            ..self
        }
    }
}

pub(crate) fn judge(seen: Seen, limit: TimeLimit, started: Tick, now: Tick) -> Judgement {
    let (verdict, if_healthy) = match seen {
        Seen::Nothing => return expired(limit),
        #[cfg(feature = "chaos")]
        Seen::Injected => {
            let (outcome, verdict) =
                (CallOutcome::Stopped(Stop::Injected), Verdict::failure().retry());
            return Judgement {
                attempt: AttemptOutcome::Failed,
                outcome,
                verdict,
                is_out_of_time: false,
            };
        }
        Seen::Value(verdict) => (verdict, CallOutcome::Answered),
        Seen::Error(verdict) | Seen::ErrorForLackOfTime(verdict) => {
            (verdict, CallOutcome::HealthyError)
        }
    };
    let is_over = now >= limit.until;
    let is_recorded = verdict.health == Health::RecordedFailure;
    let nested_ran_out = is_over && matches!(seen, Seen::ErrorForLackOfTime(_));
    let peer_ran_out =
        is_over && verdict.peer_expired && verdict.retry != Retry::No && !is_recorded;
    if (nested_ran_out || peer_ran_out) && limit.drops_the_body {
        return expired(limit);
    }

    // A peer that obeyed our limit ran out of it a margin before we did. One that gave up with most
    // of its time left has trouble of its own.
    let margin = PEER_MARGINS.min(limit.until.since(started) / 4 * 3);
    let peer_obeyed = verdict.peer_expired && (is_over || limit.until.since(now) < margin);
    let is_timeout = matches!(limit.stop, Stop::Timeout(_));
    // If the limit was a deadline, running out of it says nothing about the peer.
    let is_out_of_time = !is_timeout && (nested_ran_out || peer_obeyed);
    Judgement {
        attempt: if is_out_of_time && !is_recorded {
            AttemptOutcome::CutShort
        } else {
            verdict.health.into()
        },
        outcome: if verdict.is_healthy() { if_healthy } else { CallOutcome::Failure },
        verdict: if peer_obeyed && verdict.retry == Retry::IfOurTimeout {
            verdict.retry()
        } else {
            verdict
        },
        is_out_of_time,
    }
}

pub(crate) fn expired(limit: TimeLimit) -> Judgement {
    let is_timeout = matches!(limit.stop, Stop::Timeout(_));
    Judgement {
        attempt: if is_timeout { AttemptOutcome::TimedOut } else { AttemptOutcome::CutShort },
        outcome: CallOutcome::Stopped(limit.stop),
        verdict: Verdict::failure().retry(),
        is_out_of_time: !is_timeout,
    }
}
