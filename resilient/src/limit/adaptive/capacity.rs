//! Compares the answers under a limit with those that came while the queue grew. Pure. Times are seconds.
//!
//! The dependency was saturated then. Far fewer answers mean that the limit leaves it idle, and far more
//! that this process is taking other clients' share.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - The pace is new if the limit gets far fewer answers than the queue did. Otherwise seed 6062 is held at 15% of
//!   capacity.

use super::round::Summary;

/// What a round still counts for after the next.
const KEPT: f64 = 0.75;
/// Fewer answers than this show nothing.
const ENOUGH: f64 = 8.0;

/// Bounds on the answers in a second.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub(super) least: f64,
    pub(super) most: f64,
}

impl Capacity {
    pub(super) const UNKNOWN: Self = Self { least: 0.0, most: f64::MAX };
}

/// The recent rounds in which the limit alone decided how many were answered.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Served {
    answers: f64,
    time: f64,
    /// The first such round began before that was so, and is left out.
    has_begun: bool,
}

impl Served {
    pub(super) fn after(self, round: &Summary) -> Self {
        if !self.has_begun {
            return Self { has_begun: true, ..self };
        }
        let answers = KEPT * self.answers + f64::from(round.all_answers);
        Self { answers, time: KEPT * self.time + round.lasted, ..self }
    }

    /// A count varies by its square root, and these two allow for that.
    pub(super) fn is_under(self, share: f64, capacity: Capacity) -> bool {
        let expected = capacity.least * self.time;
        expected > ENOUGH && self.answers < share * expected - expected.sqrt()
    }

    pub(super) fn is_over(self, share: f64, capacity: Capacity) -> bool {
        self.answers > ENOUGH
            && (self.answers - self.answers.sqrt()) / self.time > share * capacity.most
    }
}
