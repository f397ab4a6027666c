//! What an attempt's result means. Pure: the time is an argument.

use crate::base::time::{MILLISECOND, Nanos, Tick};
use crate::breaker::window::End;
use crate::outcome::ending::Ending;
use crate::outcome::error::Stop;
use crate::outcome::verdict::{Health, Retry, Verdict};

/// The most that a peer, and each peer behind it, keeps back from the time that it is sent.
const PEER_MARGINS: Nanos = 250 * MILLISECOND;

/// When an attempt must end, and what it is called if it runs that long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeLimit {
    pub(crate) until: Tick,
    pub(crate) stop: Stop,
    pub(crate) enforcement: Enforcement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Enforcement {
    DropsTheBody,
    /// The function has no limit of its own, and only passes its caller's on.
    None,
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
    #[inline]
    pub(crate) fn of<T, E>(
        output: &Option<Result<T, E>>,
        classify: impl FnOnce(&Result<T, E>) -> Verdict,
    ) -> Self {
        match output {
            Some(result @ Ok(_)) => Self::Value(classify(result)),
            Some(result @ Err(_)) => Self::Error(classify(result)),
            None => Self::Nothing,
        }
    }

    pub(crate) fn is_healthy(self) -> bool {
        matches!(self, Self::Value(verdict) | Self::Error(verdict) if verdict.is_healthy())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Judgement {
    /// For the breaker.
    pub(crate) end: End,
    /// For the caller, if no attempt follows.
    pub(crate) ending: Ending,
    /// For the decision on a retry.
    pub(crate) verdict: Verdict,
    /// The call's deadline is as good as gone.
    pub(crate) is_out_of_time: bool,
}

pub(crate) fn judge(seen: Seen, limit: TimeLimit, started: Tick, now: Tick) -> Judgement {
    let (verdict, healthy_ending) = match seen {
        Seen::Nothing => return expired(limit),
        #[cfg(feature = "chaos")]
        Seen::Injected => {
            let (ending, verdict) = (Ending::Stopped(Stop::Injected), Verdict::failure().retry());
            return Judgement { end: End::Failed, ending, verdict, is_out_of_time: false };
        }
        Seen::Value(verdict) => (verdict, Ending::Answered),
        Seen::Error(verdict) | Seen::ErrorForLackOfTime(verdict) => (verdict, Ending::HealthyError),
    };
    let is_over = now >= limit.until;
    let is_recorded = verdict.health == Health::RecordedFailure;
    let nested_ran_out = is_over && matches!(seen, Seen::ErrorForLackOfTime(_));
    let peer_ran_out =
        is_over && verdict.peer_expired && verdict.retry != Retry::No && !is_recorded;
    if (nested_ran_out || peer_ran_out) && limit.enforcement == Enforcement::DropsTheBody {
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
        end: if is_out_of_time && !is_recorded { End::CutShort } else { verdict.health.into() },
        ending: if verdict.is_healthy() { healthy_ending } else { Ending::Failure },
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
        end: if is_timeout { End::TimedOut } else { End::CutShort },
        ending: Ending::Stopped(limit.stop),
        verdict: Verdict::failure().retry(),
        is_out_of_time: !is_timeout,
    }
}
