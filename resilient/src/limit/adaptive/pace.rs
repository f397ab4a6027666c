//! How fast the dependency is when nothing queues, and so how much queue to allow. Pure. Times are seconds.

use super::round::Summary;

/// The queueing delay to aim for, in mean service times. It keeps every worker busy.
const QUEUE: f64 = 1.5;
/// The same, for the part of the pace that was learnt under a limit. Were it as large, several clients
/// would take each other's queue for the pace, and add to it without end.
const DOUBTFUL_QUEUE: f64 = 0.2;
/// Less than this is lost in the noise of timers and schedulers, unless the time limit is itself that short.
const LEAST_QUEUE: f64 = 0.005;
/// The queue takes at most this share of the time that an attempt has to spare.
const OF_SPARE_TIME: f64 = 0.4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    /// The lower quartile of latency.
    pub(super) low: f64,
    pub(super) mean: f64,
    /// The mean before there was a limit. What has been learnt since may be other clients' queue.
    pub(super) calm_mean: f64,
}

impl Pace {
    pub(super) fn of(round: &Summary) -> Self {
        Self { low: round.low, mean: round.mean, calm_mean: round.mean }
    }

    /// The queueing delay in this round.
    pub(super) fn queue(self, round: &Summary) -> f64 {
        (round.low - self.low).max(0.0)
    }

    /// The queueing delay to aim for. It is less where a request alone takes much of its time limit.
    pub(super) fn aim(self, time_limit: f64) -> f64 {
        let spare = OF_SPARE_TIME * (time_limit - self.mean);
        let certain = self.mean.min(self.calm_mean);
        (QUEUE * certain + DOUBTFUL_QUEUE * (self.mean - certain))
            .min(spare)
            .max(LEAST_QUEUE.min(OF_SPARE_TIME * time_limit))
    }

    pub(super) fn is_exceeded_in(self, round: &Summary) -> bool {
        self.queue(round) > self.aim(round.time_limit)
    }

    /// The mean latency at that aim.
    pub(super) fn target(self, time_limit: f64) -> f64 {
        self.mean + self.aim(time_limit)
    }

    pub(super) fn toward(self, other: Self, weight: f64) -> Self {
        Self {
            low: self.low + weight * (other.low - self.low),
            mean: self.mean + weight * (other.mean - self.mean),
            calm_mean: self.calm_mean + weight * (other.calm_mean - self.calm_mean),
        }
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
