//! Tells a queue, which less load shortens, from a dependency that has turned slow or moved away. Pure.
//!
//! Unless that is noticed, the limit would starve it in pursuit of a latency that it can no longer give.

/// Latency has changed if it has grown or shrunk by this factor.
const CHANGE: f64 = 1.33;

/// A queue's latency would have changed if the load had shrunk by this factor.
const WIDE: f64 = 1.9;

/// A limit under this can't shrink so far, so the latency after this many rounds there is the pace.
const LOWEST: f64 = 2.5;
const ROUNDS_AT_LOWEST: u32 = 4;

/// By then, the cuts are only making up for what fairness adds.
const ROUNDS_TO_STALL: u32 = 8;
/// Other clients' queue does not stay the same for so many.
const ENDLESS: u32 = 32;

/// A run of rounds that were all too slow, at about the same latency.
#[derive(Clone, Copy, Debug)]
pub(super) struct Descent {
    /// In the first of them.
    latency: f64,
    load: f64,
    rounds: u32,
    /// At any latency, since such rounds have too few answers to be alike.
    rounds_at_lowest: u32,
}

impl Descent {
    pub(super) fn after(so_far: Option<Self>, latency: f64, load: f64, limit: f64) -> Self {
        let rounds_at_lowest =
            if limit < LOWEST { so_far.map_or(0, |it| it.rounds_at_lowest) + 1 } else { 0 };
        match so_far.filter(|it| (1.0 / CHANGE..CHANGE).contains(&(latency / it.latency))) {
            Some(it) => Self { rounds: it.rounds + 1, rounds_at_lowest, ..it },
            None => Self { latency, load, rounds: 0, rounds_at_lowest },
        }
    }

    pub(super) fn has_stalled(self) -> bool {
        self.rounds >= ROUNDS_TO_STALL
    }

    pub(super) fn is_endless(self) -> bool {
        self.rounds >= ENDLESS
    }

    /// Whether less load has not made the dependency quicker.
    pub(super) fn shows_a_new_pace(self, load: f64) -> bool {
        self.load >= WIDE * load || self.rounds_at_lowest >= ROUNDS_AT_LOWEST
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
