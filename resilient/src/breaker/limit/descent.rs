//! Tells a queue, which less load shortens, from a dependency that has turned slow or moved away. Pure.
//!
//! Unless that is noticed, the limit would starve it in pursuit of a latency that it can no longer give.

use super::pace::Pace;

/// So many deep cuts in a row would have ended any queue of our own.
const MOST_CUTS: u32 = 8;
const DEEP: f64 = 0.6;

/// A run of rounds that were all too slow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Descent {
    cuts: u32,
    /// The latency that the last few rounds have had in common, and the load in the first of them.
    level: Pace,
    pub(super) load: f64,
    level_rounds: u32,
}

impl Descent {
    pub(super) fn after(so_far: Option<Self>, seen: Pace, load: f64, scale: f64) -> Self {
        let cuts = if scale < DEEP { so_far.map_or(0, |descent| descent.cuts) + 1 } else { 0 };
        match so_far.filter(|descent| (0.75..1.33).contains(&(seen.low / descent.level.low))) {
            Some(descent) => Self {
                cuts,
                level: descent.level.toward(seen, 0.5),
                level_rounds: descent.level_rounds + 1,
                ..descent
            },
            None => Self { cuts, level: seen, load, level_rounds: 1 },
        }
    }

    /// Whether less load has made the dependency quicker.
    pub(super) fn is_cured(self, seen: Pace) -> bool {
        seen.low < 0.85 * self.level.low
    }

    /// The dependency's new pace, if less load has not made it quicker.
    pub(super) fn new_pace(self, load: f64) -> Option<Pace> {
        let cannot_go_lower = load < 2.5 && (self.level_rounds >= 3 || self.cuts >= 3);
        (self.load >= 1.9 * load || cannot_go_lower || self.cuts >= MOST_CUTS).then_some(self.level)
    }
}

#[cfg(test)]
#[cfg(not(resilient_loom))]
mod tests;
