//! How much of a shared rate is this member's. Pure.
//!
//! In each round every member says what it wants. In the next it takes its part of the sum. All
//! divide the same sum, so the parts add up to the whole, with no lock and no leader.

use std::collections::VecDeque;

use crate::base::time::{Nanos, SECOND};

/// Demand is counted in these parts of the whole rate.
pub(super) const WHOLE: u64 = 1_000_000;

/// For so many rounds, a member that has fallen silent may still be sending, and keeps its part.
const ROUNDS_REMEMBERED: usize = 20;
/// For so many rounds after joining, the other members may still be starting.
const ROUNDS_EXPECTED: usize = 6;

/// The number of members, which falls only slowly.
#[derive(Debug)]
pub(super) struct Census(VecDeque<u32>);

impl Census {
    pub(super) fn expecting(members: u32) -> Self {
        let mut counts = VecDeque::from([1; ROUNDS_REMEMBERED]);
        counts[ROUNDS_EXPECTED - 1] = members;
        Self(counts)
    }

    pub(super) fn note(&mut self, present: u32) {
        self.0.pop_front();
        self.0.push_back(present);
    }

    pub(super) fn members(&self) -> u32 {
        self.0.iter().copied().fold(1, u32::max)
    }
}

/// What a member wants: the calls that came in `elapsed`, and its queue served within a second.
pub(super) fn demand(arrived: u64, elapsed: Nanos, waiting: u64, whole_per_second: f64) -> u64 {
    let per_second = arrived as f64 * SECOND as f64 / elapsed.max(1) as f64 + waiting as f64;
    ((per_second / whole_per_second * WHOLE as f64) as u64).clamp(1, WHOLE)
}

/// One breaker in one finished round.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demands {
    pub(super) own: u64,
    pub(super) sum: u64,
    /// The members that asked.
    pub(super) askers: u32,
}

/// The member's share, above 0 and at most 1. What nobody asked for is split evenly.
pub(super) fn share(demands: Demands, members: u32) -> f64 {
    let available = f64::from(demands.askers.clamp(1, members)) / f64::from(members);
    let [own, sum] =
        [demands.own, demands.sum.max(demands.own)].map(|parts| parts as f64 / WHOLE as f64);
    if sum > available {
        own / sum * available
    } else {
        own + (available - sum) / f64::from(demands.askers.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_add_up_to_what_the_silent_members_leave() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let (present, most) = (random.u32(1..=1_000), WHOLE >> random.u32(..19));
            let members = present + random.u32(..3);
            let wants = Vec::from_iter((0..present).map(|_| random.u64(1..=most)));
            let (sum, askers) = (wants.iter().sum(), present);
            let shares = wants.iter().map(|&own| share(Demands { own, sum, askers }, members));
            assert!((shares.sum::<f64>() - f64::from(present) / f64::from(members)).abs() < 1e-9);
        }
    }

    #[test]
    fn the_number_of_members_rises_at_once_and_falls_slowly() {
        let mut census = Census::expecting(50);
        let mut after = |present, rounds| {
            (0..rounds).for_each(|_| census.note(present));
            census.members()
        };
        assert_eq!(
            [after(5, 5), after(5, 1), after(9, 1), after(1, 19), after(1, 1)],
            [50, 5, 9, 9, 1]
        );
    }

    #[test]
    fn demand_counts_arrivals_and_the_queue_and_is_capped() {
        let wants = |arrived, waiting| demand(arrived, SECOND / 2, waiting, 100.0);
        assert_eq!([wants(0, 0), wants(10, 5), wants(900, 0)], [1, WHOLE / 4, WHOLE]);
    }

    #[test]
    fn a_member_gets_its_demand_and_an_even_part_of_the_rest_or_else_its_proportion() {
        let part = |own, sum| share(Demands { own, sum, askers: 2 }, 2);
        assert_eq!([part(WHOLE / 8, WHOLE / 2), part(WHOLE / 2, WHOLE * 2)], [0.375, 0.25]);
    }
}
